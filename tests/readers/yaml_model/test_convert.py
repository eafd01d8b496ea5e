"""Conversion between YAML and SpaceEx preserves verdicts in both directions."""

import json

import pytest

import cpsverify
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.errors import InputError
from cpsverify.readers.spaceex import read_spaceex
from cpsverify.readers.yaml_model import parse_model
from cpsverify.writers.spaceex import write_spaceex
from cpsverify.writers.yaml_model import write_yaml
from tests.paths import CORPUS, MODELS, read_corpus_rows
from tests.readers.yaml_model.test_semantics import MODELS as SEMANTICS_MODELS

EXPECTED_ERRORS = {"an_irrational_rate": "irrational rate", "a_receive_needs_its_target_invariant": "`receive` of r"}


def convert_to_spaceex(network, output_directory):
    for suffix, text in zip((".xml", ".cfg"), write_spaceex(network), strict=True):
        (output_directory / "m").with_suffix(suffix).write_text(text)
    return cpsverify.load(output_directory / "m.xml")


@pytest.mark.parametrize(
    "name", [name for name, model in SEMANTICS_MODELS.items() if model.properties and name not in EXPECTED_ERRORS]
)
def test_round_trip_preserves_verdicts(name, tmp_path):
    for property_name in SEMANTICS_MODELS[name].properties:
        spaceex_model = convert_to_spaceex(
            instantiate_template(SEMANTICS_MODELS[name], properties=[property_name]), tmp_path
        )
        yaml_model = parse_model(write_yaml(spaceex_model.build_network()))
        verdicts = [cpsverify.bmc(model)["forbidden"].verdict for model in (spaceex_model, yaml_model)]
        assert [verdict == "unsafe" for verdict in verdicts] == [property_name.startswith("unsafe")] * 2, property_name


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_constructs_unsupported_by_spaceex_are_rejected(name):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[name]):
        write_spaceex(instantiate_template(SEMANTICS_MODELS[name]))


def test_variable_controlled_by_two_participants_is_rejected():
    text = """
    variables: [v]
    automata:
      a: {modes: {m: }, jumps: [{from: m, to: m, event: e, set: {v: 1}}]}
      b: {modes: {m: }, jumps: [{from: m, to: m, event: e}, {from: m, to: m, set: {v: 2}}]}
    """
    with pytest.raises(InputError, match="'v', which b sets too"):
        write_spaceex(instantiate_template(parse_model(text)))


def test_assignment_unsupported_by_yaml_is_rejected(tmp_path):
    convert_to_spaceex(instantiate_template(cpsverify.load(MODELS / "tank.yaml")), tmp_path)
    xml = tmp_path / "m.xml"
    xml.write_text(xml.read_text().replace("tank_wait := 0", "tank_wait' &gt; 0"))
    with pytest.raises(InputError, match="neither one value nor a closed interval"):
        write_yaml(read_spaceex(xml).build_network())


@pytest.mark.corpus
@pytest.mark.parametrize(
    "row",
    [row for row in read_corpus_rows("spaceex/expected.csv") if row.get("min_jumps", "2") in ("1", "2", "3", "4")],
    ids=lambda row: row.get("name"),
)
def test_conversion_preserves_corpus_violations(row):
    network = read_spaceex(CORPUS / "spaceex" / row["xml"], CORPUS / "spaceex" / row["cfg"]).build_network()
    assert cpsverify.bmc(parse_model(write_yaml(network)), jumps=4)["forbidden"].verdict == "unsafe"


def test_convert_does_not_overwrite_without_force(cli, tmp_path):
    (tmp_path / "tank.yaml").write_text(original := (MODELS / "tank.yaml").read_text())
    assert cli("convert", "tank.yaml", "--set", "delay=3", cwd=tmp_path).returncode == 0
    process = cli("convert", "tank.xml", cwd=tmp_path)
    assert (process.returncode, (tmp_path / "tank.yaml").read_text()) == (2, original)
    assert "--force" in process.stderr
    assert cli("convert", "tank.xml", "-o", "again.yaml", cwd=tmp_path).returncode == 0
    assert json.loads(cli("bmc", "again.yaml", "--json", cwd=tmp_path).stdout)["verdict"] == "unsafe"
