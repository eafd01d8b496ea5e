// Splits source text into lines of tokens for the editor.

const MAX_HIGHLIGHTED_LENGTH = 300_000;

/** Return a list of {kind, text} for each line. The texts of a line concatenate to that line. */
export function tokenizeLines(text, language) {
  const lines = [[]];

  function appendToken(kind, tokenText) {
    for (const [index, part] of tokenText.split("\n").entries()) {
      if (index) lines.push([]);
      if (part) lines.at(-1).push({ kind, text: part });
    }
  }

  let offset = 0;
  if (language && text.length <= MAX_HIGHLIGHTED_LENGTH) {
    const groups = Object.entries(language.patterns).map(([kind, pattern]) => `(?<${kind}>${pattern.source})`);
    for (const match of text.matchAll(new RegExp(groups.join("|"), "gm"))) {
      appendToken("text", text.slice(offset, match.index));
      appendToken(Object.keys(match.groups).find((kind) => match.groups[kind]), match[0]);
      offset = match.index + match[0].length;
    }
  }
  appendToken("text", text.slice(offset));
  return lines;
}

/** Return the [start, end) offsets to underline in `lineText` for a 1-based `column`; 0 means the whole line. */
export function findMarkedRange(lineText, column) {
  if (!column) return [lineText.length - lineText.trimStart().length, lineText.length];
  const start = Math.min(column - 1, Math.max(0, lineText.length - 1));
  return [start, start + (/^\w+/.exec(lineText.slice(start))?.[0].length ?? 1)];
}
