import json

import pytest

from cpsverify.web.security import is_allowed_host
from tests.paths import MODELS
from tests.web.clients import SLOW_REQUEST, TANK, read_response, wait_until

TANK_REQUEST = {"filename": "tank.yaml", "text": TANK}


@pytest.mark.parametrize("command", ["prove", "bmc", "check"])
def test_response_equals_the_commands_json(server, cli, command):
    status, response = server.send_request(command, TANK_REQUEST | {"params": {"delay": 2.5}})
    expected = json.loads(cli(command, MODELS / "tank.yaml", "--set", "delay=2.5", "--json").stdout)
    assert status == 200
    assert response | {"seconds": 0} == expected | {"seconds": 0}


@pytest.mark.parametrize(("numeral", "verdict"), [("2", "safe"), ("2.000000000000000001", "unsafe")])
def test_numeral_is_exact_and_any_content_type_is_json(server, numeral, verdict):
    body = json.dumps(TANK_REQUEST | {"params": {"delay": None}}).replace("null}", numeral + "}")
    _, response = server.send_request("prove", body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert response["verdict"] == verdict


def test_bad_model_gives_message_line_and_column(server):
    status, error = server.send_request("prove", TANK_REQUEST | {"text": TANK.replace("level <= off", "levle <= off")})
    assert (status, error["line"], error["column"]) == (422, 19, TANK.splitlines()[18].index("level <= off") + 1)
    assert "did you mean 'level'" in error["message"]


@pytest.mark.parametrize(
    ("body", "expected_status", "expected_text"),
    [
        ("{", 422, "not valid JSON"),
        ('{"text": "", "text": ""}', 422, "given twice"),
        ({"text": ""}, 422, "filename"),
        (TANK_REQUEST | {"parms": {}}, 422, "parms"),
        (TANK_REQUEST | {"timeout": 1e9}, 422, "timeout"),
        (TANK_REQUEST | {"params": {"dealy": 1}}, 422, "did you mean 'delay'"),
        (" " * (20 * 2**20 + 1), 413, "limit of 20 MB"),
    ],
    ids=["syntax", "duplicate", "missing", "unknown", "timeout", "parameter", "size"],
)
def test_bad_body_is_named(server, body, expected_status, expected_text):
    status, error = server.send_request("prove", body)
    assert status == expected_status
    assert expected_text in error["message"]


def test_model_reads_only_the_files_sent_with_it(server):
    text, path = (MODELS / "tank_closed_loop.yaml").read_text("utf-8"), MODELS / "tank_controller.lus"
    request = {"filename": "loop.yaml", "text": text.replace("file: tank_controller.lus", f"file: {path}")}
    status, error = server.send_request("check", request)
    assert (status, "was not given with the model" in error["message"]) == (422, True)
    assert server.send_request("check", request | {"files": {str(path): path.read_text("utf-8")}})[0] == 200


@pytest.mark.parametrize("path", ["/", "/openapi.json", "session", "document", "live"])
def test_token_is_required(server, path):
    assert server.send_request(path)[0] == 200
    assert server.send_request(path, headers={"Authorization": ""})[0] == 401
    assert server.send_request(path, headers={"Authorization": "Bearer wrong"})[0] == 401


def test_host_and_origin_are_checked(server):
    assert server.send_request("session", headers={"Host": f"other.invalid:{server.port}"})[0] == 403
    assert server.send_request("session", headers={"Origin": "http://127.0.0.1:1"})[0] == 403
    assert server.send_request("session", headers={"Origin": f"http://127.0.0.1:{server.port}"})[0] == 200


@pytest.mark.parametrize(
    ("host_header", "listen_host", "is_allowed"),
    [
        ("localhost:9000", "127.0.0.1", True),
        ("[::1]:8750", "::1", True),
        ("192.0.2.1:8750", "127.0.0.1", False),
        ("192.0.2.1:8750", "0.0.0.0", True),
        ("localhost.other.invalid", "0.0.0.0", False),
        ("", "127.0.0.1", False),
    ],
)
def test_allowed_hosts(host_header, listen_host, is_allowed):
    assert is_allowed_host(host_header, listen_host) is is_allowed


def test_openapi_describes_the_real_responses(server):
    from jsonschema import validate

    _, description = server.send_request("/openapi.json")
    for body in (TANK_REQUEST | {"params": {"delay": 3}}, TANK_REQUEST | {"text": "a: ["}):
        status, response = server.send_request("prove", body)
        content = description["paths"]["/api/v1/prove"]["post"]["responses"][str(status)]["content"]
        validate(response, content["application/json"]["schema"] | {"components": description["components"]})


def test_timeout_gives_unknown(server):
    status, response = server.send_request("bmc", SLOW_REQUEST | {"timeout": 0.2})
    assert (status, response["verdict"]) == (200, "unknown")


def test_disconnect_kills_the_job(server):
    wait_until(lambda: not server.list_jobs())
    connection = server.start_request("bmc", SLOW_REQUEST)
    wait_until(lambda: len(server.list_jobs()) > 1)
    connection.close()
    wait_until(lambda: not server.list_jobs(), timeout=10)


def test_crashed_job_is_reported_and_the_next_one_runs(server):
    wait_until(lambda: not server.list_jobs())
    connection = server.start_request("bmc", SLOW_REQUEST)
    wait_until(server.list_jobs)[0].kill()
    status, error = read_response(connection)
    assert (status, error["message"]) == (500, "the job's process crashed or was killed")
    assert server.send_request("prove", TANK_REQUEST)[1]["verdict"] == "safe"


def test_only_the_served_model_can_be_saved(server, server_directory):
    body = {"name": "decisions.jsonl", "text": "", "saved_text": (server_directory / "decisions.jsonl").read_text()}
    assert server.send_request("document", body, method="PUT")[0] == 403


def test_example_comes_with_the_files_that_it_reads(server):
    _, document = server.send_request("examples/tank_closed_loop.yaml")
    assert [file["name"] for file in document["files"]] == ["tank_closed_loop.yaml", "tank_controller.lus"]
