"use strict";

const REFRESH_MS = 15000;
const UNAVAILABLE = 503;
const [live, pause, trouble] = ["live", "pause", "trouble"].map((id) => document.getElementById(id));
let shown = live.innerHTML;

const isPaused = () => sessionStorage.getItem("paused") === "yes";
const isSelecting = () => !getSelection().isCollapsed && getSelection().containsNode(live, true);

// Rows move as findings arrive, so the focused element is found again by what it is, not where.
function alike(element) {
  const key = (e) => [e.tagName, e.id, e.className, e.getAttribute("href"), e.ariaLabel].join();
  return [...live.querySelectorAll(element.tagName)].filter((e) => key(e) === key(element));
}

function show(fresh) {
  const focused = document.activeElement;
  const place = live.contains(focused) ? alike(focused).indexOf(focused) : -1;
  const scrollers = () => [...live.querySelectorAll("section, pre")];
  const offsets = scrollers().map((element) => element.scrollLeft);
  shown = fresh.innerHTML;
  live.replaceChildren(...fresh.childNodes);
  scrollers().forEach((element, n) => (element.scrollLeft = offsets[n] ?? 0));
  if (place >= 0) {
    const candidates = alike(focused);
    (candidates[place] ?? candidates[0])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  let cause = "the server does not answer";
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(4 * REFRESH_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.status !== UNAVAILABLE && Number(live.dataset.status) === UNAVAILABLE) {
      return location.reload(); // an error page lacks the form and the title
    }
    if (answer.ok) {
      const fresh = page.getElementById("live");
      if (fresh.innerHTML !== shown && !isPaused() && !isSelecting()) show(fresh);
      trouble.textContent = "";
      return;
    }
    cause = page.getElementById("cause")?.textContent ?? answer.statusText;
  } catch {
    // What is on the page stays, and the next round tries again.
  }
  trouble.textContent = `Not up to date: ${cause}. Trying again.`;
}

async function keepFresh() {
  if (!isPaused() && !document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function labelPause() {
  pause.textContent = isPaused() ? "Resume refreshing" : "Pause refreshing";
}

function labelMenus() {
  for (const menu of document.querySelectorAll("form details")) {
    const ticked = [...menu.querySelectorAll(":checked")].map((box) => box.value);
    menu.querySelector("b").textContent = ticked.join(", ") || menu.dataset.default;
  }
}

if ([200, UNAVAILABLE].includes(Number(live.dataset.status))) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    sessionStorage.setItem("paused", isPaused() ? "no" : "yes");
    labelPause();
    if (!isPaused()) refresh();
  });
  setTimeout(keepFresh, REFRESH_MS);
}

// Back would otherwise show the choices that led away from this list, above the list.
addEventListener("pageshow", () => {
  labelPause();
  document.querySelector("form")?.reset();
  labelMenus();
  document.querySelector("form details[open]")?.removeAttribute("open");
});

document.addEventListener("click", async ({ target }) => {
  const menu = document.querySelector("form details[open]");
  if (menu && !menu.contains(target)) menu.open = false;
  if (!target.dataset.copy) return;
  const source = document.getElementById(target.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent + "\n");
    target.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only on localhost and over HTTPS.
    getSelection().selectAllChildren(source);
    target.textContent = "Selected: press Ctrl-C";
  }
});

document.addEventListener("change", labelMenus);
