"""Starts `python -m distrl` as a fork of a process that has already imported TensorFlow.

The command is a real process with its own session, folder and environment. It only skips the
imports, which would otherwise take about half of the tests' time.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preloaded"])


def start_server():
    """Call it before any test can change the environment, which the server would keep."""
    multiprocessing.forkserver.ensure_running()


class Forked:
    """Has the parts of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, out, err, folder, environment):
        ready, told = _CONTEXT.Pipe(duplex=False)
        self._arguments = arguments
        self._process = _CONTEXT.Process(
            target=_run, args=(arguments, out, err, folder, environment, told)
        )
        self._process.start()
        self.pid = self._process.pid
        assert ready.poll(60), "The forked command did not start."

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(arguments, out, err, folder, environment, told):
    assert "tests.preloaded" in sys.modules
    os.setsid()
    os.chdir(folder)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [str(folder), *environment["PYTHONPATH"].split(os.pathsep)]
    sys.argv = ["distrl", *arguments]
    told.send(None)
    runpy.run_module("distrl", run_name="__main__")
