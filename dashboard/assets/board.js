// Refreshes the page on a timer, but waits while the user is busy with it.
// Each import adds another behaviour that Streamlit lacks.

import "./exports.js";
import "./folds.js";
import "./login.js";
import "./place.js";
import "./zoom.js";
import { isDrawing } from "./links.js";

const STILL_MILLISECONDS = 3000;
// A selection, a text box or a menu that is left alone holds the refresh only this long.
const HOLD_MILLISECONDS = 30_000;
// A slow page rests this many times as long as it took, so that it does not hog the store.
const REST_FACTOR = 4;

let activeAt = 0;
let editedAt = 0;
let drawnAt = Date.now();
let busySince = null;
let tookMilliseconds = 0;

for (const name of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  addEventListener(name, () => (activeAt = Date.now()), { capture: true, passive: true });
}
for (const name of ["pointerdown", "keydown", "input", "selectionchange"]) {
  document.addEventListener(name, () => (editedAt = Date.now()), { capture: true, passive: true });
}

function isInUse() {
  const isHeld =
    !getSelection().isCollapsed ||
    document.activeElement.matches("input[type=text]:not([role=combobox])") ||
    document.querySelector("[role=listbox], [data-testid=stPopoverBody], #dragged");
  const now = Date.now();
  return now - activeAt < STILL_MILLISECONDS || (isHeld && now - editedAt < HOLD_MILLISECONDS);
}

setInterval(() => {
  const now = Date.now();
  if (isDrawing()) {
    busySince ??= now;
    return;
  }
  if (busySince) [tookMilliseconds, drawnAt, busySince] = [now - busySince, now, null];

  const seconds = Number(document.querySelector("[data-refresh-seconds]")?.dataset.refreshSeconds);
  const isDue = seconds && now - drawnAt > Math.max(seconds * 1000, tookMilliseconds * REST_FACTOR);
  if (isDue && !document.hidden && !isInUse()) {
    drawnAt = now;
    document.querySelector(".st-key-refresh button").click();
  }
}, 250);
