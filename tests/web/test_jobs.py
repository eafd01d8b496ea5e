import asyncio
import json
import time

from cpsverify.web.jobs.runner import JobLimits, JobRunner


def sleep_task(seconds, emit_event):
    emit_event("started", time.monotonic())
    time.sleep(seconds)
    emit_event("finished", time.monotonic())


def allocate_task(byte_count, emit_event):
    emit_event("result", len(bytearray(byte_count)))


def run_jobs(limits, *jobs):
    """Start (task, request, timeout) jobs together, and return each one's data by event name."""

    async def collect_events(runner, job):
        return {
            event["event"]: event["data"] async for line in runner.stream_events(*job) if (event := json.loads(line))
        }

    async def gather_jobs():
        runner = JobRunner(limits)
        return await asyncio.gather(*(collect_events(runner, job) for job in jobs))

    return asyncio.run(gather_jobs())


def test_job_is_killed_at_its_time_limit():
    (events,) = run_jobs(JobLimits(grace_seconds=0), (sleep_task, 60, 0.2))
    assert events["error"] == {"status": 504, "message": "the job was stopped at its time limit of 0.2 s"}


def test_memory_limit_is_reported():
    (events,) = run_jobs(JobLimits(memory_mb=500), (allocate_task, 2**30, 30))
    assert events["error"]["message"] == "the job exceeded its memory limit of 500 MB"


def test_jobs_past_the_limit_wait_and_then_are_refused():
    first, second, third = run_jobs(JobLimits(max_running=1, max_waiting=1), *[(sleep_task, 0.1, 30)] * 3)
    assert first["finished"] <= second["started"]
    assert third["error"]["status"] == 429
