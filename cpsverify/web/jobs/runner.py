"""The server side of jobs. A warm fork server starts each process, so a job imports nothing."""

import asyncio
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

from cpsverify.web.jobs.process import END_LINE, Task, encode_event, run_job

_MAX_EVENT_BYTES = 256 * 2**20


@dataclass(frozen=True)
class JobLimits:
    """A job is killed grace_seconds after its timeout. Those seconds are for reading and drawing."""

    max_running: int = 4
    max_waiting: int = 32
    memory_mb: int = 2048
    grace_seconds: float = 10
    niceness: int = 0


class JobRunner:
    def __init__(self, limits: JobLimits) -> None:
        self._limits = limits
        self._slots = asyncio.Semaphore(limits.max_running)
        self._job_count = 0
        self._context = multiprocessing.get_context("forkserver")

    def start_fork_server(self) -> None:
        """Return at once. The first job waits until the fork server is warm."""
        # A BLAS thread pool would count against each job's memory limit.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self._context.set_forkserver_preload(["__main__", "cpsverify.web.tasks.warmup"])
        multiprocessing.forkserver.ensure_running()

    async def stream_events[Request](
        self, task: Task[Request], request: Request, timeout: float
    ) -> AsyncGenerator[bytes]:
        """Yield the job's events as JSON lines; a failure is an `error` event. Closing kills the job."""
        limits = self._limits
        if self._job_count >= limits.max_running + limits.max_waiting:
            yield _encode_error(429, f"the server has {self._job_count} jobs, which is its limit; retry later")
            return
        self._job_count += 1
        try:
            async with self._slots:
                server_socket, job_socket = socket.socketpair()
                process = self._context.Process(
                    target=run_job, args=(task, request, job_socket, limits.memory_mb, limits.niceness)
                )
                reader, writer = await asyncio.open_connection(sock=server_socket, limit=_MAX_EVENT_BYTES)
                line = b""
                try:
                    await asyncio.to_thread(_start_process, process, job_socket)
                    deadline = asyncio.get_running_loop().time() + timeout + limits.grace_seconds
                    while (line := await _read_line(reader, deadline)) != END_LINE:
                        yield line
                except TimeoutError:
                    yield _encode_error(504, f"the job was stopped at its time limit of {timeout:g} s")
                except asyncio.LimitOverrunError:
                    yield _encode_error(500, f"the job's result exceeds {_MAX_EVENT_BYTES // 2**20} MB")
                except EOFError, OSError:
                    yield _encode_error(500, "the job's process crashed or was killed")
                finally:
                    writer.close()
                    if process.pid and line != END_LINE:
                        with suppress(ProcessLookupError, PermissionError):
                            os.killpg(process.pid, signal.SIGKILL)
        finally:
            self._job_count -= 1


def _start_process(process: multiprocessing.process.BaseProcess, job_socket: socket.socket) -> None:
    with job_socket:
        process.start()


async def _read_line(reader: asyncio.StreamReader, deadline: float) -> bytes:
    async with asyncio.timeout_at(deadline):
        return await reader.readuntil()


def _encode_error(status: int, message: str) -> bytes:
    return encode_event("error", {"status": status, "message": message})
