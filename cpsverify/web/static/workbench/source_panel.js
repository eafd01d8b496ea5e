// The file tabs, the editor and the list of problems.

import { createElement, getElement, setChildren } from "../common/dom.js";
import { initializeTabs } from "../common/tabs.js";
import { Editor } from "./editor.js";
import { downloadFile } from "./file_transfer.js";
import { findLanguage } from "./languages.js";

const MAX_LISTED_PROBLEMS = 50;
const SYMBOLS = { error: "✕", warning: "!", note: "i", valid: "✓" };

export class SourcePanel {
  #files = [];
  #activeFile = null;
  #problems = [];
  #selectTab = null;
  #editor;

  constructor(onEdit) {
    this.#editor = new Editor(getElement("editor"), (text) => {
      this.#activeFile.text = text;
      onEdit();
    });
    getElement("download").onclick = () => downloadFile(this.#activeFile);
  }

  /** Edits are written to the `text` of the objects in `files`. */
  setFiles(files) {
    this.#files = files;
    this.#problems = [];
    const tabList = getElement("file-tabs");
    setChildren(getElement("problems"));
    setChildren(tabList, files.map(({ name }) => createElement("button", { role: "tab" }, name)));
    this.#selectTab = initializeTabs(tabList, (index) => {
      this.#activeFile = files[index];
      this.#editor.setText(files[index].text, findLanguage(files[index].name));
      this.#markProblems();
    });
  }

  setProblems(problems) {
    this.#problems = problems;
    this.#markProblems();
    const listedProblems = problems.length ? problems.slice(0, MAX_LISTED_PROBLEMS) : [{ level: "valid", message: "No problems" }];
    setChildren(getElement("problems"), listedProblems.map((problem) => this.#createItem(problem)));
  }

  #markProblems() {
    this.#editor.setProblems(this.#problems.filter(({ file, level }) => file === this.#activeFile.name && level !== "note"));
  }

  #createItem({ level, message, file, line, column }) {
    const fileIndex = this.#files.findIndex(({ name }) => name === file);
    const onclick = () => {
      if (this.#activeFile.name !== file) this.#selectTab(fileIndex);
      this.#editor.moveCaret(line, column ?? 0);
    };
    return createElement(
      `li.${level}`,
      {},
      createElement("span.symbol", { role: "img", ariaLabel: level }, SYMBOLS[level]),
      createElement("span", {}, message),
      fileIndex >= 0 && line > 0 && createElement("button.link", { onclick }, `${file}:${line}`),
    );
  }
}
