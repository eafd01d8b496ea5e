// Documents in the browser's storage, one entry each, so that edits survive a reload or a restart.

const DRAFT_PREFIX = "cpsverify.draft.1:";
const CURRENT_KEY = "cpsverify.current";

export class DraftStore {
  #storage;

  constructor(storage) {
    this.#storage = storage;
  }

  /** Store `modelDocument` as the current one. Return false if the storage is full. */
  saveDraft(modelDocument) {
    try {
      this.#storage.setItem(DRAFT_PREFIX + modelDocument.key, JSON.stringify(modelDocument));
      this.#storage.setItem(CURRENT_KEY, modelDocument.key);
      return true;
    } catch {
      return false;
    }
  }

  loadDraft(key = this.#storage.getItem(CURRENT_KEY)) {
    try {
      const draft = JSON.parse(this.#storage.getItem(DRAFT_PREFIX + key));
      return draft?.files?.length ? draft : null;
    } catch {
      return null;
    }
  }

  deleteDraft(key) {
    this.#storage.removeItem(DRAFT_PREFIX + key);
  }

  listDrafts() {
    return Array.from({ length: this.#storage.length }, (_, index) => this.#storage.key(index))
      .filter((storageKey) => storageKey.startsWith(DRAFT_PREFIX))
      .map((storageKey) => this.loadDraft(storageKey.slice(DRAFT_PREFIX.length)))
      .filter(Boolean);
  }
}
