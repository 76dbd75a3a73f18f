// Keeps the focus and the scroll position when Streamlit replaces a part of the page.

const sideways = new Map();
let focused = null;
let shownAt = null;

const tableOf = (sheet) => sheet.querySelector("table")?.id;
const links = () => [...document.querySelectorAll(".tt :is(a[href], summary)")];

addEventListener(
  "scroll",
  ({ target }) => target.matches?.(".sheet") && sideways.set(tableOf(target), target.scrollLeft),
  true,
);
addEventListener("focusin", ({ target }) => {
  const place = links().indexOf(target);
  focused = place < 0 ? null : { element: target, place, page: location.pathname };
});

function restoreFocus() {
  if (!focused || focused.element.isConnected || focused.page !== location.pathname) return;
  if (document.activeElement !== document.body) return;
  const { element, place } = focused;
  const now = links();
  const alike = now.filter((link) => link.textContent === element.textContent);
  const same = [...alike, ...now].find((link) => element.href && link.href === element.href);
  const nearest = alike.includes(now[place]) ? now[place] : alike[0];
  (alike.length === 1 ? nearest : (same ?? nearest))?.focus({ preventScroll: true });
}

new MutationObserver(() => {
  for (const sheet of document.querySelectorAll(".tt .sheet")) {
    if (sideways.has(tableOf(sheet))) sheet.scrollLeft = sideways.get(tableOf(sheet));
  }
  restoreFocus();
  const selected = document.querySelector(".tt .focus");
  if (selected && shownAt !== location.href) selected.scrollIntoView({ block: "center" });
  shownAt = selected ? location.href : null;
}).observe(document.body, { childList: true, subtree: true });
