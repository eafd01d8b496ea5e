// A transparent textarea over highlighted lines. Only the lines in view are rendered.

import { createElement, setChildren } from "../common/dom.js";
import { findMarkedRange, tokenizeLines } from "./highlight.js";

export class Editor {
  #lines = [[]];
  #language = null;
  #problems = [];
  #gutter = createElement("div.gutter", { ariaHidden: true });
  #code = createElement("div.code", { ariaHidden: true });
  #textarea = createElement("textarea", { spellcheck: false, wrap: "off", autocapitalize: "off", ariaLabel: "Model source" });

  constructor(container, onEdit) {
    container.append(this.#gutter, createElement("div.viewport", {}, this.#code, this.#textarea));
    this.#textarea.oninput = () => {
      this.#problems = [];
      this.#tokenize();
      onEdit(this.#textarea.value);
    };
    this.#textarea.onscroll = () => this.#render();
    this.#textarea.onkeydown = (event) => this.#keepIndentation(event);
    new ResizeObserver(() => this.#render()).observe(container);
  }

  setText(text, language) {
    this.#language = language;
    this.#textarea.value = text;
    this.#textarea.setSelectionRange(0, 0);
    this.#textarea.scrollTo(0, 0);
    this.#tokenize();
  }

  /** `problems` have `level`, `message`, and a 1-based `line` and `column`. */
  setProblems(problems) {
    this.#problems = problems;
    this.#textarea.ariaInvalid = problems.some(({ level }) => level === "error");
    this.#render();
  }

  moveCaret(line, column) {
    const precedingLines = this.#textarea.value.split("\n").slice(0, line - 1);
    const offset = precedingLines.reduce((sum, text) => sum + text.length + 1, Math.max(0, column - 1));
    this.#textarea.focus();
    this.#textarea.setSelectionRange(offset, offset);
    this.#textarea.scrollTop = line * this.#lineHeight - this.#textarea.clientHeight / 2;
  }

  get #lineHeight() {
    return parseFloat(getComputedStyle(this.#textarea).lineHeight);
  }

  #keepIndentation(event) {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
    const precedingText = this.#textarea.value.slice(0, this.#textarea.selectionStart);
    const [indentation] = /^[ \t]*/.exec(precedingText.slice(precedingText.lastIndexOf("\n") + 1));
    // execCommand is the only way to insert text that the browser's undo history records.
    if (indentation && document.execCommand("insertText", false, `\n${indentation}`)) event.preventDefault();
  }

  #tokenize() {
    this.#lines = tokenizeLines(this.#textarea.value, this.#language);
    this.#render();
  }

  #render() {
    const { scrollTop, scrollLeft, clientHeight } = this.#textarea;
    const lineHeight = this.#lineHeight;
    const firstIndex = Math.max(0, Math.floor(scrollTop / lineHeight) - 1);
    const visibleLines = this.#lines.slice(firstIndex, firstIndex + Math.ceil(clientHeight / lineHeight) + 2);
    const rows = visibleLines.map((tokens, index) => {
      const lineNumber = firstIndex + index + 1;
      const problem = this.#problems.find(({ line }) => line === lineNumber);
      const selector = problem ? `div.line.${problem.level}` : "div.line";
      const spans = tokens.map(({ kind, text }) => createElement(`span.token-${kind}`, {}, text));
      return [createElement(selector, {}, lineNumber), createElement(selector, {}, spans, problem && createMarker(tokens, problem))];
    });
    setChildren(this.#gutter, rows.map(([number]) => number));
    setChildren(this.#code, rows.map(([, code]) => code));
    const top = firstIndex * lineHeight - scrollTop;
    this.#gutter.style.translate = `0 ${top}px`;
    this.#code.style.translate = `${-scrollLeft}px ${top}px`;
  }
}

function createMarker(tokens, { column, message }) {
  const lineText = tokens.map(({ text }) => text).join("");
  const [start, end] = findMarkedRange(lineText, column);
  return [
    createElement("span.underlay", {}, lineText.slice(0, start), createElement("u", {}, lineText.slice(start, end))),
    createElement("span.inline-message", {}, message),
  ];
}
