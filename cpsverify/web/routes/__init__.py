"""The HTTP endpoints. They validate requests, and leave all work on models to jobs."""
