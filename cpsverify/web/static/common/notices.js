// Messages across the top of the page, at most one for each key.

import { createElement, getElement } from "./dom.js";

const notices = new Map();

export function showNotice(key, message, { isDismissible = false } = {}) {
  if (notices.get(key)?.firstChild.textContent === message) return;
  clearNotice(key);
  const notice = createElement(
    "div.notice.banner",
    { role: "alert" },
    createElement("span", {}, message),
    isDismissible && createElement("button.quiet.small", { onclick: () => clearNotice(key) }, "Dismiss"),
  );
  notices.set(key, notice);
  getElement("notices").append(notice);
}

export function clearNotice(key) {
  notices.get(key)?.remove();
  notices.delete(key);
}
