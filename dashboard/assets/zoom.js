// Dragging across a chart makes that stretch the page's period.

import { go } from "./links.js";

const LEAST_PIXELS = 8;

let drag = null;

addEventListener("pointerdown", (event) => {
  const chart = event.target.closest("[data-testid=stVegaLiteChart]");
  const [left, right] = [...(chart?.querySelectorAll(".period_marks line") ?? [])].map((line) =>
    line.getBoundingClientRect(),
  );
  if (event.button || !right) return;
  const { from, to } = chart.closest(".stVerticalBlock").querySelector(".chart-title").dataset;
  const within = (x) => Math.min(Math.max(x, left.x), right.x);
  const secondsAt = (x) => Number(from) + ((x - left.x) / (right.x - left.x)) * (to - from);
  const band = Object.assign(document.createElement("div"), { id: "dragged" });
  Object.assign(band.style, { top: `${left.top}px`, height: `${left.height}px` });
  document.body.append(band);
  const ends = (x) => [within(event.clientX), within(x)].sort((a, b) => a - b);
  drag = { band, ends, secondsAt };
});

addEventListener("pointermove", (event) => {
  if (!drag) return;
  const [start, end] = drag.ends(event.clientX);
  Object.assign(drag.band.style, { left: `${start}px`, width: `${end - start}px` });
});

addEventListener("pointerup", (event) => {
  if (!drag) return;
  const [start, end] = drag.ends(event.clientX);
  if (end - start >= LEAST_PIXELS) {
    const address = new URL(location);
    address.searchParams.set("since", asTime(Math.floor(drag.secondsAt(start))));
    address.searchParams.set("until", asTime(Math.ceil(drag.secondsAt(end))));
    go(address);
  }
  stop();
});

addEventListener("pointercancel", stop);

function stop() {
  drag?.band.remove();
  drag = null;
}

const asTime = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
