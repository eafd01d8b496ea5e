import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import test from "node:test";

import { buildRequest, createDocument, isModified, sortModelFirst } from "../../../cpsverify/web/static/workbench/documents.js";
import { DraftStore } from "../../../cpsverify/web/static/workbench/drafts.js";
import { decodeText } from "../../../cpsverify/web/static/workbench/file_transfer.js";
import { findMarkedRange, tokenizeLines } from "../../../cpsverify/web/static/workbench/highlight.js";
import { findLanguage } from "../../../cpsverify/web/static/workbench/languages.js";
import { describeRegion, layOutRegion } from "../../../cpsverify/web/static/workbench/region.js";

const MODELS = new URL("../../../models/", import.meta.url);

function createStorage(entries = new Map()) {
  return {
    get length() {
      return entries.size;
    },
    key: (index) => [...entries.keys()][index],
    getItem: (key) => entries.get(key) ?? null,
    setItem: (key, value) => entries.set(key, value),
    removeItem: (key) => entries.delete(key),
  };
}

test("highlighting keeps every character of every example", () => {
  for (const name of readdirSync(MODELS).filter(findLanguage)) {
    const text = readFileSync(new URL(name, MODELS), "utf8");
    const lines = tokenizeLines(text, findLanguage(name));
    assert.equal(lines.map((tokens) => tokens.map((token) => token.text).join("")).join("\n"), text);
    assert.ok(lines.flat().some(({ kind }) => kind === "key"), name);
  }
});

test("a block comment spans lines, and an annotation is no comment", () => {
  const lines = tokenizeLines("(* node\nlet *) --%PROPERTY ok", findLanguage("a.LUS"));
  assert.deepEqual(lines.map((tokens) => tokens.map(({ kind }) => kind)), [["comment"], ["comment", "text", "key", "text"]]);
});

test("the marked range is the word at the column, or else the line", () => {
  assert.deepEqual(findMarkedRange("  a: levle <= 1", 6), [5, 10]);
  assert.deepEqual(findMarkedRange("  a: b", 0), [2, 6]);
  assert.deepEqual(findMarkedRange("ab", 9), [1, 2]);
});

test("the model is found among uploaded files", () => {
  const findModel = (...files) => sortModelFirst(files.map(([name, text = ""]) => ({ name, text })))[0].name;
  assert.equal(findModel(["a.cfg"], ["long.xml"]), "long.xml");
  assert.equal(findModel(["c.lus"], ["plant.yaml"]), "plant.yaml");
  assert.equal(findModel(["a.lus"], ["main.lus", 'include "a.lus"']), "main.lus");
});

test("a request carries parameters as text, so that no digit is lost", () => {
  const modelDocument = createDocument("key", [{ name: "a.xml", text: "" }, { name: "b.cfg", text: "c" }], { constants: "x=1; y=2" });
  modelDocument.params.delay = "2.000000000000000001";
  const { settings, config, files } = buildRequest(modelDocument);
  assert.deepEqual([settings, config, files], [["delay=2.000000000000000001", "x=1", "y=2"], "b.cfg", { "b.cfg": "c" }]);
});

test("drafts are restored, and a corrupt one is skipped", () => {
  const storage = createStorage(new Map([["cpsverify.draft.1:corrupt", "{"]]));
  const modelDocument = createDocument("key", [{ name: "a.yaml", text: "old" }]);
  modelDocument.files[0].text = "new";
  assert.ok(new DraftStore(storage).saveDraft(modelDocument));
  assert.deepEqual(new DraftStore(storage).listDrafts(), [modelDocument]);
  assert.ok(isModified(new DraftStore(storage).loadDraft()));
});

test("full storage is reported", () => {
  const storage = Object.assign(createStorage(), { setItem: () => assert.fail("quota exceeded") });
  assert.equal(new DraftStore(storage).saveDraft(createDocument("key", [])), false);
});

test("files saved on Windows decode like any other", () => {
  for (const encoding of ["utf8", "utf16le"]) assert.equal(decodeText(Uint8Array.from(Buffer.from("\ufeffé\r\nb", encoding))), "é\nb");
});

test("a region covers the track without gaps", () => {
  const intervals = [{ low: "0", high: "2", verdict: "safe" }, { low: "3", high: "10", verdict: "unsafe" }];
  const segments = layOutRegion(intervals, { low: 0, high: 10, step: 1 });
  assert.deepEqual(segments.map(({ left, width }) => [left, width]), [[0, 25], [25, 75]]);
  assert.deepEqual([intervals, intervals.slice(1)].map(describeRegion), ["safe: 0 to 2", "no safe value found"]);
});
