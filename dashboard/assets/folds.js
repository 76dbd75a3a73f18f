// Reopens each <details> that the user had opened, when Streamlit replaces a part of the page.

// By name, whether each fold that the reader has touched is open, and how far its text is scrolled.
const states = new Map();
const restored = new WeakSet();
let page = location.pathname;

// Counts in a title change from one refresh to the next, so they are no part of the name.
const titleOf = (fold) => fold.id || fold.querySelector("summary").textContent.replace(/\d/g, "");

function namedFolds() {
  const uses = new Map();
  return [...document.querySelectorAll(".tt details")].map((fold) => {
    const name = JSON.stringify([fold.closest("[data-key]")?.dataset.key, titleOf(fold)]);
    uses.set(name, (uses.get(name) ?? 0) + 1);
    return [fold, name + uses.get(name)];
  });
}

function remember({ target }) {
  const touched = target.closest?.(".tt details");
  const [fold, name] = (touched && namedFolds().find(([each]) => each === touched)) ?? [];
  if (fold) states.set(name, { open: fold.open, top: fold.querySelector("pre")?.scrollTop });
}

for (const name of ["toggle", "scroll"]) addEventListener(name, remember, true);

new MutationObserver(() => {
  if (page !== location.pathname) states.clear();
  page = location.pathname;
  for (const [fold, name] of namedFolds()) {
    if (!restored.has(fold) && states.has(name)) {
      const { open, top } = states.get(name);
      fold.open = open;
      fold.querySelector("pre")?.scrollTo({ top });
    }
    restored.add(fold);
  }
}).observe(document.body, { childList: true, subtree: true });
