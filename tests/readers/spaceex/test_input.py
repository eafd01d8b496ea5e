import random
from dataclasses import replace

import pytest

from cpsverify.model.errors import InputError
from cpsverify.readers.spaceex import read_spaceex
from tests.paths import CORPUS
from tests.readers.spaceex.samples import HEATER, HEATER_CFG, load_network, write_model

ENTITY_EXPANSION_DOCTYPE = '<!DOCTYPE sspaceex [<!ENTITY a "aaaaaaaa"><!ENTITY b "&a;&a;&a;&a;">]>\n<sspaceex '


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("x' == 2", "x' * x' == 2", 9, "this is not linear in the primed variables"),
        ("x &gt;= 21", "sinh(x) &gt;= 21", 17, "unknown function 'sinh'"),
        ("x &gt;= 21", "x &gt;= 21,5", 17, "write a decimal with a point"),
        ("x &gt;= 21", "xx &gt;= 21", 17, "did you mean 'x'"),
        ("x &gt;= 21", "x &gt;= 1e99999", 17, "an exponent up to 1000"),
        ("x &gt;= 21", "x &gt;= 9^9^9", 17, "too many digits"),
        ("x &gt;= 21", "(" * 5000 + "x" + ")" * 5000 + " &gt;= 1", 17, "nested more than 100 deep"),
        ("x &gt;= 21", "x &gt;= 1/0", 17, "division by zero"),
        ("x &gt;= 18", "x &gt;= 18 | x &lt; 0", 12, "an invariant must be a conjunction"),
        ("x &lt;= top", "x <= top", 8, "write < as &lt;"),
        ('target="2"', 'target="2" asap="true"', 15, "urgent transitions (asap) are not supported"),
        ('target="2"', 'target="7"', 15, "location id 7, which does not exist"),
        ("<label>flip", "<label>flop", 16, "did you mean 'flip'"),
        ('<map key="top">top</map>', "", 27, "'top' of 'h' is not mapped"),
        ('component="heater"', 'component="room"', 27, "no component may bind itself"),
        ("<sspaceex ", ENTITY_EXPANSION_DOCTYPE, 2, "a DOCTYPE, with its entities, is not supported"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_xml_error_reports_message_and_line(tmp_path, old, new, line, message):
    with pytest.raises(InputError) as exception_info:
        load_network(tmp_path, HEATER.replace(old, new))
    assert message in exception_info.value.message
    assert exception_info.value.place[:2] == (str(tmp_path / "model.xml"), line)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("forbidden", "forbiden", 3, "did you mean 'forbidden'"),
        ("==on", "==onn", 2, "did you mean 'on'"),
        ("loc(h)", "loc(heater)", 2, "there is no automaton 'heater'"),
        ('"x > 22"', '"x > 22', 3, "check the = and the quotes"),
        ("x > 22", "(x > 22 | x < 0", 3, "never closed"),
        ("x > 22", "x > 22 and x < 30", 3, "write & instead"),
        ("system = room", "", 1, "there is no `system`"),
    ],
)
def test_config_error_reports_message_and_line(tmp_path, old, new, line, message):
    with pytest.raises(InputError) as exception_info:
        load_network(tmp_path, cfg=HEATER_CFG.replace(old, new))
    assert message in exception_info.value.message
    assert exception_info.value.place[:2] == (str(tmp_path / "model.cfg"), line)


def test_config_path_may_be_given_but_the_file_is_required(tmp_path):
    model_path = write_model(tmp_path)
    config_path = (tmp_path / "model.cfg").rename(tmp_path / "other.cfg")
    assert read_spaceex(model_path, config_path).build_network().variables == ("x", "top")
    with pytest.raises(InputError, match="name one with --config"):
        read_spaceex(model_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_windows_encodings_and_line_endings_are_accepted(tmp_path, encoding):
    expected = load_network(tmp_path)
    texts = HEATER.replace("<component", "<!-- 20 °C --><component"), "# chauffé\n" + HEATER_CFG
    if encoding == "utf-16":
        (tmp_path / "model.xml").write_text(texts[0], encoding)
        with pytest.raises(InputError, match="correct the declaration"):
            read_spaceex(tmp_path / "model.xml")
        texts = texts[0].replace("iso-8859-1", encoding), texts[1]
    for suffix, text in zip(("xml", "cfg"), texts, strict=True):
        (tmp_path / f"saved.{suffix}").write_text(text, encoding, newline="\r\n")
    assert replace(read_spaceex(tmp_path / "saved.xml").build_network(), name="model") == expected


def test_digest_depends_on_xml_and_config(tmp_path):
    variants = [
        (HEATER, HEATER_CFG),
        (HEATER.replace("21", "20"), HEATER_CFG),
        (HEATER, HEATER_CFG.replace("22", "23")),
    ]
    assert len({read_spaceex(write_model(tmp_path, *texts)).digest for texts in variants}) == 3


def test_mutated_files_are_accepted_or_rejected_with_a_line(tmp_path):
    rng, outcomes = random.Random(1), set()
    fragments = [*"()&|'\"=<>-*/^.,#\n 01x", "&amp;", "loc(", ":=", "true", "false", "top", "e9", "é", ""]
    for _ in range(600):
        texts = [HEATER, HEATER_CFG]
        file_index = rng.randrange(2)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(texts[file_index]))
            texts[file_index] = (
                texts[file_index][:offset] + rng.choice(fragments) + texts[file_index][offset + rng.randrange(3) :]
            )
        try:
            load_network(tmp_path, *texts)
            outcomes.add("read")
        except InputError as error:
            outcomes.add("refused" if error.place.line else "refused with no line")
    assert outcomes == {"read", "refused"}


@pytest.mark.corpus
def test_defective_corpus_models_are_diagnosed():
    corpus_directory = CORPUS / "spaceex" / "defective"
    with pytest.raises(InputError, match="there is no `initially`"):
        read_spaceex(corpus_directory / "acc_lnr_3_u.xml")
    with pytest.raises(InputError, match=r"fisher_ring_2.xml:\d+: the key 'test_not_1' is used twice"):
        read_spaceex(corpus_directory / "fisher_ring_2.xml")
    assert "such a rate is free, not zero" in read_spaceex(corpus_directory / "railwayBDS.xml").build_network().notes[0]
