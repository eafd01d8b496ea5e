"""The broker's configuration, the systemd unit and the shell guard, taken from the docs and run."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from benchmarks.mosquitto import Mosquitto
from cpsverify.client import Endpoint, Guard
from cpsverify.daemon.process import DaemonProcess
from cpsverify.model.errors import InputError
from tests.daemon.plant_client import SAFE_PARAMS, TIMEOUT_SECONDS, PlantClient, make_request
from tests.paths import MODELS, ROOT

pytestmark = pytest.mark.mosquitto
TANK = MODELS / "tank.yaml"
PASSWORD = "correct-horse"


def read_documented_file(page, name):
    return re.search(rf"<!-- file: {name} -->\n```\w*\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


@pytest.fixture(scope="module")
def etc(tmp_path_factory):
    """Certificates, passwords and the access control list."""
    directory = tmp_path_factory.mktemp("etc")
    new_key_command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signing_options = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    loopback_extension = "-addext subjectAltName=IP:127.0.0.1"
    commands = [
        f"{new_key_command} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"{new_key_command} -subj /CN=other -keyout other.key -out other.pem",
        f"{new_key_command} {signing_options} -subj /CN=broker -keyout broker.key -out broker.pem {loopback_extension}",
        f"{new_key_command} {signing_options} -subj /CN=daemon -keyout daemon.key -out daemon.pem",
        "touch passwords",
        *(f"mosquitto_passwd -b passwords {user} {PASSWORD}" for user in ("daemon", "tank1", "tank2")),
    ]
    for command in commands:
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / "password").write_text(PASSWORD + "\n")
    (directory / "cpsverify.acl").write_text(read_documented_file("deployment.md", "cpsverify.acl"))
    shutil.copy(TANK, directory / "model.yaml")
    return directory


def make_secured_broker(etc, extra_settings=""):
    settings = read_documented_file("deployment.md", "mosquitto.conf").replace("listener 8883", "")
    broker = Mosquitto(re.sub("/etc/mosquitto(/certs)?", str(etc), settings) + extra_settings)
    broker.url = broker.url.replace("mqtt:", "mqtts:")
    return broker


def make_login_hook(etc, user):
    def configure(client):
        client.tls_set(str(etc / "ca.pem"))
        client.username_pw_set(user, PASSWORD)

    return configure


def test_systemd_command_serves_through_the_documented_broker(etc, monkeypatch):
    unit = read_documented_file("deployment.md", "cpsverify.service").replace("\\\n", "")
    line = re.sub(r"/etc/cpsverify|\$\{\w+\}", str(etc), re.search("ExecStart=(.*)", unit)[1])
    _, _, model, _, _, *options = shlex.split(line.replace("9464", "0"))
    with make_secured_broker(etc) as broker, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(etc / "notify"))
        systemd.settimeout(TIMEOUT_SECONDS)
        monkeypatch.setenv("NOTIFY_SOCKET", str(etc / "notify"))
        with (
            DaemonProcess(model, broker.url, options=[*options, "--group", "all"]) as daemon,
            PlantClient(broker.url, "tank1", configure=make_login_hook(etc, "tank1")) as first,
            PlantClient(broker.url, "tank2", "cpsverify/v1/#", make_login_hook(etc, "tank2")) as second,
        ):
            assert {b"READY=1", b"WATCHDOG=1"} <= _receive_two_notifications(systemd)
            second.send(json.dumps({"id": "forged", "go": True}), plant_name="tank1", kind="decision")
            second.send(make_request("impersonated"), plant_name="tank1")
            assert second.request_decision("own")["id"] == "own"
            assert first.request_decision("private")["id"] == "private"
            assert second.request_decision("later")["id"] == "later"
    events = [json.loads(line)["event"] for line in daemon.stderr]
    assert events == ["metrics", "ready", "stopped"]
    assert PASSWORD not in "".join(daemon.stderr) + (etc / "decisions.jsonl").read_text()


def _receive_two_notifications(systemd):
    notifications = set()
    while len(notifications) < 2:
        notifications.add(systemd.recv(100))
    return notifications


@pytest.mark.systemd
def test_systemd_accepts_the_unit(tmp_path):
    unit = read_documented_file("deployment.md", "cpsverify.service").replace(
        "/opt/cpsverify/bin/cpsverify", sys.executable
    )
    (path := tmp_path / "cpsverify.service").write_text(unit.replace("/bin/kill", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert result.returncode == 0 and "cpsverify.service" not in result.stderr, result.stderr


def make_guard(url, **credentials):
    return Guard(Endpoint.from_url(url, **credentials), "tank1", period=60, lease=90, fallback=print)


def test_client_certificates_and_a_password_from_the_environment(etc, monkeypatch):
    monkeypatch.setenv("CPSVERIFY_PASSWORD", PASSWORD)
    files = {"ca_file": etc / "ca.pem", "cert_file": etc / "daemon.pem", "key_file": etc / "daemon.key"}
    options = [argument for name, path in files.items() for argument in ("--" + name.replace("_", "-"), path)]
    with (
        make_secured_broker(etc, "require_certificate true") as broker,
        DaemonProcess(TANK, broker.url, options=[*options, "--username", "daemon"]),
    ):
        with make_guard(broker.url, username="tank1", **files) as guard:
            assert guard.check(SAFE_PARAMS).go
        with (
            pytest.raises(InputError, match="give a client certificate"),
            make_guard(broker.url, username="tank1", ca_file=files["ca_file"]),
        ):
            pass


def test_wrong_ca_host_name_or_password_is_refused_without_printing_the_password(etc, cli, monkeypatch):
    monkeypatch.setenv("CPSVERIFY_PASSWORD", "wrong-" + PASSWORD)
    with make_secured_broker(etc) as broker:
        for url, ca_file in (broker.url, "other.pem"), (f"mqtts://localhost:{broker.port}", "ca.pem"):
            with (
                pytest.raises(InputError, match="certificate verify failed"),
                make_guard(url, ca_file=etc / ca_file),
            ):
                pass
        result = cli("daemon", TANK, "--broker", broker.url, "--ca-file", etc / "ca.pem", "--username", "daemon")
    assert result.returncode == 2 and "check the username" in result.stderr
    assert PASSWORD not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.realtime
def test_shell_guard_releases_until_the_daemon_stops(broker):
    command = [
        "sh",
        "-c",
        read_documented_file("protocol.md", "guard.sh"),
        "guard.sh",
        "127.0.0.1",
        str(broker.port),
        "t",
    ]
    with DaemonProcess(TANK, broker.url) as daemon:
        guard = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        assert [guard.stdout.readline(), guard.stdout.readline()] == ["go\n", "go\n"]
        daemon.stop()
    assert guard.communicate(timeout=TIMEOUT_SECONDS)[0].endswith("fallback\n") and guard.returncode == 1


def start_daemon_as(user, broker, etc, *options):
    login_options = ["--ca-file", etc / "ca.pem", "--username", user, "--password-file", etc / "password"]
    return DaemonProcess(TANK, broker.url, options=[*login_options, *options])


def start_broker_with_acl(etc, tmp_path, acl):
    shutil.copytree(etc, tmp_path / "etc", ignore=shutil.ignore_patterns("notify"))
    (tmp_path / "etc" / "cpsverify.acl").write_text(acl)
    return make_secured_broker(tmp_path / "etc")


@pytest.mark.parametrize(
    "rule", ["read cpsverify/v1/+/request", "write cpsverify/v1/+/decision", "write cpsverify/v1/status/+"]
)
def test_a_daemon_is_not_ready_if_the_acl_filters_one_of_its_topics(etc, tmp_path, rule):
    acl = re.sub(f"topic {re.escape(rule)}.*", "", read_documented_file("deployment.md", "cpsverify.acl"))
    with (
        start_broker_with_acl(etc, tmp_path, acl) as broker,
        pytest.raises(InputError, match=f"access control list .*{re.escape(rule)}"),
        start_daemon_as("daemon", broker, etc),
    ):
        pass


def test_an_acl_for_one_plant_suffices_for_that_plant_only(etc, tmp_path):
    acl = read_documented_file("deployment.md", "cpsverify.acl").replace("v1/+/", "v1/tank1/")
    acl = acl.replace("user daemon\n", "user daemon\ntopic read cpsverify/v1/status/request\n")
    with start_broker_with_acl(etc, tmp_path, acl) as broker:
        with (
            start_daemon_as("daemon", broker, etc, "--plant", "tank1"),
            PlantClient(broker.url, "tank1", configure=make_login_hook(etc, "tank1")) as plant,
        ):
            assert plant.request_decision("a")["go"]
        with (
            pytest.raises(InputError, match="write cpsverify/v1/tank2/decision"),
            start_daemon_as("daemon", broker, etc, "--plant", "tank1", "--plant", "tank2"),
        ):
            pass


def test_daemons_exclude_each_other_under_the_documented_acl(etc):
    with (
        make_secured_broker(etc) as broker,
        start_daemon_as("daemon", broker, etc),
        pytest.raises(InputError, match="already serves every plant"),
        start_daemon_as("daemon", broker, etc, "--set", "on_mark=6"),
    ):
        pass


def test_missing_client_certificate_exits_with_status_2(etc, cli):
    with make_secured_broker(etc, "require_certificate true") as broker:
        result = cli("daemon", TANK, "--broker", broker.url, "--ca-file", etc / "ca.pem")
    assert result.returncode == 2 and "give a client certificate" in result.stderr


def test_certificates_without_extensions_are_accepted_as_mosquittos_clients_accept_them(tmp_path):
    """The steps of mosquitto-tls(7) give a CA with no key usage, and a version 1 server certificate."""
    new_key = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"{new_key} -x509 -days 2 -extensions v3_ca -subj /CN=ca -keyout ca.key -out ca.crt",
        f"{new_key} -subj /CN=localhost -keyout server.key -out server.csr",
        "openssl x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    settings = f"allow_anonymous true\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    with Mosquitto(settings) as broker:
        with make_guard(f"mqtts://localhost:{broker.port}", ca_file=tmp_path / "ca.crt") as guard:
            assert guard.connected
        with (
            pytest.raises(InputError, match="use a host name that the broker's certificate lists"),
            make_guard(f"mqtts://127.0.0.1:{broker.port}", ca_file=tmp_path / "ca.crt"),
        ):
            pass
