"""Files that a reader could silently take for something else."""

from pathlib import Path

import pytest

import cpsverify
from cpsverify.analysis.lint.templates import lint_template
from cpsverify.model.errors import InputError
from cpsverify.readers.simulation_inputs import read_inputs
from cpsverify.readers.source import Source
from cpsverify.readers.yaml_model import parse_model
from cpsverify.readers.yaml_nodes import parse_yaml, to_python
from tests.paths import MODELS

CASES = Path(__file__).parent / "cases"
LATIN1_XML = (CASES / "latin1_labels.xml").read_bytes()
LATIN1_CONFIG = CASES / "latin1_labels.cfg"


def test_the_xml_encoding_declaration_keeps_labels_distinct():
    assert cpsverify.prove(cpsverify.load(CASES / "latin1_labels.xml")).verdict == "unsafe"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        (b"utf-8", "not valid in the declared encoding"),
        (b"shift_jis", "not supported"),
        (b"x", "not supported"),
    ],
)
def test_a_wrong_xml_encoding_is_named(tmp_path, encoding, message):
    (path := tmp_path / "model.xml").write_bytes(LATIN1_XML.replace(b"iso-8859-1", encoding))
    with pytest.raises(InputError, match=message):
        cpsverify.load(path, config=LATIN1_CONFIG)


def test_an_invalid_byte_in_a_config_value_is_refused(tmp_path):
    (path := tmp_path / "model.cfg").write_bytes(LATIN1_CONFIG.read_bytes().replace(b"open", b"\xf6pen"))
    with pytest.raises(InputError, match=r"cfg:3: .*UTF-8"):
        cpsverify.load(CASES / "latin1_labels.xml", config=path)


@pytest.mark.parametrize("name", ["tank.yaml", "counter.lus", "mutex.smv", "abro.strl"])
def test_utf16_without_byte_order_mark_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text((MODELS / name).read_text(), encoding="utf-16-le")
    with pytest.raises(InputError, match=r"UTF-16.*save it as UTF-8"):
        cpsverify.load(tmp_path / name)


def test_an_invalid_byte_is_refused_in_a_yaml_name_but_not_in_free_text(tmp_path):
    path, text = tmp_path / "model.yaml", "name: Tür\nautomata:\n  a: {start: %s, modes: {%s: {}}}\n"
    text += "properties: {p: {always: time >= 0}}\n"
    path.write_text(text % ("zählen", "zöhlen"), encoding="latin-1")
    with pytest.raises(InputError, match=r"yaml:3: .*UTF-8"):
        cpsverify.load(path)
    path.write_text(text % ("idle", "idle"), encoding="latin-1")
    assert list(cpsverify.load(path).automata) == ["a"]


def test_a_block_scalar_keeps_its_hash_lines():
    document = parse_yaml(Source("file", "description: |\n  # Title\n  text\n  # end\n\t# comment\nname: x\n"))
    assert to_python(document) == {"description": "# Title\ntext\n# end\n", "name": "x"}


BLOCK_MODEL = """horizon: 2
automata: {a: {clocks: [c], modes: {m: {}}}}
properties:
  p:
    always: %s
      # first
      time <= 3
      # second
      and %s
      # last"""


@pytest.mark.parametrize("style", ["|", ">", ">-"])
def test_comment_lines_in_a_block_expression_hide_no_conjunct(style):
    assert cpsverify.prove(parse_model(BLOCK_MODEL % (style, "time <= 1"))).verdict == "unsafe"
    with pytest.raises(InputError, match="unknown name") as caught:
        parse_model(BLOCK_MODEL % (style, "typo <= 1"))
    assert caught.value.place[1:3] == (9, 11)


def test_a_plant_cannot_set_a_controller_output():
    with pytest.raises(InputError, match="controller's output"):
        cpsverify.load(CASES / "output_write.yaml")


def test_a_subrange_output_is_zero_before_the_first_instant():
    assert cpsverify.prove(cpsverify.load(CASES / "subrange.yaml")).verdict == "unsafe"


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#NV", "#¡DIV/0!", "#####"])
def test_a_spreadsheet_error_cell_is_not_a_comment(tmp_path, cell):
    system, text = cpsverify.load(CASES / "io.lus"), (CASES / "error_cell.csv").read_text()
    (path := tmp_path / "inputs.csv").write_text(text.replace("#DIV/0!", cell))
    with pytest.raises(InputError, match=r"csv:3: 'level' .* error value"):
        read_inputs(path, system)
    path.write_text(text.replace("#DIV/0!", "#1.5").replace("#N/A", "# Note!"))
    assert len(read_inputs(path, system).lines) == 2


@pytest.mark.parametrize(("formula", "is_vacuous"), [("gap >= 30", False), ("gap <= 99", False), ("gap >= 0", True)])
def test_never_fails_considers_the_range_of_a_live_parameter(formula, is_vacuous):
    model = parse_model((CASES / "never_fails_live.yaml").read_text().replace("gap >= 30", formula))
    assert ("never_fails" in [finding.code for finding in lint_template(model)]) == is_vacuous
