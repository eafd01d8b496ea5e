"""The error that the kernel raises when it rejects evidence."""


class CertificateError(Exception):
    """A trace or a proof failed its check, which is a bug in the engine that produced it."""
