// One plant's row: its state, timeline, latency and no-go count.

import { createBadge } from "../common/badge.js";
import { createElement, setChildren } from "../common/dom.js";
import { formatDuration } from "../common/format.js";
import { resolveClick } from "./buckets.js";
import { drawTimeline } from "./timeline.js";

const MIN_DRAG_PIXELS = 8;

export class PlantRow {
  #plant = null;
  #stateKey = "";
  #state = createElement("div.state");
  #latency = createElement("span.latency");
  #canvas = createElement("canvas", { role: "img" });
  #noGoButton = createElement("button.small");

  /** `onSelect` gets a query for one decision, and `onZoom` two fractions of the timeline's width. */
  constructor(name, { onSelect, onZoom }) {
    const nameButton = createElement("button.link.plant-name", { title: "Show the last decision", onclick: () => onSelect({ plant: name }) }, name);
    this.#noGoButton.onclick = () => onSelect({ plant: name, isNoGo: true });
    this.#noGoButton.title = "Show the last no-go";
    this.element = createElement(
      "div.plant-row",
      { role: "listitem" },
      nameButton, this.#state, this.#canvas, this.#latency, createElement("span.no-gos", {}, this.#noGoButton),
    );
    this.#canvas.onpointerdown = ({ offsetX: downX, pointerId }) => {
      this.#canvas.setPointerCapture(pointerId);
      this.#canvas.onpointerup = ({ offsetX: upX }) => {
        const { timeline } = this.#plant;
        const width = this.#canvas.clientWidth;
        if (Math.abs(upX - downX) >= MIN_DRAG_PIXELS) return onZoom(downX / width, upX / width);
        const { index, isNoGo } = resolveClick(timeline, Math.floor((upX / width) * timeline.length));
        onSelect({ plant: name, isNoGo, fraction: (index + 1) / timeline.length });
      };
    };
  }

  update(plant, isSelected) {
    const { name, state, reason, silent_seconds: silentSeconds, latency_ms: latencyMs, budget_ms: budgetMs } = plant;
    const detail = { go: "", "no-go": reason }[state] ?? (silentSeconds === null ? "" : `for ${formatDuration(Math.round(silentSeconds))}`);
    this.#plant = plant;
    this.element.ariaCurrent = isSelected;
    if (this.#stateKey !== state + detail) setChildren(this.#state, createBadge(state), createElement("span.muted", {}, detail));
    this.#stateKey = state + detail;
    const isLate = budgetMs !== null && latencyMs > budgetMs;
    const [latency, budget] = [latencyMs, budgetMs].map((value) => (value === null ? "–" : formatDuration(value / 1000)));
    this.#latency.textContent = `${latency} ${isLate ? ">" : "/"} ${budget}`;
    this.#latency.classList.toggle("late", isLate);
    this.#noGoButton.textContent = plant.no_go_count.toLocaleString("en");
    this.#noGoButton.disabled = !plant.no_go_count;
    this.#noGoButton.ariaLabel = `Last of ${plant.no_go_count} no-gos of ${name}`;
    this.#canvas.ariaLabel = `${name}: ${plant.decision_count} decisions in the window, ${plant.no_go_count} of them no-gos`;
  }

  draw(drawOptions) {
    drawTimeline(this.#canvas, this.#plant, drawOptions);
  }
}
