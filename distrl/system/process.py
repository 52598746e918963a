"""Runs a role as a whole process, with one exit path for its return, its errors and signals."""

import atexit
import contextlib
import functools
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import NoReturn

from distrl.errors import DistrlError, Interrupted
from distrl.system import threads

logger = logging.getLogger("process")  # Not under "distrl", so it writes only to the log file.

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, keep ignoring SIGHUP.
    STOP_SIGNALS.append(signal.SIGHUP)
ERROR_PREFIX = "distrl: error: "
_STOP_SECS, _CLEANUP_SECS = 4.0, 60.0

# A role's main function. It registers its cleanup on the stack, which is unwound with the error
# that ended the role, if any.
type Main = Callable[[contextlib.ExitStack], None]


def print_error(text: str) -> None:
    """Prints `text` to stderr, over any progress bar. A closed stderr is ignored."""
    with contextlib.suppress(OSError):
        print(("\r\x1b[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    """Returns the message of a `DistrlError`, or the full traceback of any other exception."""
    if isinstance(error, Interrupted):
        return f"distrl: {error}"
    if isinstance(error, DistrlError):
        return f"{ERROR_PREFIX}{error}"
    return "".join(traceback.format_exception(error)).rstrip()


def run(
    main: Main,
    report: Callable[[str], None] = print_error,
    stop_signals: Iterable[signal.Signals] = STOP_SIGNALS,
) -> NoReturn:
    """Runs `main`, and exits when it ends, a `RoleThread` raises or a stop signal arrives.

    The main thread may be deep in TensorFlow or a simulator, where Python cannot interrupt it. So
    the thread that sees the error or signal unwinds the cleanup stack, and the process exits
    without waiting for other threads. `report` receives the text of the error, if any.
    """
    stack, leaving = contextlib.ExitStack(), threading.Lock()

    def exit_after(secs: float, error: BaseException | None) -> NoReturn:
        time.sleep(secs)
        if error:
            logger.error("%s", describe(error))
            report(describe(error))
        with contextlib.suppress(OSError, AttributeError):
            sys.stdout.flush()
        os._exit(getattr(error, "exit_code", 1) if error else 0)

    def leave(error: BaseException | None) -> NoReturn:
        secs = _STOP_SECS if isinstance(error, Interrupted) else _CLEANUP_SECS
        threads.start(functools.partial(exit_after, secs, error))
        leaving.acquire()  # Never released, so only the first caller cleans up.
        try:
            stack.__exit__(*((type(error), error, error.__traceback__) if error else (None,) * 3))
        except BaseException as failure:
            error = failure
        atexit._run_exitfuncs()  # Libraries remove their temporary files in exit handlers.
        exit_after(0, error)

    def on_thread_error(hook: threading.ExceptHookArgs) -> None:
        if isinstance(hook.thread, threads.RoleThread):
            leave(hook.exc_value)
        threading.__excepthook__(hook)

    threading.excepthook = on_thread_error
    _on_signal(list(stop_signals), lambda number: leave(Interrupted(number)))
    try:
        main(stack)
    except BaseException as error:
        leave(error)
    leave(None)


def _on_signal(signals: list[signal.Signals], handle: Callable[[int], None]) -> None:
    """Calls `handle` in a background thread when one of `signals` first arrives.

    Python's signal handlers wait for the main thread, so this reads the wake-up descriptor instead.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in signals:
        signal.signal(number, lambda *_: None)

    def wait() -> None:
        while (number := os.read(reader, 1)[0]) not in signals:
            pass
        handle(number)

    def forget() -> None:
        signal.set_wakeup_fd(-1)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=forget)  # An environment may fork its own processes.
    threads.start(wait)
