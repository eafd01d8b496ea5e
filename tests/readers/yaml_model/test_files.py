"""File encodings and formatting, the JSON schema, and externally supplied parameters."""

import json
from fractions import Fraction

import jsonschema
import numpy
import pytest

from cpsverify.lowering.network import instantiate_template, parse_linear_expression
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.model.errors import InputError
from cpsverify.model.network import TIME
from cpsverify.readers import yaml_model
from cpsverify.readers.parameters import compute_model_hash, parse_settings, read_params
from cpsverify.readers.yaml_model import automata, controllers, parameters, parse_model, read_model
from cpsverify.readers.yaml_nodes import read_yaml, to_python
from tests.paths import MODELS

TANK = (MODELS / "tank.yaml").read_text()
TRAINS = read_model(MODELS / "trains.yaml")
FILE_VARIANTS = {
    "crlf": TANK.replace("\n", "\r\n").encode(),
    "bom": TANK.encode("utf-8-sig"),
    "utf-16": TANK.encode("utf-16"),
    "latin-1 comment": ("# Füllstand\n" + TANK).encode("latin-1"),
    "no final newline": TANK.rstrip().encode(),
    "trailing blanks": TANK.replace("\n", " \t\n").encode(),
    "tab after a colon": TANK.replace("name: ", "name:\t").encode(),
    "document markers": f"%YAML 1.2\n---\n{TANK}...\n".encode(),
    "no-break spaces": TANK.replace(" ", "\u00a0").encode(),
    "quoted numbers": TANK.replace("default: 10", 'default: "10"').encode(),
    "merge key": TANK.replace("on:        {", "on: &up {")
    .replace("{flow: level' == fill,   invariant: w", "{<<: *up, invariant: w")
    .encode(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_encoding_and_formatting_do_not_change_the_network(variant, tmp_path):
    (tmp_path / "tank.yaml").write_bytes(FILE_VARIANTS[variant])
    assert instantiate_template(read_model(tmp_path / "tank.yaml")) == instantiate_template(parse_model(TANK))


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_model(tmp_path / "tank.yaml")


@pytest.fixture(scope="module")
def schema():
    from click.testing import CliRunner

    from cpsverify.cli.commands.schema import command

    return json.loads(CliRunner().invoke(command).output)


def test_schema_keys_equal_reader_keys(schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    reader_keys = {
        "parameter": parameters.PARAMETER_KEYS,
        "automaton": automata.AUTOMATON_KEYS,
        "mode": automata.MODE_KEYS,
        "jump": automata.JUMP_KEYS,
        "controller": controllers.CONTROLLER_KEYS,
        "sensor": controllers.SENSOR_KEYS,
        "property": yaml_model.PROPERTY_KEYS,
    }
    assert set(schema["properties"]) == set(yaml_model.MODEL_KEYS)
    assert {name: set(schema["$defs"][name]["properties"]) for name in reader_keys} == {
        name: set(keys) for name, keys in reader_keys.items()
    }


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_schema_accepts_each_example_but_not_a_misspelt_key(schema, path):
    validator = jsonschema.Draft202012Validator(schema)
    text = json.dumps(to_python(read_yaml(path)), default=float)
    validator.validate(json.loads(text))
    assert not validator.is_valid(json.loads(text.replace('"to"', '"too"').replace('"flow"', '"flwo"')))


def test_settings_are_exact_and_typed():
    settings = parse_settings(["wind = 0.1", "pos=[3, 2, 1e3]", "speed=1/3", "ma[2]=7"])
    values = bind_parameters(TRAINS, settings)
    assert (values["wind"], values["pos"]) == (Fraction(1, 10), (3, 2, 1000))
    assert (values["speed"], values["ma"]) == ((Fraction(1, 3),) * 3, (2600, 7, 1150))


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("wnid=1", "did you mean 'wind'"),
        ("wind", "NAME=VALUE"),
        ("wind=1,5", "not a comma"),
        ("wind=nan", "not a finite number"),
        ("wind=true", "not a number"),
        ("wind=31", "out of its range"),
        ("wind=1e999999999", "limit"),
        ("n=2.5", "give an integer"),
        ("n=4", "has 3 values but its size is 4"),
        ("pos[4]=1", "out of range"),
        ("push=1", "derived"),
    ],
)
def test_invalid_setting_reports_its_cause(setting, expected_message):
    with pytest.raises(InputError, match=expected_message):
        bind_parameters(TRAINS, parse_settings([setting]))


def test_float_is_read_as_its_shortest_decimal():
    values = bind_parameters(TRAINS, {"wind": 0.1, "pos": numpy.array([0.3, 0.2, 0.1], dtype=numpy.float32)})
    assert (values["wind"], values["pos"][0]) == (Fraction(1, 10), Fraction(3, 10))


def test_a_params_file_is_exact(tmp_path):
    (tmp_path / "p.json").write_text('{"wind": 2.000000000000000001}', encoding="utf-8-sig")
    assert read_params(tmp_path / "p.json") == {"wind": 2 + Fraction(1, 10**18)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"wind": 1,\n "wind": 2}', "json:2: 'wind' is given twice"),
        ('{"wind": 1,\n}', "not valid JSON"),
        ('{"wind": NaN}', "not a finite number"),
        ("[" * 100_000, "nested too deeply"),
        ("[1]", "values by name"),
    ],
    ids=range(5),
)
def test_invalid_params_file_reports_its_cause(text, expected_message, tmp_path):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        bind_parameters(TRAINS, read_params(tmp_path / "p.json"))


def test_hash_depends_on_values_and_not_notation():
    assert compute_model_hash("d", {"a": 0.5, "b": [1]}) == compute_model_hash(
        "d", parse_settings(["b=[1.0]", "a=1/2"])
    )
    other_hashes = [
        compute_model_hash("e"),
        compute_model_hash("d", {"a": 1}),
        compute_model_hash("d", None, Fraction(1)),
        compute_model_hash("d", properties=["p"]),
    ]
    assert len({compute_model_hash("d"), *other_hashes}) == 5


def test_range_expression_is_parsed_to_coefficients():
    coefficients, constant = parse_linear_expression(TRAINS, {}, "(train[1].x - train[n].x) / 2 - time + length")
    assert (coefficients, constant) == ({"train[1].x": 0.5, "train[3].x": -0.5, TIME: -1}, 120)


def test_properties_are_selected_by_name_or_by_instance():
    network = instantiate_template(TRAINS, properties=["no_rear_end", "within_authority[1]"])
    assert [safety_property.name for safety_property in network.properties] == [
        "within_authority[1]",
        "no_rear_end[2]",
        "no_rear_end[3]",
    ]
