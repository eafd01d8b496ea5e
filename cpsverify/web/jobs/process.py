"""The child side of a job. It writes one JSON line for each event, and END_LINE last."""

import json
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from cpsverify.model.errors import InputError
from cpsverify.process.task_group import set_memory_limit

type EmitEvent = Callable[[str, object], None]
type Task[Request] = Callable[[Request, EmitEvent], None]

END_LINE = b"\n"


def encode_event(event: str, data: object) -> bytes:
    return json.dumps({"event": event, "data": data}).encode() + b"\n"


def serialize_input_error(error: InputError) -> dict[str, object]:
    file, line, column = error.place[:3] if error.place else (None, 0, 0)
    return {"message": error.message, "file": file, "line": line or None, "column": column or None}


def run_job[Request](
    task: Task[Request], request: Request, connection: socket.socket, memory_mb: int, niceness: int
) -> None:
    """Run task in a process group of its own, which is killed when task ends or connection closes."""
    os.setpgid(0, 0)
    os.nice(niceness)
    threading.Thread(target=_kill_group_on_disconnect, args=[connection], daemon=True).start()
    set_memory_limit(memory_mb)

    def emit_event(event: str, data: object) -> None:
        connection.sendall(encode_event(event, data))

    with suppress(ConnectionError):
        try:
            task(request, emit_event)
        except InputError as error:
            emit_event("error", {"status": 422, **serialize_input_error(error)})
        except MemoryError:
            emit_event("error", {"status": 500, "message": f"the job exceeded its memory limit of {memory_mb} MB"})
        except ConnectionError:
            raise
        except Exception as error:
            traceback.print_exc()
            emit_event("error", {"status": 500, "message": f"the job failed with {error!r}"})
        connection.sendall(END_LINE)
    os.killpg(0, signal.SIGKILL)


def _kill_group_on_disconnect(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)
