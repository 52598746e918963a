"""Runs Reverb's server until it is killed or its parent dies.

This script runs in a virtualenv of its own, where distrl is not installed. It must keep to Python
3.11, and import only the standard library and the files beside it.

Standard input holds the options as JSON: `parent` (a process id), `port`, `tables` and `listener`.
`listener` is the descriptor of a Unix socket to serve on in place of the port, or null. With empty
input, the script only checks that Reverb loads.

Once the server listens, the script prints an empty line every second as a heartbeat. If it fails,
it prints the reason as its last line.
"""

import contextlib
import ctypes
import importlib.util
import json
import os
import signal
import socket
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any, NoReturn

CANNOT_CLOSE_PORT = 3  # An exit code.
TENSORFLOW_LIBRARY = "tensorflow/libtensorflow_framework.so.2"
_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Serves the tables that standard input describes, or only checks that Reverb loads."""
    import private_port  # Beside this file, and so importable only when it runs as a script.

    options = json.loads(sys.stdin.read() or "null")
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if options and os.getppid() != options["parent"]:
        return  # The parent died before `prctl` could take effect.
    try:
        reverb = _load_reverb()
    except (ImportError, OSError) as error:
        _fail(1, error)
    if not options:
        return
    tables = [_table(reverb, **table) for table in options["tables"]]
    try:
        with contextlib.ExitStack() as stack:
            if options["listener"] is not None:
                listener = socket.socket(fileno=options["listener"])
                stack.enter_context(private_port.replaced_by(listener, options["port"]))
            # With no checkpointer, no client can make the server write or clear files.
            _server = reverb.Server(tables, options["port"], None)
    except private_port.PortError as error:
        _fail(CANNOT_CLOSE_PORT, error)
    while True:
        print(flush=True)
        time.sleep(1)


def _load_reverb() -> Any:
    """Loads and returns Reverb's extension module, which holds the whole server.

    `import reverb` would load all of TensorFlow, at six times the memory and start-up time. The
    extension needs only one TensorFlow library, whose symbols clash with Reverb's unless kept
    local.
    """
    packages = Path(sysconfig.get_path("platlib"))
    ctypes.CDLL(str(packages / TENSORFLOW_LIBRARY), os.RTLD_LOCAL)
    spec: Any = importlib.util.spec_from_file_location(
        "libpybind", packages / "reverb/libpybind.so"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _table(reverb: Any, name: str, capacity: int, reads: int, blocks_when_full: bool) -> Any:
    """Builds a FIFO table that removes an item after `reads` reads, unless `reads` is 0.

    `reverb` is Reverb's extension module. At `capacity` items, an insert waits if
    `blocks_when_full`, and otherwise displaces the oldest item.
    """
    unlimited = sys.float_info.max
    limiter = reverb.RateLimiter(
        samples_per_insert=1.0,
        min_size_to_sample=1,
        min_diff=0.0 if blocks_when_full else -unlimited,
        max_diff=capacity if blocks_when_full else unlimited,
    )
    return reverb.Table(
        name=name,
        sampler=reverb.FifoSelector(),
        remover=reverb.FifoSelector(),
        max_size=capacity,
        max_times_sampled=reads,
        rate_limiter=limiter,
        extensions=[],
        signature=None,
    )


def _fail(exit_code: int, error: Exception) -> NoReturn:
    print(str(error).strip().partition("\n")[0], flush=True)
    os._exit(exit_code)  # A clean shutdown of the server would wait for its clients.


if __name__ == "__main__":
    main()
