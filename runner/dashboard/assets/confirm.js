// Sends a form once, so that a double click does not trigger two runs.
"use strict";

let sent = false;
addEventListener("submit", (event) => {
  if (sent) event.preventDefault();
  sent = true;
  setTimeout(() => (sent = false), 3000); // The visitor may have stopped the request.
});
