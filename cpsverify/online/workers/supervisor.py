"""Supervises one worker process: starts it, sends it one job at a time, and restarts it if it hangs or exits."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import cpsverify
from cpsverify.online.workers.messages import (
    HEADER,
    HEARTBEAT_SECONDS,
    Job,
    JobResult,
    Signal,
    WorkerConfig,
    encode_frame,
)
from cpsverify.parametric.failures import ProverFailure
from cpsverify.parametric.runtime.proof_cache import Outcome
from cpsverify.protocol.decision import Reason

WORKER_DIED = Outcome(
    Reason.ERROR, detail="the solver's process hung, crashed or ran out of memory, and is being replaced"
)

_HEARTBEAT_TIMEOUT_SECONDS = 1.5
_OVERRUN_SECONDS = 1.0
_RESTART_DELAYS = (0.0, 0.0, 0.1, 0.5, 2.0)
_BACKOFF_RESET_SECONDS = 5.0


def _spawn_worker(child_socket: socket.socket) -> subprocess.Popen[bytes]:
    """Start a new interpreter in its own process group. Forking is unsafe if the caller has threads."""
    paths = [str(Path(cpsverify.__file__).parent.parent), *filter(None, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "cpsverify.online.workers.main", str(child_socket.fileno())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[child_socket.fileno()],
        start_new_session=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
    )


class WorkerSupervisor:
    """For use on one event loop. `make_config` returns the first message of each process.

    `on_message` gets the messages that are not about the process or its job.
    """

    def __init__(
        self,
        make_config: Callable[[], WorkerConfig],
        on_message: Callable[[object], None],
        on_failure: Callable[[ProverFailure], None],
    ) -> None:
        self._on_failure = on_failure
        self._make_config = make_config
        self._on_message = on_message
        self._process: subprocess.Popen[bytes] | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._job_lock = asyncio.Lock()
        self._result: asyncio.Future[Outcome | None] | None = None
        self._is_job_awaited = False
        self._on_progress: Callable[[Outcome], None] = lambda _: None
        self._last_message_time = self._kill_deadline = 0.0
        self._watchdog_task: asyncio.Task[None] | None = None
        self.ready = asyncio.Event()
        self.restart_count = 0
        self.last_failure = ""

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._process) else None

    @property
    def is_idle(self) -> bool:
        return self.ready.is_set() and not self._job_lock.locked()

    async def supervise_process(self) -> None:
        failure_count = 0
        while True:
            start_time = monotonic()
            try:
                with suppress(OSError, EOFError):
                    await self._run_process()
            finally:
                self._reap_process()
            self.restart_count += 1
            failure_count = 0 if monotonic() - start_time > _BACKOFF_RESET_SECONDS else failure_count + 1
            await asyncio.sleep(_RESTART_DELAYS[min(failure_count, len(_RESTART_DELAYS) - 1)])

    async def _run_process(self) -> None:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            reader, self._writer = await asyncio.open_unix_connection(sock=parent_socket)
            self._process = _spawn_worker(child_socket)
        self._writer.write(encode_frame(self._make_config()))
        while True:
            (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
            self._handle_message(pickle.loads(await reader.readexactly(size)))

    def _handle_message(self, message: object) -> None:
        self._last_message_time = monotonic()
        if isinstance(message, ProverFailure):
            self.last_failure = message.summary
            self._on_failure(message)
        elif message is Signal.READY:
            self.ready.set()
        elif isinstance(message, JobResult):
            if message.is_final:
                self._resolve_job(message.outcome)
            elif message.outcome:
                self._on_progress(message.outcome)
        elif message is not Signal.HEARTBEAT:
            self._on_message(message)

    def send_message(self, message: object) -> None:
        """Send a message that needs no answer. It is lost if the process is being replaced."""
        if self._writer and self._process:
            self._writer.write(encode_frame(message))

    def _resolve_job(self, outcome: Outcome | None) -> None:
        if self._result and not self._result.done():
            self._result.set_result(outcome)

    def _kill_process(self) -> None:
        self.ready.clear()
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _reap_process(self) -> None:
        self._kill_process()
        process, self._process = self._process, None
        if process:
            process.wait()
        if self._writer:
            self._writer.transport.abort()
        self._resolve_job(WORKER_DIED)

    async def run_job(
        self, make_job: Callable[[], Job], on_progress: Callable[[Outcome], None], survives_cancellation: bool
    ) -> Outcome | None:
        """Call `make_job` once the worker is idle, and run the job. If `survives_cancellation`, it outlives
        this call.
        """
        await self._job_lock.acquire()
        try:
            while not self.ready.is_set():
                await self.ready.wait()
            message = make_job()
            assert self._writer
            self._writer.write(encode_frame(message))
        except BaseException:
            self._job_lock.release()
            raise
        result: asyncio.Future[Outcome | None] = asyncio.Future()
        self._result, self._is_job_awaited = result, True
        self._on_progress, self._last_message_time = on_progress, monotonic()
        self._kill_deadline = self._last_message_time + message.timeout_seconds + _OVERRUN_SECONDS
        self._watchdog_task = asyncio.create_task(self._run_watchdog(result))
        try:
            return await asyncio.shield(result)
        finally:
            if self._result is result:
                self._is_job_awaited = False
            if not survives_cancellation and not result.done():
                self._writer.write(encode_frame(Signal.CANCEL))
                self._kill_deadline = min(self._kill_deadline, monotonic() + _OVERRUN_SECONDS)

    def cancel_abandoned_job(self) -> bool:
        """Interrupt the running job if it has outlived its call of `run_job`. Return whether it has."""
        is_abandoned = bool(self._result and not self._result.done() and not self._is_job_awaited)
        if is_abandoned:
            self.send_message(Signal.CANCEL)
        return is_abandoned

    async def _run_watchdog(self, result: asyncio.Future[Outcome | None]) -> None:
        try:
            while not (await asyncio.wait([result], timeout=HEARTBEAT_SECONDS))[0]:
                if monotonic() > min(self._kill_deadline, self._last_message_time + _HEARTBEAT_TIMEOUT_SECONDS):
                    self._kill_process()
        finally:
            self._job_lock.release()
