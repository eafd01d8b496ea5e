// The input languages: their names, file extensions and token patterns.

const NUMBER = /\b\d+(?:\.\d+)?(?:[eE][-+]?\d+)?\b/;
const STRING = /"[^"\n]*"/;
const matchWords = (words) => new RegExp(`\\b(?:${words.trim().split(/\s+/).join("|")})\\b`);

// Of two patterns that match at one offset, the first wins.
export const LANGUAGES = [
  {
    name: "YAML",
    extensions: ["yaml", "yml"],
    patterns: {
      comment: /(?<!\S)#.*/,
      string: STRING,
      key: /\b[A-Za-z_]\w*(?:\[\w+\])?(?=:(?:\s|$))/,
      keyword: matchWords("and or not in true false any all sum min max abs sqrt exp log sin cos time"),
      number: NUMBER,
    },
  },
  {
    name: "SpaceEx",
    extensions: ["xml"],
    patterns: { comment: /<!--[^]*?(?:-->|(?![^]))/, string: STRING, key: /<[/?]?[\w:]+|[/?]?>/, keyword: /&\w+;/, number: NUMBER },
  },
  {
    name: "SpaceEx settings",
    extensions: ["cfg"],
    patterns: { comment: /#.*/, string: STRING, key: /^[\w-]+(?=\s*=)/, number: NUMBER },
  },
  {
    name: "Esterel",
    extensions: ["strl"],
    patterns: {
      comment: /%\{[^]*?(?:\}%|(?![^]))|%.*/,
      key: matchWords("module input output inputoutput relation signal"),
      keyword: matchWords(`abort and await case do each else emit end every exit halt handle immediate in loop not
        nothing or pause pre present repeat run suspend sustain then tick times trap weak when`),
      number: NUMBER,
    },
  },
  {
    name: "Lustre",
    extensions: ["lus"],
    patterns: {
      key: /--%\w+|\b(?:node|function|returns|var|let|tel|const|type|include)\b/,
      comment: /--.*|\(\*[^]*?(?:\*\)|(?![^]))|\/\*[^]*?(?:\*\/|(?![^]))/,
      string: STRING,
      keyword: matchWords(`and assert bool check current div else enum false fby if int mod not or pre real
        struct subrange then true when xor`),
      number: NUMBER,
    },
  },
  {
    name: "SMV",
    extensions: ["smv"],
    patterns: {
      comment: /\/--[^]*?(?:--\/|(?![^]))|--.*/,
      key: matchWords(`MODULE VAR IVAR FROZENVAR DEFINE ASSIGN INIT INVAR TRANS FAIRNESS JUSTICE SPEC CTLSPEC
        LTLSPEC INVARSPEC NAME`),
      keyword: matchWords("init next case esac boolean array of mod in process TRUE FALSE AG AF AX EG EF EX A E G F X U"),
      number: NUMBER,
    },
  },
];

export function getExtension(filename) {
  return filename.split(".").at(-1).toLowerCase();
}

export function findLanguage(filename) {
  return LANGUAGES.find(({ extensions }) => extensions.includes(getExtension(filename)));
}
