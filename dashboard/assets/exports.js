// Delays an export until the page has caught up with its controls, so that it matches what was typed.

import { isDrawing } from "./links.js";

let awaitedFormat = null;

function isBehind() {
  const drawn = document.querySelector("footer[data-address]")?.dataset.address ?? "";
  const searched = new URL(drawn, location).searchParams.get("search") ?? "";
  const box = document.querySelector(".st-key-search [data-testid=stTextInput] input");
  return isDrawing() || (box !== null && box.value !== searched);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(".tt a[download]");
  if (!link || !isBehind()) return;
  event.preventDefault();
  // A text box hands over its text when it loses the focus, which not every browser's click does.
  document.activeElement.blur();
  awaitedFormat = link.dataset.format;
});

setInterval(() => {
  if (!awaitedFormat || isBehind()) return;
  const link = document.querySelector(`.tt a[data-format=${awaitedFormat}]`);
  awaitedFormat = null;
  link?.click();
}, 100);
