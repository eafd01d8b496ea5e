// The options of `prove` and `bmc` that apply to the document's language.

import { createElement, getElement, setChildren } from "../common/dom.js";
import { findLanguage, getExtension } from "./languages.js";

const CONTROLLER_LANGUAGES = ["Lustre", "Esterel", "SMV"];
const FIELDS = [
  { name: "timeout", label: "Timeout (s)", placeholder: "60" },
  { name: "jumps", label: "BMC bound", placeholder: "20" },
  { name: "horizon", label: "Horizon", placeholder: "the model's", languages: ["YAML", "SpaceEx"] },
  { name: "constants", label: "Constants", placeholder: "a=1; b=2.5", languages: ["SpaceEx"] },
  { name: "main", label: "Main node or module", placeholder: "automatic", languages: ["Lustre", "Esterel"] },
  { name: "observer", label: "Observer", languages: ["Esterel"] },
  { name: "never", label: "Never emitted", placeholder: "Alarm; Fault", languages: CONTROLLER_LANGUAGES },
  { name: "ctl", label: "CTL", placeholder: "AG EF ready", languages: CONTROLLER_LANGUAGES },
  { name: "ltl", label: "LTL", placeholder: "G (request -> F grant)", languages: CONTROLLER_LANGUAGES },
];

/** Render the form for a document. An edit is written to its `options`, and then `onChange` is called. */
export function renderOptions({ files: [model, ...companions], options }, onChange) {
  const languageName = findLanguage(model.name)?.name;
  const observerNames = companions.map(({ name }) => name).filter((name) => getExtension(name) === "strl");

  function createField({ name, label, placeholder }) {
    const field =
      name === "observer"
        ? createElement("select", {}, new Option("none", ""), observerNames.map((filename) => new Option(filename)))
        : createElement("input", { type: "text", spellcheck: false, placeholder });
    field.value = options[name] ?? "";
    field.onchange = () => {
      options[name] = field.value.trim();
      onChange();
    };
    return createElement("label", {}, label, field);
  }

  setChildren(getElement("options"), FIELDS.filter(({ languages }) => languages?.includes(languageName) ?? true).map(createField));
}
