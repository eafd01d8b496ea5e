"""Each invalid model gets an error with its line, a caret at the offending text, and a hint."""

import pytest

from cpsverify.lowering.network import instantiate_template
from cpsverify.model.errors import InputError
from cpsverify.readers.yaml_model import parse_model

MODEL = """\
name: oven
parameters:
  n: {default: 2, type: int}
  limit: {default: 10, range: [0, 20]}
  gain: {size: n, default: [1, 2]}
  door: {default: open, choices: [open, shut]}
derived:
  twice[i]: 2 * gain[i]
variables: [turn]
automata:
  oven:
    each: i in 1..n
    variables: [heat]
    clocks: [t]
    start: door
    modes:
      open: {flow: heat' == 0}
      shut:
        flow: heat' == gain[i]
        invariant: heat <= limit
    jumps:
      - {from: open, to: shut, when: t >= 1, set: {t: 0}}
      - {from: shut, to: open, event: vent}
properties:
  cool:
    each: i in 1..n
    always: oven[i].heat <= 12
"""

# Each case is (old text, replacement, expected text at the caret, expected part of the message).
ERROR_CASES = [
    ("t >= 1", "t = 1", "= 1", "write `==`"),
    ("t >= 1", "t =< 1", "=<", "write `<=`"),
    ("t >= 1", "t <> 1", ">", "write `!=`"),
    ("t >= 1", "t => 1", "t =>", "a condition is needed"),
    ("t >= 1", "t >= 1 && heat > 0", "&&", "write `and`"),
    ("t >= 1", "t >= 1 || heat > 0", "||", "write `or`"),
    ("t >= 1", "t >= 1 and !(heat > 0)", "!(", "write `not`"),
    ("t >= 1", "t >= 2**3", "*3", "write `^`"),
    ("t >= 1", "t >= 2limit", "limit", "write `*`"),
    ("t >= 1", "t ≥ 1", "≥", "write `>=`"),
    ("t >= 1", "t >=", ",", "ends too early"),
    ("t >= 1", "t >= gain[i]", "[i]", "double quotes"),
    ("t >= 1", "t >= max(1, 2)", "2)", "double quotes"),
    ("t >= 1", "t >= 1,5", "5", "decimal comma"),
    ("t >= 1", "t >= 1, heat > 0", "heat", "with `and`"),
    ("t >= 1", "t >= limt", "limt", "did you mean 'limit'"),
    ("t >= 1", "t >= sqr(2)", "sqr", "did you mean 'sqrt'"),
    ("t >= 1", "t >= gain", "gain", "give an index"),
    ("t >= 1", "t' >= 1", "t'", "`flow` only"),
    ("t >= 1", "door == opne", "opne", "did you mean 'open'"),
    ("t >= 1", "t >= 1 / (n - 2)", "/", "divides by zero"),
    ("t >= 1", "t >= exp(100000)", "exp", "not finite"),
    ("t >= 1", "t >= log(0)", "log", "not positive"),
    ("t >= 1", "t >= sqrt(-1)", "sqrt", "negative"),
    ("t >= 1", "t >= 1e999999999", "1e9", "limit"),
    ("t >= 1", "t >= 9^9^9^9", "^9^9,", "limit"),
    ("{t: 0}", "{t:0}", "t:0", "space after the colon"),
    ("{t: 0}", "{t = 0}", "t = 0", "NAME: VALUE"),
    ("{t: 0}", "{limit: 0}", "limit", "cannot be set"),
    ("{t: 0}", "{t: [0, 1, 2]}", "[0", "two ends"),
    ("to: shut", "to: shtu", "shtu", "did you mean 'shut'"),
    ("when:", "wen:", "wen", "did you mean 'when'"),
    ("event: vent", "event: vent, set: {turn: i}", "{from", "both set 'turn'"),
    ("event: vent", "event: vent, send: hot", "hot", "two jumps"),
    ("heat <= limit", "heat <= 1 or heat >= 2", "or", "must be a conjunction"),
    ("heat <= limit", "heat != 1", "!=", "must be a conjunction"),
    ("heat <= limit", "not 1 <= heat <= 2", "<= heat", "must be a conjunction"),
    ("heat <= limit", "heat <= 1,5", ",5", "decimal comma"),
    ("heat <= limit", "oven[1].open", "open", "cannot test a mode"),
    ("heat <= limit", "heat <= gain[i + 1]", "gain", "gain[3] is out of range"),
    ("heat <= limit", ">-\n          heat <= 1 and\n          t <= limt", "limt", "did you mean 'limit'"),
    ("heat' == gain[i]", "abs(heat') <= 1", "abs", "linear in the rates"),
    ("heat' == gain[i]", "heat' * heat' == 1", "*", "linear in the rates"),
    ("heat' == gain[i]", "1 / heat' == 1", "/", "linear in the rates"),
    ("heat' == gain[i]", "heat' == 1 and t' == 2", "t' == 2", "always has rate 1"),
    ("heat' == gain[i]", "heat' == 1 and turn' == 2", "turn", "own automaton's variables"),
    ("heat' == gain[i]", "heat\u2019 == 1", "\u2019", "plain apostrophe"),
    ("{flow: heat' == 0}", "{}", "open", "has a rate in other modes"),
    ("    clocks", "\tclocks", "\t", "tab"),
    ("    clocks: [t]", "    clocks: [t]\n    clocks: [u]", "clocks: [u]", "duplicate key"),
    ("clocks: [t]", "clocks: [t, heat]", "heat", "declared twice"),
    ("clocks: [t]", "clocks: [t, time]", "time", "reserved"),
    ("clocks: [t]", "clocks: t, u", "t, u", "[x, y]"),
    ("oven[i].heat <= 12", "oven[i + 1].heat <= 12", "oven", "oven[3] is out of range"),
    ("oven[i].heat <= 12", "oven.heat <= 12", "oven", "write oven[i]"),
    ("oven[i].heat <= 12", "heat[i] <= 12", "heat", "write oven[i].heat"),
    ("oven[i].heat <= 12", "heat <= 12", "heat", "write oven[i].heat"),
    ("oven[i].heat <= 12", "oven[i].haet <= 12", "haet", "did you mean 'heat'"),
    ("oven[i].heat <= 12", "all(k in 1..n: oven[k].heat <= 12)", ": oven", "double quotes"),
    ("oven[i].heat <= 12", "!broken", "!", "`not`"),
    ("oven[i].heat <= 12", "-" * 100 + "1 <= 2", "-", "nested deeper"),
    ("  cool:", "  keeps_running:", "keeps", "rename"),
    ("default: 10,", "default: 30,", "30", "out of its range"),
    ("default: 10,", "default: .nan,", ".nan", "not a finite number"),
    ("default: 10,", "default: true, type: real,", "true", "not a finite number"),
    ("default: 10,", "default: 2 * 5,", "2 * 5", "under `derived`"),
    ("default: 2,", "default: 2.5,", "2.5", "give an integer"),
    ("default: [1, 2]", "default: [1, 2, 3]", "gain", "has 3 values but its size is 2"),
    ("[0, 20]", "[20, 0]", "[20", "lower end first"),
    ("[open, shut]", "[open, ajar]", "door\n", "not a mode of oven"),
    ("2 * gain[i]", "later * gain[i]\n  later: 1", "later *", "move it up"),
    ("2 * gain[i]", "2", "twice", "reads no array"),
    ("i in 1..n\n    var", "i in 1...n\n    var", ".n", "i in 1..n"),
    ("i in 1..n\n    var", "i in 1..10^9\n    var", "i in", "repeats too often"),
    ("oven[i].heat <= 12", '"all(j in 1..9999: all(k in 1..9999: true))"', "k in", "repeats too often"),
    ("name: oven", "name: oven\nformat: 2\nnovelty: 1", "2", "upgrade"),
    ("name: oven", "name: oven\nhorizon: -1", "-1", "0 or more"),
    ("name: oven", "name: oven\nhorizon: .inf", ".inf", "leave it out"),
    ("name: oven", "name: oven\ncycle: 0", "0", "not positive"),
    ("name: oven", "name: oven\n---\nname: other", "name: other", "second YAML document"),
    ("name: oven", "name: " + "[" * 5000, "[", "nested deeper"),
    ("name: oven", 'name: "oven', '"oven', "close its quotes"),
    ("name: oven", "name: ov\x07en", "\x07", "control character"),
]


