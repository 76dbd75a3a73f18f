// Leaves no calls on screen once the login has ended, also in a tab that does not refresh.

const CHECK_MILLISECONDS = 2000;
// Do not reload this soon after a click on "Log out", since that could cut off its request.
const LOGOUT_MILLISECONDS = 15_000;
const LOG_OUT = "#log-out button, .st-key-log-out button";

let loggedOutAt = 0;

addEventListener("click", ({ target }) => target.closest(LOG_OUT) && (loggedOutAt = Date.now()), true);

async function hasEnded() {
  if (document.querySelector("[data-expired]")) return true;
  if (!document.querySelector(LOG_OUT)) return false;
  // A board that is down gives no answer, and the page already says that it is disconnected.
  const answer = await fetch("login-state").catch(() => null);
  return answer?.status === 401;
}

async function check() {
  if ((await hasEnded()) && Date.now() - loggedOutAt > LOGOUT_MILLISECONDS) location.reload();
  else setTimeout(check, CHECK_MILLISECONDS);
}

check();
