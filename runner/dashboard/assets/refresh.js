// Fetches the page again every few seconds and changes only what differs, so that focus, scroll
// positions, open rows and half-typed filters stay as they are.
"use strict";

const interval = 3000;
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const kind = (node) => node.nodeName + " " + (node.dataset?.key ?? "");

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.nodeName === "FORM") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // Moving a node would take its focus away, so each one stays in its place or goes.
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const candidates = child.nodeType === Node.ELEMENT_NODE ? rest : rest.slice(0, 1);
    const found = candidates.findIndex((c) => kind(c) === kind(child));
    if (found < 0) {
      old.insertBefore(child, rest[0] ?? null);
      continue;
    }
    for (const gone of rest.splice(0, found)) gone.remove();
    update(rest.shift(), child);
  }
  for (const gone of rest) gone.remove();
}

function report(state, text) {
  pulse.className = state;
  if (pulse.textContent !== text) pulse.textContent = text;
}

async function refresh() {
  try {
    // Not location.href: fetch refuses an address with a password in it.
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(15000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("tenure");
    // A login that has lapsed leads to a page of the service's.
    if (!fresh && response.status < 500) return report("stale", "Stale: reload the page");
    if (!fresh || response.status >= 500) return report("stale", response.status === 503 ? "Stale: no MongoDB" : "Stale");
    if (!getSelection().isCollapsed) return report("held", "Paused while selecting");
    update(main, fresh);
    report("live", "Live");
  } catch {
    report("stale", "Stale: no answer");
  }
}

// Going back restores what was typed last, which is not what this list was filtered by.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

(async () => {
  if (main.hasAttribute("data-unavailable")) report("stale", "Stale: no MongoDB");
  else report("live", "Live");
  for (;;) {
    await new Promise((wake) => setTimeout(wake, interval));
    if (!document.hidden) await refresh();
  }
})();
