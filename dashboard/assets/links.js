// Follows the board's links without reloading the app, and copies the link to a period.

const NOTE_MILLISECONDS = 2500;

export const isDrawing = () => Boolean(document.querySelector("[data-test-script-state=running]"));

export function go(address) {
  history.pushState({}, "", address);
  // Streamlit draws whatever the address says when the history moves.
  dispatchEvent(new PopStateEvent("popstate"));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(".tt a[href]:not([download])");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches(".copy")) return copy(link.href);
  const staysInPlace = link.getAttribute("href").startsWith("?") && !link.matches(".button");
  go(link.href);
  if (!staysInPlace) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
});

async function copy(address) {
  const note = Object.assign(document.createElement("div"), { id: "copied", role: "status" });
  try {
    await navigator.clipboard.writeText(address);
    note.textContent = "Link copied";
  } catch {
    // Browsers give the clipboard only to pages on HTTPS or on this machine.
    go(address);
    note.textContent = "The link is now in the address bar";
  }
  document.body.append(note);
  setTimeout(() => note.remove(), NOTE_MILLISECONDS);
}
