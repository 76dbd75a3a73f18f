// Leaves no calls on screen once the login has ended, also in a tab that does not refresh.

const CHECK_MILLISECONDS = 2000;
const LOG_OUT = "#log-out button, .st-key-log-out button";

// A reload must not cut off the request with which this tab is logging out.
let isLeaving = false;

addEventListener("click", ({ target }) => (isLeaving ||= Boolean(target.closest(LOG_OUT))), true);

async function hasEnded() {
  if (document.querySelector("[data-expired]")) return true;
  if (!document.querySelector(LOG_OUT)) return false;
  // A board that is down gives no answer, and the page already says that it is disconnected.
  const answer = await fetch("login-state").catch(() => null);
  return answer?.status === 401;
}

async function check() {
  if ((await hasEnded()) && !isLeaving) location.reload();
  else setTimeout(check, CHECK_MILLISECONDS);
}

check();
