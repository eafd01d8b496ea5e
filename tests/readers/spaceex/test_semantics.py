import random
from itertools import product

import pytest

import cpsverify
from cpsverify.model.linear import InMode, is_satisfied, iter_atoms, make_and, make_or
from cpsverify.readers.spaceex import read_spaceex
from cpsverify.readers.spaceex.mode_products import merge_mode_tuples
from tests.paths import CORPUS
from tests.readers.spaceex.samples import HEATER, HEATER_CFG, load_network, make_two_automata_xml, write_model

UNCONTROLLED = 'controlled="false"'
ZERO_FLOW = "<flow>x' == 0 &amp; y' == 0</flow>"


def prove_model(directory, xml=HEATER, cfg=HEATER_CFG, **options):
    return cpsverify.prove(write_model(directory, xml, cfg), **options).verdict


def make_single_transition(transition_body):
    locations = f'<location id="1" name="p">{ZERO_FLOW}</location><location id="2" name="q">{ZERO_FLOW}</location>'
    return f'{locations}<transition source="1" target="2">{transition_body}</transition>'


def prove_two_automata(directory, first, second, forbidden):
    cfg = f'system = root\ninitially = "loc(a)==p & loc(b)==p & x==1 & y==2"\nforbidden = "{forbidden}"\n'
    return prove_model(directory, make_two_automata_xml(first, second), cfg)


@pytest.mark.parametrize(
    ("forbidden", "expected"),
    [
        ("x > 22", "safe"),
        ("x >= 22", "unsafe"),
        ("x > 21.9999999999999999999", "unsafe"),
        ("loc()!=on && 2*(x - 1)/2 < 17", "safe"),
        ("x > 30 || (loc(h)==off & (x < 0 | 17 < x <= 018))", "unsafe"),
        ('x > 30"\nforbidden = "room.x == 18', "unsafe"),
    ],
)
def test_forbidden_states(tmp_path, forbidden, expected):
    assert prove_model(tmp_path, cfg=HEATER_CFG.replace("x > 22", forbidden)) == expected


def test_constant_may_be_overridden_or_range_constrained(tmp_path):
    assert prove_model(tmp_path, params={"top": "22.5"}) == "unsafe"
    assert prove_model(tmp_path, cfg=HEATER_CFG.replace("top == 22", "21 <= top <= 22")) == "safe"
    assert prove_model(tmp_path, cfg=HEATER_CFG.replace("top == 22", "21 <= top <= 23")) == "unsafe"


def test_a_fixed_constant_may_be_a_rate(tmp_path):
    flow = load_network(tmp_path, HEATER.replace("x' == 2", "x' == top / 11")).automata[0].modes[0].flow
    assert list(map(str, flow)) == ["x' == 2"]


def test_an_unmentioned_rate_is_free_and_a_false_flow_is_urgent(tmp_path):
    cfg = HEATER_CFG.replace("x > 22", "x < 0")
    assert prove_model(tmp_path, cfg=cfg) == "safe"
    assert prove_model(tmp_path, HEATER.replace("x' == 2", ""), cfg) == "unsafe"
    urgent = HEATER.replace("x' == 2", "false")
    assert prove_model(tmp_path, urgent, HEATER_CFG.replace("x > 22", "x > 20")) == "safe"
    assert prove_model(tmp_path, urgent, HEATER_CFG.replace("x > 22", "x == 20")) == "unsafe"


def test_assignments_read_pre_state_and_uncontrolled_variables_are_not_preserved(tmp_path):
    first = ("", UNCONTROLLED, make_single_transition("<label>go</label><assignment>x := y</assignment>"))
    second = (UNCONTROLLED, "", make_single_transition("<label>go</label><assignment>y' == x</assignment>"))
    assert prove_two_automata(tmp_path, first, second, "x == 2 & y == 1") == "unsafe"
    assert prove_two_automata(tmp_path, first, second, "x == y") == "safe"


def test_controlling_participant_preserves_its_variable(tmp_path):
    first = ("", "", make_single_transition("<label>go</label><assignment>x := 5</assignment>"))
    second = ("", "", make_single_transition("<label>go</label>"))
    assert prove_two_automata(tmp_path, first, second, "loc(a)==q") == "safe"


def test_a_declared_label_synchronises_even_with_no_edge(tmp_path):
    first = ("", "", make_single_transition("<label>go</label>"))
    assert prove_two_automata(tmp_path, first, ("", "", make_single_transition("")), "loc(a)==q") == "safe"
    assert prove_two_automata(tmp_path, first, ("", "", make_single_transition("")), "loc(b)==q") == "unsafe"


def test_nested_networks_are_flattened(tmp_path):
    house = """<component id="house"><param name="t" type="real"/>
      <bind component="room" as="kitchen"><map key="x">t</map><map key="top">21.5</map></bind></component>"""
    cfg = 'system = house\ninitially = "loc(kitchen.h)==on & t == 20"\nforbidden = "t > 21.5"\n'
    assert prove_model(tmp_path, HEATER.replace("</sspaceex>", house + "</sspaceex>"), cfg) == "safe"


def test_an_empty_initial_set_is_blocked(tmp_path):
    assert prove_model(tmp_path, cfg=HEATER_CFG.replace("x == 20", "x == 23")) == "blocked"


@pytest.mark.parametrize("seed", range(20))
def test_merged_mode_tuples_are_equivalent(seed):
    rng, mode_counts = random.Random(seed), [3, 2, 4]
    locations = list(product(*map(range, mode_counts)))
    expected = rng.sample(locations, rng.randint(1, len(locations)))
    formula = make_or(
        make_and(InMode(automaton_index, frozenset([mode])) for automaton_index, mode in enumerate(location))
        for location in expected
    )
    merged = merge_mode_tuples(formula, mode_counts)
    assert {location for location in locations if is_satisfied(merged, location, {})} == set(expected)


@pytest.mark.corpus
def test_forbidden_tuples_are_compressed_to_pairs():
    network = read_spaceex(CORPUS / "spaceex/fischer/FISCS05-UBD05.xml").build_network()
    assert len(list(iter_atoms(network.properties[0].bad))) == 2 * 10
