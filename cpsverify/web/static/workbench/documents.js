// A document is a model with the files that it reads and the user's settings:
// {key, files: [{name, text, savedText}], params, options}. files[0] is the model.

import { findLanguage, getExtension, LANGUAGES } from "./languages.js";

export function createDocument(key, files, options = {}) {
  return { key, files: files.map(({ name, text }) => ({ name, text, savedText: text })), params: {}, options };
}

export function isModified({ files }) {
  return files.some(({ text, savedText }) => text !== savedText);
}

/** Put the model first: by language, then a file that no other one names, then the shortest name. */
export function sortModelFirst(files) {
  const getRank = ({ name }) => [
    getExtension(name) === "cfg" || !findLanguage(name) ? LANGUAGES.length : LANGUAGES.indexOf(findLanguage(name)),
    Number(files.some((other) => other.name !== name && other.text.includes(`"${name}"`))),
    name.length,
  ];
  const compareRanks = (first, second) => first.map((value, index) => value - second[index]).find(Boolean) ?? 0;
  return files.toSorted((first, second) => compareRanks(getRank(first), getRank(second)));
}

/** Return the request body that describes `modelDocument` to the server. */
export function buildRequest({ files: [model, ...companions], params, options }) {
  const splitEntries = (text) => (text ?? "").split(";").map((entry) => entry.trim()).filter(Boolean);
  const configFile = getExtension(model.name) === "xml" && companions.find(({ name }) => getExtension(name) === "cfg");
  return {
    filename: model.name,
    text: model.text,
    files: Object.fromEntries(companions.map(({ name, text }) => [name, text])),
    settings: [...Object.entries(params).map(([name, value]) => `${name}=${value}`), ...splitEntries(options.constants)],
    config: configFile ? configFile.name : undefined,
    ...Object.fromEntries(["observer", "main", "horizon", "timeout", "jumps"].map((name) => [name, options[name] || undefined])),
    ...Object.fromEntries(["never", "ctl", "ltl"].map((name) => [name, splitEntries(options[name])])),
  };
}
