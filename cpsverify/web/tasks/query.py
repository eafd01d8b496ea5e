"""Converts a request's body to a model and its settings."""

from cpsverify.api.loading import Model
from cpsverify.api.text_loading import load_text
from cpsverify.model.errors import InputError
from cpsverify.model.settings import Settings
from cpsverify.readers.parameters import parse_number, parse_settings
from cpsverify.web.schemas import CheckRequest, VerificationRequest, WorkbenchRequest


def load_model(request: CheckRequest) -> Model:
    return load_text(
        request.text,
        request.filename,
        files=request.files,
        config=request.config,
        observer=request.observer,
        main=request.main,
    )


def build_settings(request: CheckRequest) -> Settings:
    try:
        horizon = None if request.horizon is None else parse_number(str(request.horizon))
    except InputError as error:
        raise InputError(f"horizon: {error.message}") from None
    params = request.params | (parse_settings(request.settings) if isinstance(request, WorkbenchRequest) else {})
    if not isinstance(request, VerificationRequest):
        return Settings(params=params, horizon=horizon, properties=tuple(request.properties))
    return Settings(
        params=params,
        horizon=horizon,
        properties=tuple(request.properties),
        jumps=request.jumps,
        timeout=request.timeout,
        engine=request.engine,
        never=tuple(request.never),
        ctl=tuple(request.ctl),
        ltl=tuple(request.ltl),
    )
