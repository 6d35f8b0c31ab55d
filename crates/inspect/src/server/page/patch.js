// Brings a part of the page up to date in place, so that it keeps its scroll position.

import { html } from "./text.js";

function patchChildren(parent, fresh) {
  const [old, wanted] = [[...parent.childNodes], [...fresh.childNodes]];
  wanted.forEach((node, at) => (old[at] ? patchNode(old[at], node) : parent.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

function patchNode(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy allows styles through their object alone.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// A part in which the reader has selected text stands still, and says so.
export function show(id, ...children) {
  const [part, selection] = [document.getElementById(id), getSelection()];
  const isHeld = !selection.isCollapsed && selection.containsNode(part, true);
  part.classList.toggle("held", isHeld);
  if (!isHeld) patchChildren(part, html("div", "", children));
}
