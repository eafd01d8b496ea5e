from codecs import BOM_UTF8

import pytest

import cpsverify
from cpsverify.web.documents import SaveConflictError, save_text
from tests.paths import MODELS
from tests.web.clients import TANK

SPACEEX = """<?xml version="1.0" encoding="iso-8859-1"?>
<sspaceex><component id="main"><param name="x" type="real" dynamics="any"/>
<location id="1" name="füllen"><flow>x' == 1</flow></location></component></sspaceex>"""
SPACEEX_FILES = {"a.cfg": 'system = main\ninitially = "x == 0"\nforbidden = "x >= 1"'}


@pytest.mark.parametrize("text", [TANK, "\ufeff" + TANK.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_text_has_the_hash_of_its_file(text):
    assert cpsverify.load_text(text, "tank.yaml").digest == cpsverify.load(MODELS / "tank.yaml").digest


def test_text_cannot_include_a_file_on_disk():
    text = f'include "{MODELS / "counter.lus"}"'
    with pytest.raises(cpsverify.InputError, match="there is no file"):
        cpsverify.load_text(text, "main.lus")
    files = {"lib/counter.lus": (MODELS / "counter.lus").read_text("utf-8")}
    assert cpsverify.load_text('include "lib/counter.lus"', "main.lus", files=files).specifications


@pytest.mark.parametrize("config", [None, "tank.cfg"])
def test_text_cannot_read_a_spaceex_config_on_disk(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tank.cfg").write_text(SPACEEX_FILES["a.cfg"])
    with pytest.raises(cpsverify.InputError, match=r"tank\.cfg"):
        cpsverify.load_text(SPACEEX, "tank.xml", config=config)


def test_spaceex_text_is_not_decoded_twice():
    result = cpsverify.bmc(cpsverify.load_text(SPACEEX, "a.xml", files=SPACEEX_FILES))
    assert list(result.properties[0].trace[0].modes.values()) == ["füllen"]
    with pytest.raises(cpsverify.InputError, match="not valid UTF-8"):
        cpsverify.load_text(SPACEEX.replace("ü", "\ufffd"), "a.xml", files=SPACEEX_FILES)


def test_save_keeps_line_endings_mark_permissions_and_link(tmp_path):
    path, link = tmp_path / "a.yaml", tmp_path / "link.yaml"
    path.write_bytes(BOM_UTF8 + b"a\r\nb\r\n")
    path.chmod(0o640)
    link.symlink_to(path)
    save_text(link, "a\nc\n", "a\nb\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (BOM_UTF8 + b"a\r\nc\r\n", 0o640)
    assert link.is_symlink()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(("content", "message"), [(b"theirs", "changed on disk"), (b"# \xe9", "not UTF-8")])
def test_save_never_destroys_unseen_content(tmp_path, content, message):
    (path := tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(SaveConflictError, match=message):
        save_text(path, "mine", "# \ufffd")
    assert path.read_bytes() == content
