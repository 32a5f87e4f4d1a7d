// Draws a page again while it asks for that, and keeps the keyboard's place in it.
"use strict";

const content = document.querySelector("main");
const controls = () => [...content.querySelectorAll("a, button, summary, [tabindex]")];
let shown = content.innerHTML;

async function refresh() {
  const lost = document.getElementById("lost");
  try {
    const response = await fetch(location.href, { headers: { Accept: "text/html" } });
    if (response.redirected) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main");
    lost.hidden = true;
    if (fresh.innerHTML !== shown && !content.querySelector("details[open]")) {
      const place = controls().indexOf(document.activeElement);
      shown = fresh.innerHTML;
      content.dataset.refresh = fresh.dataset.refresh ?? "";
      content.replaceChildren(...fresh.childNodes);
      controls()[place]?.focus({ preventScroll: true });
    }
  } catch {
    lost.hidden = false;
  }
  wait();
}

function wait() {
  if (content.dataset.refresh) setTimeout(refresh, 1000 * content.dataset.refresh);
}

wait();
