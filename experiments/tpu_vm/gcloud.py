"""Runs gcloud commands, each with a deadline, or only prints them."""

import contextlib
import itertools
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence

from plan import Plan

from distrl.errors import DistrlError, FatalError

_ERROR_LINES = 15


class CommandFailed(DistrlError):
    """gcloud, or what it ran on a host, failed or passed its deadline."""


class Gcloud:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def command(self, arguments: Sequence[str]) -> list[str]:
        project = [f"--project={self._plan.project}"] if self._plan.project else []
        return ["gcloud", "compute", *arguments, f"--zone={self._plan.zone}", *project, "--quiet"]

    def run(self, arguments: Sequence[str], timeout_secs: float | None = None) -> str:
        """The standard output, which is empty in a dry run."""
        command = self.command(arguments)
        if self._plan.dry_run:
            print(shlex.join(command))
            return ""
        timeout_secs = timeout_secs or self._plan.command_timeout_secs
        name = " ".join(itertools.takewhile(lambda word: not word.startswith(("-", "/")), command))
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # So that its ssh can be ended with it.
            )
        except OSError as error:
            raise FatalError(
                f"Cannot run gcloud: {error.strerror}. Install the Google Cloud CLI."
            ) from None
        with process:
            try:
                output, errors = process.communicate(timeout=timeout_secs)
            except subprocess.TimeoutExpired:
                raise CommandFailed(f"`{name}` took more than {timeout_secs:.3g} s.") from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            reason = "\n".join(errors.strip().splitlines()[-_ERROR_LINES:])
            raise CommandFailed(f"`{name}` failed: {reason or f'exit code {process.returncode}'}")
        return output

    def say(self, text: str) -> None:
        """Tells the user what is happening. In a dry run nothing is."""
        if not self._plan.dry_run:
            with contextlib.suppress(OSError):  # A closed terminal must not stop the cleanup.
                print(f"tpu_vm: {text}", file=sys.stderr, flush=True)
