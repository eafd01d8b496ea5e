// The choices for a simulation's next step. Each calls `onAction` with the action to send.

import { createElement } from "../common/dom.js";

function createForm(id, fields, buttonText, onSubmit) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return createElement("form.choice-form", { onsubmit }, fields, createElement("button.primary", { id }, buttonText));
}

export function createAutomataControls({ starts, jumps, delay }, onAction) {
  const createChoice = (kind, { index, label, timing }) =>
    createElement(
      "button.choice",
      { id: `simulator-${kind}-${index}`, onclick: () => onAction({ kind, index }) },
      createElement("span", {}, label),
      timing && createElement("span.muted", {}, timing),
    );
  const delayField = delay && createElement("input", { id: "simulator-delay", type: "text", value: delay.suggested, ariaLabel: "Delay" });
  return [
    starts.map((start) => createChoice("start", start)),
    jumps.map((jump) => createChoice("jump", jump)),
    delay &&
      createForm("simulator-wait", [createElement("label", {}, "Delay", delayField), createElement("span.muted", {}, delay.limit)], "Wait", () =>
        onAction({ kind: "delay", delay: delayField.value }),
      ),
  ];
}

export function createControllerControls({ inputs }, onAction) {
  const fields = inputs.map(({ name, choices, value }) => {
    const id = `simulator-input-${name}`;
    if (choices.join() === "false,true") return createElement("input", { id, type: "checkbox", checked: value === "true" });
    const field = choices.length
      ? createElement("select", { id }, choices.map((choice) => new Option(choice || "any", choice)))
      : createElement("input", { id, type: "text", placeholder: value ? "" : "any" });
    return Object.assign(field, { value });
  });
  const getValue = (field) => (field.type === "checkbox" ? String(field.checked) : field.value);
  const labels = fields.map((field, index) => createElement("label", {}, inputs[index].name, field));
  return createForm("simulator-step", labels, "Step", () =>
    onAction({ kind: "instant", inputs: Object.fromEntries(fields.map((field, index) => [inputs[index].name, getValue(field)])) }),
  );
}