def test_unmodified_model_is_valid():
    assert [safety_property.name for safety_property in instantiate_template(parse_model(MODEL)).properties] == [
        "cool[1]",
        "cool[2]",
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected_caret_text", "expected_message"), ERROR_CASES, ids=[case[1][:30] for case in ERROR_CASES]
)
def test_error_reports_message_and_location(old, new, expected_caret_text, expected_message):
    with pytest.raises(InputError) as exception_info:
        instantiate_template(parse_model(MODEL.replace(old, new, 1), "oven.yaml"))
    location = exception_info.value.place
    assert expected_message in exception_info.value.message
    assert str(exception_info.value).startswith(f"oven.yaml:{location.line}: ")
    assert f"{location.text}\n"[location.column - 1 :].startswith(expected_caret_text)


def test_alias_expansion_is_limited():
    levels = [f"k{level + 1}: &k{level + 1} [{', '.join([f'*k{level}'] * 9)}]" for level in range(12)]
    with pytest.raises(InputError, match="aliases repeat more than the limit"):
        parse_model("\n".join(["k0: &k0 x", *levels]))


def test_recursive_alias_is_rejected():
    with pytest.raises(InputError, match="no complete anchor"):
        parse_model("automata: &loop {a: *loop}")


@pytest.mark.parametrize("text", ["", "# only a comment\n", "---\n"])
def test_empty_file_is_reported(text):
    with pytest.raises(InputError, match="1: the file is empty"):
        parse_model(text)


def test_repeated_jumps_count_towards_the_size_of_a_model():
    text = "automata: {p: {each: i in 1..2000, modes: {m: }, jumps: [{each: j in 1..2000, from: m, to: m}]}}"
    with pytest.raises(InputError, match="modes and jumps"):
        instantiate_template(parse_model(text))
