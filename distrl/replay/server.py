"""Keeps the Reverb server running in a child process, and controls who can connect to it."""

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
def serve(tables: list[TableSpec], cluster: ClusterConfig) -> Iterator[str]:
    """Serves `tables`, and yields the address at which processes on this host reach the server.

    The server starts in the background, and a `Connection` waits for it.
    """
    installed = installation.ready(cluster.reverb_env)
    # Reverb would share a port with another server, and split the clients with it.
    ports.require_free(cluster.port)
    with contextlib.ExitStack() as stack:
        options = {"port": cluster.port, "listener": None, "tables": [t._asdict() for t in tables]}
        address = f"127.0.0.1:{cluster.port}"
        if cluster.insecure_open_port:
            logger.warning(
                "Port %d is open to every user and host. Whoever reaches it can run code as you.",
                cluster.port,
            )
        else:
            listener, path = stack.enter_context(same_user.private_socket())
            stack.enter_context(
                tls.gateway(cluster.cluster_key, cluster.port, path)
                if cluster.cluster_key
                else same_user.gateway(cluster.port, path)
            )
            options["listener"], address = listener.fileno(), f"unix:{path}"
        stack.enter_context(contextlib.closing(_Service(installed, options)))
        yield address


class _Service:
    """Runs the server's process, and restarts it with empty tables when it dies or hangs."""

    def __init__(self, installed: Installation, options: dict[str, Any]) -> None:
        self._installed, self._options = installed, options | {"parent": os.getpid()}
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
            if self._options["listener"] is None:
                ports.require_free(self._options["port"])

    def _run_once(self) -> str:
        """Runs the server process until it ends, and returns a phrase that says why it ended.

        Raises `FatalError` if a restart would not help.
        """
        options, inherited = self._options, []
        if options["listener"] is not None:  # The server then holds its port only while it starts.
            options, inherited = options | {"port": ports.pick_free()}, [options["listener"]]
        self._process = process = self._installed.start(*inherited)
        with contextlib.suppress(BrokenPipeError), process:
            try:
                assert process.stdin
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    json.dump(options, process.stdin)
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
                said = (said + output.decode()).replace("\n\n", "\n")  # Keeps only one heartbeat.
                deadline = self._clock() + _HUNG_SECS
            elif self._clock() > deadline:
                return said, True
        return said, False
