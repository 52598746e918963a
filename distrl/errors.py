"""Defines the errors that end a role. Each is shown as its message alone, with no traceback."""

import signal


class DistrlError(Exception):
    """The base of distrl's errors. Unless it is a `FatalError`, a restart may cure it."""

    exit_code = 1


class FatalError(DistrlError):
    """A failure that a restart would only repeat, such as bad input, a NaN or a full disk."""

    exit_code = 2


class Interrupted(DistrlError):
    """A signal asked the process to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


def describe_exit(exit_code: int) -> str:
    """Returns a phrase for how a child process ended. A code of -N means killed by signal N."""
    if exit_code < 0:
        return f"killed by {signal.Signals(-exit_code).name}"
    return f"exit code {exit_code}"
