// Interactive simulation. The server keeps no state: each request carries the history and one action.

import { JobSlot } from "../common/api.js";
import { createElement, getElement, setChildren } from "../common/dom.js";
import { TraceViewer } from "../common/trace_viewer.js";
import { createAutomataControls, createControllerControls } from "./simulator_controls.js";

export class Simulator {
  #element = getElement("simulator");
  #job = new JobSlot();
  #viewer = new TraceViewer();
  #history = [];
  #isStarted = false;
  #getRequest;
  #messages = createElement("div", { role: "status" });
  #choices = createElement("div.choices");
  #backButton = createElement("button", { id: "simulator-back", onclick: () => this.#send(this.#history.slice(0, -1)) }, "Step back");
  #preference = createElement("select", {}, ["middle", "lowest", "highest"].map((name) => new Option(name)));
  #preferenceLabel = createElement("label", {}, "Nondeterministic values", this.#preference);

  constructor(getRequest) {
    this.#getRequest = getRequest;
    this.#preference.onchange = () => this.#history.length === 1 && this.#send([]);
    const restartButton = createElement("button", { onclick: () => this.#send([]) }, "Restart");
    const toolbar = createElement("div.simulator-toolbar", {}, this.#backButton, restartButton, createElement("span.spacer"), this.#preferenceLabel);
    setChildren(this.#element, toolbar, this.#messages, this.#choices, this.#viewer.element);
  }

  /** Discard the history, which belongs to another model or other parameters. */
  reset() {
    this.#job.cancel();
    this.#isStarted = false;
    this.#history = [];
    this.#viewer.element.hidden = this.#backButton.disabled = true;
    setChildren(this.#choices);
    setChildren(this.#messages);
  }

  startIfVisible() {
    if (!this.#element.hidden && !this.#isStarted) this.#send([]);
  }

  #send(history, action) {
    this.#isStarted = true;
    this.#job.run("workbench/simulate", { ...this.#getRequest(), history, action, preference: this.#preference.value }, {
      simulation: (simulation) => this.#render(simulation),
      plot: (plot) => this.#viewer.setPlot(plot),
      error: ({ message }) => setChildren(this.#messages, createElement("p.notice.error", {}, message)),
    });
  }

  #render({ history, trace, choices, violations, note }) {
    const focusedId = this.#element.contains(document.activeElement) ? document.activeElement.id : "";
    const onAction = (action) => this.#send(history, action);
    this.#history = history;
    this.#backButton.disabled = history.length === 0;
    this.#preferenceLabel.hidden = Boolean(choices?.inputs);
    setChildren(
      this.#messages,
      violations.length > 0 && createElement("p.notice.error", {}, `This run violates ${violations.join(", ")}.`),
      note && createElement("p.notice", {}, note),
    );
    setChildren(this.#choices, choices && (choices.inputs ? createControllerControls : createAutomataControls)(choices, onAction));
    this.#viewer.element.hidden = !trace;
    if (trace) this.#viewer.setTrace(trace);
    if (focusedId) (getElement(focusedId) ?? this.#choices.querySelector("button") ?? this.#backButton).focus();
  }
}
