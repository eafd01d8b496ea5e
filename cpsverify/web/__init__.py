"""The web interface: a workbench, a live view of the plants, and the HTTP API."""

from importlib.util import find_spec

from cpsverify.model.errors import InputError


def require_web_extra() -> None:
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('the web interface needs the extra `web`; in the clone, run: pip install ".[web]"')
