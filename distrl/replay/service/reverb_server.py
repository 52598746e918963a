"""Runs Reverb's server until it is killed or its parent dies.

Standard input holds the order, as JSON: `parent`, `port`, `tables`, and `listener`, the descriptor
of a Unix socket to serve on in place of the port, or null. With no order it only checks that Reverb
loads.

Once the server listens, an empty line goes to standard output every second as a sign of life. A
failure is one last line there.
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
    import private_port  # Beside this file, and so importable only when it runs as a script.

    order = json.loads(sys.stdin.read() or "null")
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if order and os.getppid() != order["parent"]:
        return  # It died before the line above could take effect.
    try:
        reverb = _load_reverb()
    except (ImportError, OSError) as error:
        _fail(1, error)
    if not order:
        return
    tables = [_table(reverb, **table) for table in order["tables"]]
    try:
        with contextlib.ExitStack() as stack:
            if order["listener"] is not None:
                listener = socket.socket(fileno=order["listener"])
                stack.enter_context(private_port.replaced_by(listener, order["port"]))
            # With no checkpointer, no client can make the server write or clear files.
            _server = reverb.Server(tables, order["port"], None)
    except private_port.PortError as error:
        _fail(CANNOT_CLOSE_PORT, error)
    while True:
        print(flush=True)
        time.sleep(1)


def _load_reverb() -> Any:
    """Reverb's extension module, which holds the whole server.

    `import reverb` would bring all of TensorFlow, at six times the memory and start-up time. The
    extension needs one library of it, whose symbols clash with Reverb's unless they stay local.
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
    """A first-in, first-out table. An item leaves it after `reads` reads, or with 0 never."""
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
    os._exit(exit_code)  # Stopping the server in good order would wait for its clients.


if __name__ == "__main__":
    main()
