// The model's verdict, each property's verdict, and the selected counterexample.

import { createBadge, getTone } from "../common/badge.js";
import { createElement, createPlaceholder, getElement, setChildren } from "../common/dom.js";
import { formatDuration } from "../common/format.js";
import { TraceViewer } from "../common/trace_viewer.js";

const SUMMARIES = {
  safe: "Every property is proved",
  unsafe: "A property is violated",
  blocked: "The model cannot keep running",
  bounded: "No violation within the bound",
  unknown: "Neither proved nor refuted",
};

export class VerdictPanel {
  #banner = getElement("verdict");
  #body = getElement("properties");
  #detail = createElement("span.detail");
  #viewer = new TraceViewer();
  #traces = new Map();
  #plots = new Map();
  #selectedName = null;
  #onCancel;

  constructor(onCancel) {
    this.#onCancel = onCancel;
  }

  showIdle(title = "Not verified", detail = "Press Verify, or Ctrl+Enter.") {
    this.#renderBanner("neutral", createBadge("no verdict"), title, detail);
    this.#clearBody("No result yet", "Each property's verdict appears here, with a counterexample to step through.");
  }

  showRunning() {
    const cancelButton = createElement("button", { onclick: this.#onCancel }, "Cancel");
    this.#renderBanner("neutral", createElement("span.spinner"), "Verifying…", "", cancelButton);
    this.#body.ariaBusy = true;
  }

  showProgress(message) {
    this.#detail.textContent = message;
  }

  showError({ message, file, line }) {
    this.#renderBanner("bad", createBadge("error"), "No verdict", line ? `${file}:${line}: ${message}` : message);
    this.#clearBody("No result", "Your edits are kept. Verify again when the cause is fixed.");
  }

  showResult({ verdict, seconds, notes, properties, omitted_count: omittedCount, traces }) {
    this.#renderBanner(getTone(verdict), createBadge(verdict), SUMMARIES[verdict], `in ${formatDuration(seconds)}`);
    this.#traces = new Map(traces.map((trace) => [trace.name, trace]));
    this.#plots.clear();
    this.#body.ariaBusy = false;
    setChildren(
      this.#body,
      notes.map((note) => createElement("p.notice", {}, note)),
      createElement("ul.property-list", {}, properties.map((property) => this.#createItem(property))),
      omittedCount > 0 && createElement("p.muted", {}, `${omittedCount} more properties, none with a more severe verdict.`),
      traces.length > 0 && this.#viewer.element,
    );
    if (traces.length) this.#selectTrace(this.#traces.has(this.#selectedName) ? this.#selectedName : traces[0].name);
  }

  showPlot(plot) {
    this.#plots.set(plot.name, plot);
    if (plot.name === this.#selectedName) this.#viewer.setPlot(plot);
  }

  #clearBody(title, text) {
    this.#body.ariaBusy = false;
    setChildren(this.#body, createPlaceholder(title, text));
  }

  #renderBanner(tone, icon, title, detail, action) {
    this.#banner.className = `verdict ${tone}`;
    this.#detail.textContent = detail;
    setChildren(this.#banner, icon, createElement("strong", {}, title), this.#detail, action);
  }

  #createItem({ name, verdict, description, note }) {
    const hasButton = this.#traces.has(name) && this.#traces.size > 1;
    return createElement(
      "li",
      {},
      createBadge(verdict),
      createElement("div", {}, createElement("strong", {}, name), " ", createElement("code.muted", {}, description), note && createElement("p.muted", {}, note)),
      hasButton && createElement("button.small", { value: name, ariaLabel: `Trace of ${name}`, onclick: () => this.#selectTrace(name) }, "Trace"),
    );
  }

  #selectTrace(name) {
    this.#selectedName = name;
    for (const button of this.#body.querySelectorAll(".property-list button")) button.ariaPressed = button.value === name;
    this.#viewer.setTrace(this.#traces.get(name));
    if (this.#plots.has(name)) this.#viewer.setPlot(this.#plots.get(name));
  }
}
