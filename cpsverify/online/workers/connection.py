"""A worker's end of its socket.

A separate thread reads it, so that a job can be interrupted and the process exits with its parent.
"""

import os
import pickle
import select
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from cpsverify.online.workers.messages import (
    HEADER,
    HEARTBEAT_SECONDS,
    PAUSE_SECONDS,
    Job,
    JobResult,
    Signal,
    encode_frame,
)
from cpsverify.parametric.runtime.proof_cache import Outcome
from cpsverify.parametric.search.learner import INTERRUPTED
from cpsverify.util.budget import Budget


class WorkerConnection:
    """A job interrupts idle work, CANCEL interrupts a job, PAUSE delays idle work."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._send_lock = threading.Lock()
        self._budget = Budget()
        self._is_cancelled = False
        self.is_busy = self._has_waiting_job = False
        self._resume_time = 0.0
        self._messages: SimpleQueue[object] = SimpleQueue()

    def send_message(self, message: object) -> None:
        data = encode_frame(message)
        with self._send_lock:
            self._socket.sendall(data)

    def _read_bytes(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        while view:
            if not (byte_count := self._socket.recv_into(view)):
                raise EOFError
            view = view[byte_count:]
        return data

    def receive_message(self) -> object:
        return pickle.loads(self._read_bytes(HEADER.unpack(self._read_bytes(HEADER.size))[0]))

    def start_budget(self, seconds: float) -> Budget:
        self._budget = budget = Budget(seconds)
        if (self._is_cancelled and self.is_busy) or self._has_waiting_job:
            budget.deadline = INTERRUPTED
        return budget

    def run_receiver(self) -> None:
        try:
            while True:
                if select.select([self._socket], [], [], HEARTBEAT_SECONDS)[0]:
                    self._handle_message(self.receive_message())
                elif self.is_busy:
                    self.send_message(Signal.HEARTBEAT)
        finally:
            os._exit(0)

    def _handle_message(self, message: object) -> None:
        if message is Signal.PAUSE:
            self._resume_time = monotonic() + PAUSE_SECONDS
            return
        if not isinstance(message, Job) and message is not Signal.CANCEL:
            self._messages.put(message)
            return
        # Read the budget first: one that starts later may belong to the new job.
        running_budget, self._is_cancelled = self._budget, message is Signal.CANCEL
        if isinstance(message, Job):
            self.is_busy = self._has_waiting_job = True
            self._messages.put(message)
        running_budget.deadline = INTERRUPTED

    def wait_for_job(self, idle_steps: Iterable[None]) -> Any:
        """Run `idle_steps` until a job arrives, or another message for the main thread, and return that."""
        message = self._poll_messages()
        for _ in () if message else idle_steps:
            if message := self._poll_messages():
                break
        if isinstance(message := message or self._messages.get(), Job):
            self._has_waiting_job = False
        return message

    def _poll_messages(self) -> object:
        """Return the next message, or None if there is none by the end of a pause."""
        while True:
            with suppress(Empty):
                return self._messages.get(timeout=max(self._resume_time - monotonic(), 0))
            if monotonic() >= self._resume_time:
                return None

    def finish_job(self, outcome: Outcome | None) -> None:
        self.is_busy = False
        self.send_message(JobResult(outcome))
