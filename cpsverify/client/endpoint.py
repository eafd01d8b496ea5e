"""A broker's address, credentials and TLS configuration."""

import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from os import PathLike
from urllib.parse import unquote, urlsplit

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.source import read_source

PASSWORD_VARIABLE = "CPSVERIFY_PASSWORD"
KEY_PASSWORD_VARIABLE = "CPSVERIFY_KEY_PASSWORD"
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}

Path = str | PathLike[str]


@dataclass(frozen=True)
class Endpoint:
    """A broker endpoint. str() gives its URL; neither str() nor repr() includes the password."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    allow_cleartext: bool = False

    def __post_init__(self) -> None:
        has_credentials = self.username or self.password
        if has_credentials and not (self.tls or self.allow_cleartext or _is_loopback(self.host)):
            raise InputError(
                "mqtt:// would send the credentials over the network unencrypted; write mqtts://, "
                "or accept that with --allow-cleartext (allow_cleartext=True in Python)"
            )

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{format_address(self.host, self.port)}"

    @classmethod
    def from_url(
        cls,
        url: str,
        *,
        username: str | None = None,
        password_file: Path | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
        allow_cleartext: bool = False,
    ) -> Endpoint:
        """`url` is mqtt://[USER@]HOST[:PORT], or mqtts://... for TLS, which always verifies the broker.

        Without `ca_file` the system's authorities are trusted. Without `password_file`, a user's password
        is that in CPSVERIFY_PASSWORD. With credentials the scheme is required, and mqtt:// to a host other
        than loopback needs `allow_cleartext`.
        """
        scheme, user, host, port = _parse_url(url)
        if "://" not in url and (user or username or password_file):
            raise InputError("with credentials the broker's address needs a scheme; write mqtts://HOST:PORT for TLS")
        if scheme == "mqtt" and (ca_file or cert_file or key_file):
            raise InputError("certificates are given, but mqtt:// is not encrypted; write mqtts://")
        username = username or user
        if password_file and not username:
            raise InputError("a password is given without a user; give a username too")
        password = read_source(password_file).lines[0] if password_file else os.environ.get(PASSWORD_VARIABLE)
        tls = _create_tls_context(ca_file, cert_file, key_file) if scheme == "mqtts" else None
        return cls(host, port, tls, username, password if username else None, allow_cleartext)


def _is_loopback(host: str) -> bool:
    """No name is resolved, since it could resolve differently when the connection is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parse_url(url: str) -> tuple[str, str | None, str, int]:
    # No message quotes the URL: a mistyped one may hold a password.
    malformed_url_error = InputError("the broker's URL is malformed; write mqtt://HOST:PORT or mqtts://HOST:PORT")
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        port = parts.port
    except ValueError:
        raise malformed_url_error from None
    if parts.password is not None:
        raise InputError(f"a password in a URL is visible to others; put it in a file or {PASSWORD_VARIABLE}")
    unsupported_suffix = parts.path.strip("/") or parts.query or parts.fragment
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or port == 0 or unsupported_suffix:
        raise malformed_url_error
    user = unquote(parts.username) if parts.username else None
    return parts.scheme, user, parts.hostname, port or _DEFAULT_PORTS[parts.scheme]


def _create_tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise InputError("a key is given without its certificate; give both")
    try:
        context = ssl.create_default_context(cafile=ca_file and os.fspath(ca_file))
    except OSError as error:
        message = f"cannot be loaded ({error.strerror}); give the authority's certificate in PEM"
        raise InputError(message, SourceLocation(str(ca_file))) from None
    # Strict mode rejects certificates that lack optional extensions, as those of mosquitto-tls(7) do.
    # The chain, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, lambda: os.environ.get(KEY_PASSWORD_VARIABLE, ""))
        except OSError as error:
            message = (
                f"cannot be loaded with its key ({error.strerror}); give a matching pair in PEM, "
                f"and the key's password, if any, in {KEY_PASSWORD_VARIABLE}"
            )
            raise InputError(message, SourceLocation(str(cert_file))) from None
    return context


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
