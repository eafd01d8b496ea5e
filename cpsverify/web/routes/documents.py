"""The session, the examples and the served model."""

import asyncio
import json
from pathlib import Path

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

from cpsverify.model.errors import InputError
from cpsverify.web.documents import SaveConflictError, find_example_observer, list_examples, read_summary, save_text
from cpsverify.web.routes.common import ServerState, State, await_result, create_router
from cpsverify.web.schemas import SaveRequest
from cpsverify.web.tasks.document import DocumentRequest, read_document, read_standalone_document

_READ_TIMEOUT_SECONDS = 20

router = create_router("documents")


@router.get("/session")
async def get_session(state: State) -> dict[str, object]:
    """What the server was started with, and the bundled examples."""
    return {
        "model_path": state.model_path,
        "live_source": state.live_source and state.live_source.name,
        "examples": [{"name": name, "summary": read_summary(path)} for name, path in list_examples().items()],
    }


@router.get("/examples/{name}")
async def get_example(name: str, request: Request, state: State) -> Response:
    """A bundled model with the files that it reads."""
    if not (path := list_examples().get(name)):
        raise HTTPException(404, f"there is no example {name!r}")
    observer = find_example_observer(path)
    document = DocumentRequest(path, {"observer": observer} if observer else {}, {})
    return await _read_files(document, request, state)


@router.get("/document")
async def get_document(request: Request, state: State) -> Response:
    """The served model with the files that it reads."""
    document = DocumentRequest(_get_model_path(state), state.model_options, state.model_params)
    response = await _read_files(document, request, state)
    if response.status_code == 200:
        state.writable_names.update(file["name"] for file in json.loads(bytes(response.body))["files"])
    return response


@router.put("/document")
async def save_document(body: SaveRequest, request: Request, state: State) -> dict[str, str]:
    """Write one of the served model's files. No other endpoint changes the disk."""
    if body.name not in state.writable_names:
        await get_document(request, state)
    if body.name not in state.writable_names:
        raise HTTPException(403, f"{body.name!r} is not a file of the served model; download it instead")
    try:
        await asyncio.to_thread(save_text, _get_model_path(state).parent / body.name, body.text, body.saved_text)
    except (SaveConflictError, InputError) as error:
        raise HTTPException(409, str(error)) from None
    except OSError as error:
        raise HTTPException(409, f"{body.name} cannot be written ({error.strerror}); download it") from None
    return {"name": body.name}


async def _read_files(document: DocumentRequest, request: Request, state: ServerState) -> Response:
    try:
        if standalone_document := await asyncio.to_thread(read_standalone_document, document):
            return JSONResponse(standalone_document)
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    return await await_result(request, state.jobs.stream_events(read_document, document, _READ_TIMEOUT_SECONDS))


def _get_model_path(state: ServerState) -> Path:
    if state.model_path is None:
        raise HTTPException(404, "the server was started without a MODEL")
    return state.model_path
