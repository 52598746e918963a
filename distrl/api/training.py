"""Implements `distrl.train`, which runs the supervisor in a fresh interpreter and waits for it."""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TextIO

from distrl.api import request, result
from distrl.api.callbacks import Callback, Responder
from distrl.api.result import Result
from distrl.errors import DistrlError, FatalError
from distrl.system.channel import Channel, Message

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import distrl.api.supervisor as s; s.main()"
_POLL_SECS, _STOP_SECS, _DRAIN_SECS = 0.2, 15.0, 2.0


def train(config: Mapping[str, object], *, callbacks: Iterable[Callback] = ()) -> Result:
    """Trains on this machine as `distrl train` does, or resumes, and returns the result.

    `config` has the flags' names as keys, and needs `root_dir`. A setting that is an import path
    also takes the function or class itself.

    Each callback gets an `Event` after every iteration and evaluation, in this thread. It may
    return a dict of scalars to log, and call `event.stop()` to finish the run.

    Raises `DistrlError` if a setting is wrong or the run fails. An exception in a callback, or
    KeyboardInterrupt, passes through once the run has saved a checkpoint and stopped.
    """
    responder, wanted = Responder(callbacks), request.from_config(config)
    near, far = Channel.pair()
    with contextlib.closing(near), contextlib.closing(far):
        descriptor = far.socket.fileno()
        start = (os.getpid(), descriptor, bool(responder.callbacks), *wanted)
        with _supervisor(start, descriptor) as process:
            far.close()
            outcome = _serve(near, process, responder)
    if outcome is None:
        code = process.returncode
        how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
        raise DistrlError(f"The run's supervisor ended {how}. The same call resumes.")
    if "error" in outcome:
        fatal = outcome["exit_code"] == FatalError.exit_code
        raise (FatalError if fatal else DistrlError)(outcome["error"])
    return result.from_record(outcome["result"])


def _serve(channel: Channel, process: subprocess.Popen, responder: Responder) -> Message | None:
    """Replies to the run's events, and returns the final message with the result or the error.

    Returns None if the supervisor ends without sending one.
    """
    while True:
        ended = process.poll() is not None
        try:
            message = channel.receive(_POLL_SECS)
        except EOFError:
            return None
        if message and "event" in message:
            channel.send(responder.reply_to(message))
        elif message or ended:
            return message


@contextlib.contextmanager
def _supervisor(start: object, descriptor: int) -> Iterator[subprocess.Popen]:
    """Starts the supervisor, relays its output, and ends it when the block exits.

    It needs a new interpreter because it forks, which is safe only in a process that has run
    neither TensorFlow nor a thread.
    """
    with tempfile.TemporaryFile() as stdin:
        pickle.dump(start, stdin)
        stdin.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=stdin,
            stdout=_terminal_or_pipe(sys.stdout),
            stderr=_terminal_or_pipe(sys.stderr),
            pass_fds=[descriptor],
        )
    relays = []
    try:
        for pipe, stream in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            if pipe:
                relays.append(threading.Thread(target=_relay, args=(pipe, stream), daemon=True))
                relays[-1].start()
        yield process
    except BaseException:
        process.terminate()  # The learner saves a checkpoint.
        raise
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECS)
        process.kill()
        process.wait()
        for relay in relays:
            relay.join(_DRAIN_SECS)


def _terminal_or_pipe(stream: TextIO | None) -> Any:
    """Returns `stream` if it is a real terminal, and otherwise `subprocess.PIPE`.

    A notebook cell or a redirected `sys.stdout` shows only what Python writes, so the child's
    output must be relayed to it.
    """
    original = stream in (sys.__stdout__, sys.__stderr__)
    return stream if stream and original and stream.isatty() else subprocess.PIPE


def _relay(pipe: IO[bytes], stream: TextIO | None) -> None:
    with io.TextIOWrapper(pipe, errors="replace") as lines:
        for line in lines:
            with contextlib.suppress(OSError, ValueError):  # A full pipe would block the run.
                print(line, end="", file=stream, flush=True)
