// The dialog that lists the served model, the user's drafts and the examples.

import { createElement, getElement, setChildren } from "../common/dom.js";
import { isModified } from "./documents.js";
import { findLanguage } from "./languages.js";

/** `onOpen` gets the key of the chosen document. */
export function showOpenDialog({ session, drafts, currentKey, onOpen }) {
  const dialog = getElement("open-dialog");

  function createEntry(key, filename, description) {
    const onclick = () => {
      dialog.close();
      onOpen(key);
    };
    return createElement(
      "button.document-entry",
      { onclick, title: description },
      createElement("strong", {}, filename),
      createElement("span.tag", {}, findLanguage(filename)?.name),
      createElement("span.muted", {}, description),
    );
  }

  function createDraftEntry(draft) {
    const { name } = draft.files[0];
    const discardDraft = () => {
      if (isModified(draft) && !confirm(`Discard your edits to ${name}?`)) return;
      drafts.deleteDraft(draft.key);
      render();
    };
    return createElement(
      "div.draft-entry",
      {},
      createEntry(draft.key, name, isModified(draft) ? "Edited" : "Not edited"),
      draft.key !== currentKey && createElement("button.quiet.small", { onclick: discardDraft, ariaLabel: `Discard ${name}` }, "Discard"),
    );
  }

  function render() {
    const { model_path: modelPath, examples } = session;
    const listedDrafts = drafts.listDrafts().filter((draft) => isModified(draft) || draft.key.startsWith("upload:"));
    const sections = {
      "On disk": modelPath ? [createEntry(`disk:${modelPath}`, modelPath.split("/").at(-1), modelPath)] : [],
      "In this browser": listedDrafts.map(createDraftEntry),
      Examples: examples.map(({ name, summary }) => createEntry(`example:${name}`, name, summary)),
    };
    setChildren(
      getElement("document-list"),
      Object.entries(sections).map(
        ([title, entries]) => entries.length > 0 && [createElement("h3", {}, title), createElement("div.document-grid", {}, entries)],
      ),
    );
  }

  render();
  dialog.showModal();
}
