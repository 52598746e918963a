"""Keeps the Reverb server running in a child process, reachable only by those it should be."""

import contextlib
import json
import logging
import os
import select
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

from distrl.config.cluster_config import ClusterConfig
from distrl.errors import DistrlError, FatalError, describe_exit
from distrl.replay import installation
from distrl.replay.installation import Installation
from distrl.replay.security import ports, same_user, tls
from distrl.replay.service import reverb_server
from distrl.replay.tables import TableSpec
from distrl.system import threads
from distrl.system.clock import AwakeClock

logger = logging.getLogger(__name__)

_START_SECS, _HUNG_SECS = 60.0, 10.0
_MAX_FAILURES, _FAILURE_WINDOW_SECS = 10, 60.0


@contextlib.contextmanager
def serve(tables: list[TableSpec], network: ClusterConfig) -> Iterator[str]:
    """Serves `tables`, and yields the address for this host.

    The server starts in the background, and a `Connection` waits for it.
    """
    installed = installation.ready(network.reverb_env)
    # Reverb would share a port with another server, and split the clients with it.
    ports.require_free(network.port)
    with contextlib.ExitStack() as stack:
        order = {"port": network.port, "listener": None, "tables": [t._asdict() for t in tables]}
        address = f"127.0.0.1:{network.port}"
        if network.insecure_open_port:
            logger.warning(
                "Port %d is open to every user and host. Whoever reaches it can run code as you.",
                network.port,
            )
        else:
            listener, path = stack.enter_context(same_user.private_socket())
            stack.enter_context(
                tls.gateway(network.cluster_key, network.port, path)
                if network.cluster_key
                else same_user.gateway(network.port, path)
            )
            order["listener"], address = listener.fileno(), f"unix:{path}"
        stack.enter_context(contextlib.closing(_Service(installed, order)))
        yield address


class _Service:
    """The server's process. It is restarted, with empty tables, when it dies or freezes."""

    def __init__(self, installed: Installation, order: dict[str, Any]) -> None:
        self._installed, self._order = installed, order | {"parent": os.getpid()}
        self._process: subprocess.Popen[str] | None = None
        self._clock = AwakeClock()
        self._closed = threading.Event()
        self._thread = threads.start(self._keep_running)

    def close(self) -> None:
        self._closed.set()
        if self._process:
            self._process.kill()
        if threading.current_thread() is not self._thread:
            self._thread.join(2)

    def _keep_running(self) -> None:
        failed_at: list[float] = []
        while True:
            cause = self._run_once()
            if self._closed.is_set():
                return
            now = self._clock()
            failed_at = [time for time in failed_at if now - time < _FAILURE_WINDOW_SECS] + [now]
            if len(failed_at) >= _MAX_FAILURES:
                raise DistrlError(
                    f"The replay service has failed {_MAX_FAILURES} times within "
                    f"{_FAILURE_WINDOW_SECS:g} s: {cause}."
                )
            logger.warning("Restarting the replay service: %s.", cause)
            if self._order["listener"] is None:
                ports.require_free(self._order["port"])

    def _run_once(self) -> str:
        """Returns why the process ended. Raises if starting it again would not help."""
        order, inherited = self._order, []
        if order["listener"] is not None:  # The server then holds its port only while it starts.
            order, inherited = order | {"port": ports.pick_free()}, [order["listener"]]
        self._process = process = self._installed.start(*inherited)
        with contextlib.suppress(BrokenPipeError), process:
            try:
                assert process.stdin
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    json.dump(order, process.stdin)
                said, hung = self._watch(process)
            finally:
                process.kill()
        code, served = process.returncode, said.startswith("\n")
        if hung:
            return "hung: it gave no sign of life"
        if code == reverb_server.CANNOT_CLOSE_PORT:
            raise FatalError(
                f"{said.strip()} If you trust every user and host that can reach it, "
                "--insecure_open_port starts with the port open."
            )
        if not (served or self._closed.is_set()) and (
            problem := installation.problem_with(self._installed)
        ):
            raise self._installed.damaged(problem)
        return describe_exit(code)

    def _watch(self, process: subprocess.Popen[str]) -> tuple[str, bool]:
        """Waits for the process to end or hang. Returns its output, and whether it hung."""
        assert process.stdout
        poller, said, deadline = select.poll(), "", self._clock() + _START_SECS
        poller.register(process.stdout, select.POLLIN)
        while not self._closed.is_set():
            if poller.poll(250):
                if not (output := os.read(process.stdout.fileno(), 2**16)):
                    break
                said = (said + output.decode()).replace("\n\n", "\n")  # One sign of life will do.
                deadline = self._clock() + _HUNG_SECS
            elif self._clock() > deadline:
                return said, True
        return said, False
