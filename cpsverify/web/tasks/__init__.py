"""The functions that run in a job process. Each takes a request and an `EmitEvent` callback."""
