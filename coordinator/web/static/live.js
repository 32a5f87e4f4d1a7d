// Keeps a page up to date, and leaves alone what the operator has unfolded, typed or selected.
"use strict";

const PATIENCE_MS = 20000;
const SECOND_TAP_MS = 3000;
const content = document.querySelector("main");
let timer = null;
let isFetching = false;

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `nightfleet-zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

const keyOf = (node) => [node.nodeName, node.classList?.[0], node.dataset?.key].join();

function patchAttributes(shown, fresh) {
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// Makes `shown` equal to `fresh`, and keeps each of its elements that `fresh` has too.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.dataset.copied) return;
  patchAttributes(shown, fresh);
  const spare = new Map();
  for (const node of shown.children) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  // Text is replaced, not matched: it could push an element aside, which would lose the focus.
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  const kept = new Set(pairs.map(([twin]) => twin));
  for (const node of [...shown.childNodes]) if (!kept.has(node)) node.remove();
  pairs.forEach(([twin, node], place) => {
    const wanted = twin ?? node;
    if (shown.childNodes[place] !== wanted) shown.insertBefore(wanted, shown.childNodes[place] ?? null);
    if (twin) patch(twin, node);
  });
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden || isFetching || !content.dataset.refresh) return;
  const lost = document.getElementById("lost");
  isFetching = true;
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) };
    const response = await fetch(location.href, options);
    // The login has ended, or what the page shows is gone.
    if (response.redirected || response.status === 400) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    patch(content, page.querySelector("main"));
    lost.hidden = true;
  } catch {
    lost.hidden = false;
  } finally {
    isFetching = false;
  }
  wait();
}

function wait() {
  if (content.dataset.refresh) timer = setTimeout(refresh, 1000 * content.dataset.refresh);
}

async function copy({ target: button }) {
  if (!button.dataset?.copied) return;
  await navigator.clipboard.writeText(button.parentNode.querySelector("code").textContent);
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.copied;
  setTimeout(() => (button.textContent = button.dataset.label), SECOND_TAP_MS);
}

function ignoreSecondTap(event) {
  const form = event.target;
  if (form.getAttribute("method") === "post" && Date.now() - form.sentAt < SECOND_TAP_MS) event.preventDefault();
  else form.sentAt = Date.now();
}

document.addEventListener("click", copy);
document.addEventListener("submit", ignoreSecondTap);
document.addEventListener("visibilitychange", refresh); // a phone that wakes shows no old page
wait();
