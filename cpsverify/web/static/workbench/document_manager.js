// Opens, stores, saves and reverts the current document.

import { fetchJson } from "../common/api.js";
import { getElement } from "../common/dom.js";
import { clearNotice, showNotice } from "../common/notices.js";
import { createDocument, isModified, sortModelFirst } from "./documents.js";
import { DraftStore } from "./drafts.js";
import { readFiles } from "./file_transfer.js";
import { showOpenDialog } from "./open_dialog.js";

const DEFAULT_KEY = "example:tank.yaml";

export class DocumentManager {
  current = null;
  #drafts = new DraftStore(localStorage);
  #isStored = true;
  #session;
  #diskKey;
  #onOpen;

  /** `onOpen` is called whenever the files of `current` are replaced. */
  constructor(session, onOpen) {
    this.#session = session;
    this.#diskKey = session.model_path && `disk:${session.model_path}`;
    this.#onOpen = onOpen;
    getElement("open").onclick = () =>
      showOpenDialog({ session, drafts: this.#drafts, currentKey: this.current?.key, onOpen: (key) => this.#openKey(key) });
    getElement("save").onclick = () => this.saveToDisk();
    getElement("revert").onclick = () => this.#revertEdits();
    this.#bindFileInput("choose-files", "open-input", (files) => this.#openUpload(files));
    this.#bindFileInput("add-file", "add-input", (files) => this.#addFiles(files));
    addEventListener("beforeunload", (event) => this.#isStored || event.preventDefault());
    addEventListener("storage", () => this.#adoptEditsOfOtherTab());
  }

  /** Reopen this tab's document after a reload. A new tab opens the served model, or else the latest draft. */
  openInitialDocument() {
    const { key, diskKey } = history.state ?? {};
    const reloadedKey = diskKey === this.#diskKey && this.#drafts.loadDraft(key)?.key;
    return this.#openKey(reloadedKey || this.#diskKey || this.#drafts.loadDraft()?.key || DEFAULT_KEY);
  }

  /** Call after every change to `current`. */
  storeDraft() {
    const isEdited = isModified(this.current);
    const isOnDisk = this.current.key === this.#diskKey;
    this.#isStored = this.#drafts.saveDraft(this.current) || !isEdited;
    if (this.#isStored) clearNotice("storage");
    else showNotice("storage", "This browser's storage is full, so a reload would lose your edits. Download them.");
    getElement("document-name").textContent = this.current.files[0].name;
    getElement("document-status").textContent = isEdited ? "edited" : isOnDisk ? "saved" : "";
    getElement("save").hidden = !isOnDisk;
    getElement("save").disabled = getElement("revert").disabled = !isEdited;
  }

  saveToDisk() {
    if (this.current.key !== this.#diskKey) return;
    this.#reportErrors("Not saved", async () => {
      for (const file of this.current.files.filter(({ text, savedText }) => text !== savedText)) {
        const { name, text, savedText } = file;
        await fetchJson("document", { method: "PUT", body: { name, text, saved_text: savedText } });
        file.savedText = text;
        this.storeDraft();
      }
    });
  }

  async #reportErrors(summary, action) {
    try {
      await action();
      clearNotice("document");
    } catch (error) {
      showNotice("document", `${summary}: ${error.message}`, { isDismissible: true });
    }
  }

  #setCurrent(modelDocument) {
    if (!this.#isStored && modelDocument.key !== this.current.key && !confirm("Discard the edits that are not stored?")) return;
    this.current = modelDocument;
    history.replaceState({ key: modelDocument.key, diskKey: this.#diskKey }, "");
    this.storeDraft();
    this.#onOpen();
  }

  /** Return the server's version of a document, or null if only the browser has it. */
  async #fetchDocument(key) {
    const path = key === this.#diskKey ? "document" : key.startsWith("example:") && key.replace("example:", "examples/");
    if (!path) return null;
    const { files, options, params } = await fetchJson(path);
    return { ...createDocument(key, files, options), params };
  }

  #openKey(key) {
    return this.#reportErrors("Not opened", async () => {
      const draft = this.#drafts.loadDraft(key);
      const original = draft && isModified(draft) ? null : await this.#fetchDocument(key);
      const isDraftCurrent = draft && original?.files.every(({ text }, index) => draft.files[index]?.text === text);
      this.#setCurrent(isDraftCurrent ? draft : (original ?? draft));
    });
  }

  #revertEdits() {
    if (!confirm(`Discard your edits to ${this.current.files[0].name}?`)) return;
    this.#reportErrors("Not reverted", async () => {
      const { key, files, options } = this.current;
      const savedFiles = files.map(({ name, savedText }) => ({ name, text: savedText }));
      this.#setCurrent((await this.#fetchDocument(key)) ?? createDocument(key, savedFiles, options));
    });
  }

  #bindFileInput(buttonId, inputId, onFiles) {
    const input = getElement(inputId);
    getElement(buttonId).onclick = () => input.click();
    input.onchange = async () => {
      getElement("open-dialog").close();
      if (input.files.length) await this.#reportErrors("Not opened", async () => onFiles(await readFiles(input.files)));
      input.value = "";
    };
  }

  #openUpload(files) {
    this.#setCurrent(createDocument(`upload:${Date.now()}`, sortModelFirst(files)));
  }

  #addFiles(files) {
    for (const { name, text } of files) {
      const existingFile = this.current.files.find((file) => file.name === name);
      if (!existingFile) this.current.files.push({ name, text, savedText: text });
      else if (confirm(`Replace the text of ${name}?`)) existingFile.text = text;
    }
    this.#setCurrent(this.current);
  }

  #adoptEditsOfOtherTab() {
    const draft = this.current && this.#isStored && this.#drafts.loadDraft(this.current.key);
    if (draft && JSON.stringify(draft.files) !== JSON.stringify(this.current.files)) this.#setCurrent(draft);
  }
}
