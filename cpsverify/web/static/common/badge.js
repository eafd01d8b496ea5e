// Verdicts and plant states as badges. Each has a symbol and a word, so colour is never the only signal.

import { createElement } from "./dom.js";

const STYLES = new Map([
  ["safe", ["good", "✓"]],
  ["go", ["good", "✓"]],
  ["unsafe", ["bad", "✕"]],
  ["no-go", ["bad", "✕"]],
  ["error", ["bad", "!"]],
  ["blocked", ["warning", "■"]],
  ["bounded", ["info", "≤"]],
  ["unanswered", ["warning", "?"]],
  ["unknown", ["neutral", "?"]],
]);

export function getTone(outcome) {
  return STYLES.get(outcome)?.[0] ?? "neutral";
}

export function createBadge(outcome) {
  const symbol = createElement("span.symbol", { ariaHidden: true }, STYLES.get(outcome)?.[1] ?? "○");
  return createElement(`span.badge.${getTone(outcome)}`, {}, symbol, outcome);
}
