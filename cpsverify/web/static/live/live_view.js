// Polls the server for the plants' timelines. It keeps only the latest snapshot, so its memory is constant.

import { fetchJson } from "../common/api.js";
import { createElement, getElement, setChildren } from "../common/dom.js";
import { formatDuration, formatTime } from "../common/format.js";
import { clearNotice, showNotice } from "../common/notices.js";
import { Inspector } from "./inspector.js";
import { PlantRow } from "./plant_row.js";
import { computeTicks, panWindow, sliceWindow, zoomWindow } from "./time_window.js";
import { readPalette } from "./timeline.js";

const POLL_INTERVAL_MS = 500;
const BUCKET_PIXELS = 4;
const TICK_PIXELS = 72;
const WINDOW_ACTIONS = {
  earlier: (window) => panWindow(window, -0.5),
  later: (window) => panWindow(window, 0.5),
  "zoom-in": (window) => zoomWindow(window, 0.5),
  "zoom-out": (window) => zoomWindow(window, 2),
};

export class LiveView {
  #rows = new Map();
  #inspector = new Inspector(() => this.#refresh());
  #snapshot = null;
  #fixedWindow = null;
  #isActive = false;
  #hasSource;
  #controller = null;
  #timer;

  constructor(session) {
    this.#hasSource = Boolean(session.live_source);
    getElement("live-empty").hidden = this.#hasSource;
    getElement("live-content").hidden = !this.#hasSource;
    getElement("follow").onclick = () => this.#setWindow(this.#fixedWindow ? null : this.#snapshot?.window);
    getElement("plant-filter").oninput = () => this.#render();
    for (const button of document.querySelectorAll("[data-window]")) {
      button.onclick = () => this.#snapshot && this.#setWindow(WINDOW_ACTIONS[button.dataset.window](this.#fixedWindow ?? this.#snapshot.window));
    }
    addEventListener("scroll", () => this.#drawVisibleRows(), { passive: true });
    document.addEventListener("visibilitychange", () => this.#refresh());
  }

  setVisible(isVisible) {
    this.#isActive = isVisible && this.#hasSource;
    clearNotice("source");
    this.#refresh();
  }

  #setWindow(window) {
    this.#fixedWindow = window;
    getElement("follow").ariaPressed = !window;
    this.#refresh();
  }

  async #refresh() {
    clearTimeout(this.#timer);
    this.#controller?.abort();
    if (!this.#isActive || document.hidden) return;
    const controller = (this.#controller = new AbortController());
    const signal = AbortSignal.any([controller.signal, AbortSignal.timeout(10 * POLL_INTERVAL_MS)]);
    const bucketCount = Math.min(400, Math.max(20, Math.round(getElement("time-axis").clientWidth / BUCKET_PIXELS)));
    try {
      this.#snapshot = await fetchJson(`live?${new URLSearchParams({ buckets: bucketCount, ...this.#fixedWindow })}`, { signal });
    } catch {
      if (controller.signal.aborted) return;
      this.#markDisconnected();
    }
    this.#render();
    this.#timer = setTimeout(() => this.#refresh(), POLL_INTERVAL_MS);
  }

  /** Without the server no state is current, so none may stay on show as a go. */
  #markDisconnected() {
    if (!this.#snapshot) return;
    Object.assign(this.#snapshot.source, { status: "no server", is_healthy: false, problem: "" });
    for (const plant of this.#snapshot.plants) Object.assign(plant, { state: "unknown", silent_seconds: null });
  }

  #render() {
    if (!this.#snapshot) return;
    const { source, window, plants } = this.#snapshot;
    getElement("source").className = `source ${source.is_healthy ? "good" : "bad"}`;
    setChildren(getElement("source"), createElement("strong", {}, source.name), createElement("span.muted", {}, source.status));
    if (source.problem) showNotice("source", source.problem);
    else clearNotice("source");
    this.#renderTotals(plants, window);
    this.#renderRows(plants);
    this.#renderAxis(window);
    this.#drawVisibleRows();
  }

  #renderTotals(plants, { start, end }) {
    const countStates = (...states) => plants.filter(({ state }) => states.includes(state)).length;
    const totals = [
      ["Go", countStates("go"), "good"],
      ["No-go", countStates("no-go"), "bad"],
      ["Silent", countStates("silent", "unanswered"), "warning"],
      [`Decisions in ${formatDuration(end - start)}`, plants.reduce((sum, plant) => sum + plant.decision_count, 0), "neutral"],
    ];
    setChildren(
      getElement("totals"),
      totals.map(([label, count, tone]) =>
        createElement(`div.card.${count ? tone : "neutral"}`, {}, createElement("dt", {}, label), createElement("dd", {}, count.toLocaleString("en"))),
      ),
    );
  }

  #renderRows(plants) {
    const filterText = getElement("plant-filter").value.toLowerCase();
    const listedPlants = plants.filter(({ name }) => name.toLowerCase().includes(filterText));
    const list = getElement("plants");
    const rows = new Map(listedPlants.map(({ name }) => [name, this.#rows.get(name) ?? this.#createRow(name)]));
    for (const [name, row] of this.#rows) if (!rows.has(name)) row.element.remove();
    for (const [index, plant] of listedPlants.entries()) {
      const row = rows.get(plant.name);
      row.update(plant, plant.name === this.#inspector.selection?.plant);
      if (list.children[index] !== row.element) list.insertBefore(row.element, list.children[index] ?? null);
    }
    this.#rows = rows;
    getElement("no-plants").hidden = rows.size > 0;
    getElement("no-plants").textContent = plants.length ? "No plant matches the filter." : "No decisions yet. A plant appears with its first message.";
  }

  #createRow(name) {
    const onSelect = ({ plant, isNoGo = false, fraction = 1 }) =>
      this.#inspector.show({ plant, no_go: isNoGo, time: sliceWindow(this.#snapshot.window, 0, fraction).end });
    const onZoom = (...fractions) => this.#setWindow(zoomWindow(sliceWindow(this.#snapshot.window, ...fractions), 1));
    return new PlantRow(name, { onSelect, onZoom });
  }

  #renderAxis(window) {
    const axis = getElement("time-axis");
    const span = window.end - window.start;
    const format = { hasDate: span > 86400, fractionDigits: span < 10 ? 1 : undefined };
    const labelFraction = ((format.hasDate ? 1.7 : 1) * TICK_PIXELS) / axis.clientWidth;
    const ticks = computeTicks(window, Math.max(2, 1 / labelFraction));
    const labels = ticks.filter((time) => time + labelFraction * span <= window.end).map((time) => {
      const label = createElement("span", {}, formatTime(time, format));
      label.style.left = `${(100 * (time - window.start)) / span}%`;
      return label;
    });
    setChildren(axis, labels);
  }

  #drawVisibleRows() {
    if (!this.#isActive || !this.#snapshot) return;
    const { start, end } = this.#snapshot.window;
    const { selection } = this.#inspector;
    const options = { width: getElement("time-axis").clientWidth, palette: readPalette() };
    const visibleRows = [...this.#rows].filter(([, { element }]) => {
      const { top, bottom } = element.getBoundingClientRect();
      return bottom > 0 && top < innerHeight;
    });
    for (const [name, row] of visibleRows) {
      row.draw({ ...options, cursorFraction: name === selection?.plant ? (selection.time - start) / (end - start) : undefined });
    }
  }
}
