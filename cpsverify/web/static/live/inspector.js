// One decision: its cause, the nearest safe values, the counterexample and the request.

import { fetchJson, JobSlot } from "../common/api.js";
import { createBadge } from "../common/badge.js";
import { createElement, createTable, getElement, setChildren } from "../common/dom.js";
import { formatDuration, formatTime } from "../common/format.js";
import { TraceViewer } from "../common/trace_viewer.js";

const CAUSES = new Map([
  ["safe", "Every property is proved for these values."],
  ["unsafe", "A property can be violated within the horizon."],
  ["blocked", "The model cannot keep running from these values."],
  ["unknown", "The engines could neither prove nor refute the properties."],
  ["invalid", "The request is invalid."],
  ["wrong_model", "The plant expects a model with another hash."],
  ["timeout", "There was no proof by the deadline."],
  ["overload", "A newer request superseded this one, or the queue was full."],
  ["error", "A worker crashed, or the daemon was stopping."],
  ["mismatch", "No run of the model explains the plant's samples."],
  ["mismatch", "No run of the model explains the plant's samples."],
  ["short_horizon", "The model looks less far ahead than the plant requires."],
]);

const createSection = (title, ...children) => createElement("section", {}, createElement("h3", {}, title), children);
const createPending = (text) => createElement("p.muted.pending", {}, createElement("span.spinner"), text);

export class Inspector {
  /** The decision on show, or null. */
  selection = null;
  #element = getElement("inspector");
  #job = new JobSlot();
  #status = createElement("span.muted", { role: "status" });
  #body = createElement("div.card-body");
  #opener = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    const createStepButton = (direction, text) =>
      createElement("button.small", { onclick: () => this.show({ plant: this.selection.plant, no_go: true, [direction]: this.selection.index }) }, text);
    const header = createElement(
      "div.card-header.inspector-header",
      {},
      createStepButton("before_index", "‹ Previous no-go"),
      createStepButton("after_index", "Next no-go ›"),
      this.#status,
      createElement("button.quiet.small", { onclick: () => this.#close() }, "Close"),
    );
    setChildren(this.#element, header, this.#body);
    this.#element.addEventListener("keydown", ({ key }) => key === "Escape" && this.#close());
  }

  /** Show the decision that `query` selects; see GET /api/v1/live/decision. */
  async show(query) {
    try {
      this.selection = await fetchJson(`live/decision?${new URLSearchParams(query)}`);
    } catch (error) {
      this.#status.textContent = error.message;
      return;
    }
    this.#status.textContent = "";
    this.#element.hidden = false;
    if (!this.#element.contains(document.activeElement)) {
      this.#opener = document.activeElement;
      this.#element.focus();
    }
    this.#render(this.selection);
    this.#onChange();
  }

  #close() {
    this.#job.cancel();
    this.selection = null;
    this.#element.hidden = true;
    this.#opener?.focus();
    this.#onChange();
  }

  #render({ index, plant, time, decision, params, request_text: requestText }) {
    const isExplainable = ["unsafe", "blocked"].includes(decision.reason);
    const facts = [formatTime(time, { hasDate: true, fractionDigits: 3 }), `request ${decision.id ?? "without an id"}`, `decided in ${formatDuration(decision.ms / 1000)}`];
    this.#job.cancel();
    setChildren(
      this.#body,
      createElement("h2.inspector-title", {}, createBadge(decision.go ? "go" : "no-go"), plant),
      createElement("p.muted", {}, facts.join(" · ")),
      createElement(
        "p.cause",
        {},
        createElement("strong", {}, [decision.reason, decision.failed.slice(0, 5).join(", ")].filter(Boolean).join(": ")),
        createElement("span", {}, decision.detail ?? CAUSES.get(decision.reason), decision.fallback && [" Fallback: ", createElement("code", {}, decision.fallback)]),
      ),
      isExplainable && this.#explain(index),
      createSection(
        "Request",
        params.length > 0 && createTable(["Parameter", "Value"], params.map((cells) => cells.map((cell) => createElement("code", {}, cell)))),
        requestText === null
          ? createElement("p.muted", {}, "The request was not seen, or is no longer stored.")
          : createElement("details", { open: !params.length }, createElement("summary", {}, "As sent"), createElement("pre", {}, requestText)),
      ),
    );
  }

  /** Start the explanation job, and return the sections that its events fill. */
  #explain(index) {
    const viewer = new TraceViewer();
    const counterexample = createElement("div", {}, createPending("Searching for the counterexample…"));
    const safeValues = createElement("div", {}, createPending("Searching for safe values…"));
    this.#job.run("live/explain", { index, plot_width: this.#element.clientWidth }, {
      trace: (trace) => {
        setChildren(counterexample, trace ? viewer.element : createElement("p.muted", {}, "This verdict has no trace to draw."));
        if (trace) viewer.setTrace(trace);
      },
      plot: (plot) => viewer.setPlot(plot),
      safe_values: (rows) =>
        setChildren(
          safeValues,
          rows.length
            ? createTable(["Change one of", "Sent", "Nearest safe", "Safe interval"], rows.map(({ name, sent, nearest, low, high, unit }) =>
                [createElement("code", {}, name), `${sent}\u00a0${unit}`, createElement("strong", {}, `${nearest}\u00a0${unit}`), `${low} to ${high}`]))
            : createElement("p.muted", {}, "No change of one parameter was found that gives a go."),
        ),
      error: ({ message }) => {
        const pendingSections = [counterexample, safeValues].filter((section) => section.querySelector(".pending"));
        for (const section of pendingSections) setChildren(section, createElement("p.muted", {}, "Not available."));
        pendingSections[0]?.replaceChildren(createElement("p.notice.error", {}, message));
      },
    });
    return [createSection("Nearest safe values", safeValues), createSection("Counterexample", counterexample)];
  }
}
