// Steps through a trace, with the plot's cursor, the diagrams and the table of values in sync.

import { createDiagram, createElement, setChildren } from "./dom.js";
import { computeState, findNearestStep } from "./trace_state.js";

const MAX_VALUE_ROWS = 300;

export class TraceViewer {
  #trace = null;
  #cursors = [];
  #image = createElement("img", { onclick: (event) => this.#selectStepAt(event) });
  #cursor = createElement("div.cursor");
  #plot = createElement("div.plot", {}, this.#image, this.#cursor);
  #slider = createElement("input", { type: "range", min: 0, ariaLabel: "Step", oninput: () => this.#renderStep() });
  #caption = createElement("output");
  #notes = createElement("div");
  #values = createElement("tbody");
  #diagrams = createElement("div.diagrams");

  element = createElement(
    "div.trace",
    {},
    createElement(
      "div.stepper",
      {},
      createElement("button", { ariaLabel: "Previous step", onclick: () => this.#moveStep(-1) }, "‹"),
      createElement("button", { ariaLabel: "Next step", onclick: () => this.#moveStep(1) }, "›"),
      this.#slider,
      this.#caption,
    ),
    this.#plot,
    this.#notes,
    createElement(
      "div.trace-details",
      {},
      createElement("div.values", { tabIndex: 0, ariaLabel: "Values" }, createElement("table", {}, this.#values)),
      this.#diagrams,
    ),
  );

  /** Show the last step of `trace`. The previous plot stays, dimmed, until `setPlot` replaces it. */
  setTrace(trace) {
    this.#trace = trace;
    this.#cursors = [];
    this.#plot.ariaBusy = true;
    this.#slider.max = trace.steps.length - 1;
    this.#slider.value = this.#slider.max;
    setChildren(this.#notes, trace.notes.map((note) => createElement("p.muted", {}, note)));
    setChildren(
      this.#diagrams,
      trace.diagrams.map(({ name, svg }) =>
        createElement("figure", {}, createElement("figcaption", {}, name), createDiagram(svg)),
      ),
    );
    this.#renderStep();
  }

  setPlot({ svg_base64, cursors }) {
    this.#image.src = `data:image/svg+xml;base64,${svg_base64}`;
    this.#image.alt = `Plot: ${this.#trace.title}`;
    this.#cursors = cursors;
    this.#plot.ariaBusy = false;
    this.#renderStep();
  }

  #moveStep(offset) {
    this.#slider.valueAsNumber += offset;
    this.#renderStep();
  }

  #selectStepAt({ offsetX }) {
    if (!this.#cursors.length) return;
    this.#slider.value = findNearestStep(this.#cursors, (100 * offsetX) / this.#image.clientWidth);
    this.#renderStep();
  }

  #renderStep() {
    const { steps } = this.#trace;
    const stepIndex = this.#slider.valueAsNumber;
    const state = computeState(steps, stepIndex);
    const changes = new Map(stepIndex ? steps[stepIndex].changes : []);
    const rows = [...state].filter(([name], index) => index < MAX_VALUE_ROWS || changes.has(name));
    setChildren(
      this.#values,
      rows.map(([name, value]) =>
        createElement(
          changes.has(name) ? "tr.changed" : "tr",
          {},
          createElement("th", { scope: "row" }, name),
          createElement("td", {}, value),
        ),
      ),
    );
    for (const mode of this.#diagrams.querySelectorAll("[data-mode]")) {
      const { automaton } = mode.closest("svg").dataset;
      mode.classList.toggle("current", state.get(`${automaton} (mode)`) === mode.dataset.mode);
    }
    this.#cursor.style.left = `${this.#cursors[stepIndex] ?? 0}%`;
    this.#caption.value = `Step ${stepIndex} of ${steps.length - 1}: ${steps[stepIndex].label}`;
  }
}
