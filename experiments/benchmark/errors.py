"""The one exception that the entry point prints without a traceback."""


class BenchmarkError(Exception):
    """The benchmark cannot go on; the message says why."""
