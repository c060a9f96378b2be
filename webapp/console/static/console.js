// Loads each [data-part] from the server, and again every data-every seconds.

const link = document.querySelector("#link");
const pause = document.querySelector("#pause");
const unreachable = new Set();
const isPaused = () => pause.ariaPressed === "true";

function showLink() {
  const [text, tone] = isPaused()
    ? ["Paused", "waiting"]
    : unreachable.size
      ? ["Reconnecting…", "bad"]
      : ["Live", "good"];
  if (link.textContent !== text) link.textContent = text;
  link.className = `badge ${tone}`;
  link.hidden = pause.hidden = false;
}

function replace(part, html) {
  const focused = part.contains(document.activeElement) && document.activeElement.href;
  part.innerHTML = html; // The server's own template, with all data escaped.
  [...part.querySelectorAll("a")].find((a) => a.href === focused)?.focus({ preventScroll: true });
}

async function keepCurrent(part) {
  let shown;
  for (;;) {
    let failed = false;
    const isBeingRead = !getSelection().isCollapsed && getSelection().containsNode(part, true);
    if (shown === undefined || !(isPaused() || document.hidden || isBeingRead)) {
      try {
        const url = location.origin + part.dataset.part;
        const response = await fetch(url, { signal: AbortSignal.timeout(20_000) });
        // A proxy's error page is not ours to show.
        if (!response.headers.has("Content-Security-Policy")) throw new Error("not the console");
        const html = await response.text();
        if (html !== shown) replace(part, (shown = html));
        failed = !response.ok;
        unreachable.delete(part);
      } catch {
        failed = true;
        unreachable.add(part);
      }
      part.classList.toggle("stale", unreachable.has(part));
      showLink();
    }
    if (!failed && !part.dataset.every) return;
    await new Promise((done) => setTimeout(done, 1000 * (failed ? 2 : part.dataset.every)));
  }
}

pause.addEventListener("click", () => {
  pause.ariaPressed = String(!isPaused());
  showLink();
});
document.querySelectorAll("[data-part]").forEach(keepCurrent);
