// The model's automata as diagrams and tables, or a controller's signals.

import { createDiagram, createElement, createPlaceholder, createTable, getElement, setChildren } from "../common/dom.js";

const formatCode = (text) => createElement("code", {}, text);

function createAutomaton({ name, svg, modes, jumps }, isOpen) {
  const modeRows = modes.map((mode) => [mode.name, formatCode(mode.flow), formatCode(mode.invariant)]);
  const jumpRows = jumps.map((jump, index) => [index + 1, `${jump.source} → ${jump.target}`, jump.event, formatCode(jump.guard), formatCode(jump.update)]);
  return createElement(
    "details.automaton",
    { open: isOpen },
    createElement("summary", {}, name),
    createDiagram(svg),
    createTable(["Mode", "Flow", "Invariant"], modeRows),
    jumps.length > 0 && createTable(["#", "Jump", "Event", "When", "Then"], jumpRows),
  );
}

export function renderStructure({ automata, omitted_count: omittedCount, signals }) {
  const getFamily = (automaton) => automaton?.name.split("[")[0];
  setChildren(
    getElement("structure"),
    automata.map((automaton, index) => createAutomaton(automaton, getFamily(automaton) !== getFamily(automata[index - 1]))),
    automata.length > 0 && createElement("p.muted", {}, "The parameters are substituted. A heavy border marks a start mode, and an arrow carries its jumps' numbers."),
    signals.length > 0 && createTable(["Signal", "Role", "Type"], signals.map(({ name, role, type }) => [formatCode(name), role, type])),
    omittedCount > 0 && createElement("p.muted", {}, `${omittedCount} more are not shown.`),
  );
}

export function clearStructure() {
  setChildren(getElement("structure"), createPlaceholder("Nothing to draw", "The model could not be read; see the problem below the editor."));
}
