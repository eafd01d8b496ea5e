// A control for each parameter. A number has a slider whose track shows the safe region.

import { createElement, createPlaceholder, getElement, setChildren } from "../common/dom.js";
import { describeRegion, layOutRegion } from "./region.js";

export class ParameterPanel {
  #element = getElement("parameters");
  #regionViews = new Map();
  #renderedJson = "";
  #onChange;

  /** `onChange` gets the parameter's name and its new value as text, or undefined for the default. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  clear() {
    this.#renderedJson = "";
    this.#regionViews.clear();
    setChildren(this.#element);
  }

  /** Rebuild the controls only if `parameters` changed, so that a slider keeps its focus. */
  setParameters(parameters, overrides) {
    const json = JSON.stringify(parameters);
    if (json === this.#renderedJson) return;
    this.clear();
    this.#renderedJson = json;
    const rows = parameters.map((parameter) => this.#createRow(parameter, overrides));
    setChildren(this.#element, rows.length ? rows : createPlaceholder("No parameters", "A YAML model's parameters get sliders here."));
  }

  /** Clear the region of every slider but `exceptName`, whose region does not depend on its own value. */
  invalidateRegions(exceptName) {
    for (const [name, { track, caption }] of this.#regionViews) {
      if (name === exceptName) continue;
      track.ariaBusy = true;
      caption.textContent = "";
    }
  }

  /** Return the names of the sliders that have no current region. */
  getPendingNames() {
    return [...this.#regionViews].filter(([, { track }]) => track.ariaBusy === "true").map(([name]) => name);
  }

  setRegion({ name, intervals }) {
    const view = this.#regionViews.get(name);
    if (!view) return;
    const segments = layOutRegion(intervals, view.slider).map(({ verdict, left, width }) => {
      const segment = createElement(`span.${verdict}`);
      Object.assign(segment.style, { left: `${left}%`, width: `${width}%` });
      return segment;
    });
    setChildren(view.track, segments);
    view.track.ariaBusy = false;
    view.caption.textContent = view.caption.title = describeRegion(intervals);
  }

  abandonPendingRegions(message) {
    for (const name of this.getPendingNames()) {
      const { track, caption } = this.#regionViews.get(name);
      setChildren(track);
      Object.assign(caption, { textContent: "region not computed", title: message });
    }
  }

  #createRow({ name, default: defaultValue, unit, choices, slider }, overrides) {
    const field = choices.length
      ? createElement("select", {}, choices.map((choice) => createElement("option", {}, choice)))
      : createElement("input", { type: "text", spellcheck: false });
    const range = slider && createElement("input", { type: "range", min: slider.low, max: slider.high, step: slider.step, ariaLabel: `${name} slider` });
    const row = createElement("div.parameter", {}, createElement("span.name", { title: name }, name));

    const showValue = (value) => {
      field.value = value;
      if (range) range.value = value;
      row.classList.toggle("overridden", value !== defaultValue);
    };
    const changeValue = (value) => {
      showValue(value);
      this.#onChange(name, value === defaultValue ? undefined : value);
    };
    field.ariaLabel = name;
    field.onchange = () => changeValue(field.value.trim() || defaultValue);
    showValue(Object.hasOwn(overrides, name) ? overrides[name] : defaultValue);

    if (range) {
      const view = { slider, track: createElement("div.track", { ariaBusy: true }), caption: createElement("span.region-caption") };
      range.oninput = () => changeValue(range.value);
      this.#regionViews.set(name, view);
      row.append(createElement("div.slider", {}, view.track, range), view.caption);
    }
    row.append(field, createElement("span.unit", {}, unit));
    return row;
  }
}
