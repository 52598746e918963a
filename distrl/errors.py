"""The ways a role can end badly. Each is shown as its message alone, with no traceback."""

import signal


class DistrlError(Exception):
    """A failure that starting the role again may cure."""

    exit_code = 1


class FatalError(DistrlError):
    """A failure that starting again would only repeat: bad input, a NaN, a full disk."""

    exit_code = 2


class Interrupted(DistrlError):
    """The process was asked to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


def describe_exit(exit_code: int) -> str:
    """How a child process ended. A negative code is the signal that killed it."""
    if exit_code < 0:
        return f"killed by {signal.Signals(-exit_code).name}"
    return f"exit code {exit_code}"
