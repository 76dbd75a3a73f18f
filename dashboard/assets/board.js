// What Streamlit lacks: links that do not reload the app, and a refresh that waits for the user.

const STILL_MILLISECONDS = 3000;
// A slow page rests this many times as long as it took, so that it does not hog the store.
const REST_FACTOR = 4;

let activeAt = 0;
let drawnAt = Date.now();
let busySince = null;
let tookMilliseconds = 0;
let hasShownFocus = false;

document.addEventListener("click", (event) => {
  const link = event.target.closest(".tt a[href]:not([download])");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const target = new URL(link.href);
  const staysInPlace = link.getAttribute("href").startsWith("?") && !link.matches(".button");
  history.pushState({}, "", target);
  // Streamlit draws whatever the address says when the history moves.
  dispatchEvent(new PopStateEvent("popstate"));
  if (!staysInPlace) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
  hasShownFocus = false;
});

for (const name of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  addEventListener(name, () => (activeAt = Date.now()), { capture: true, passive: true });
}

function isInUse() {
  return (
    Date.now() - activeAt < STILL_MILLISECONDS ||
    !getSelection().isCollapsed ||
    document.activeElement.matches("input[type=text]:not([role=combobox])") ||
    document.querySelector(".tt details[open], [role=listbox]")
  );
}

setInterval(() => {
  const now = Date.now();
  if (document.querySelector("[data-test-script-state=running]")) {
    busySince ??= now;
    return;
  }
  if (busySince) [tookMilliseconds, drawnAt, busySince] = [now - busySince, now, null];

  const focus = document.querySelector(".tt .focus");
  if (focus && !hasShownFocus) focus.scrollIntoView({ block: "center" });
  hasShownFocus = Boolean(focus);

  const seconds = Number(document.querySelector("[data-refresh-seconds]")?.dataset.refreshSeconds);
  const isDue = seconds && now - drawnAt > Math.max(seconds * 1000, tookMilliseconds * REST_FACTOR);
  if (isDue && !document.hidden && !isInUse()) {
    drawnAt = now;
    document.querySelector(".st-key-refresh button").click();
  }
}, 250);
