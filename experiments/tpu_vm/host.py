"""A machine reached through gcloud's ssh, on which `on_host.py` does the work."""

import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import on_host
from bundle import Bundle
from gcloud import CommandFailed, Gcloud
from plan import Plan
from vm import TPU_VM


class News(NamedTuple):
    output: str  # Since the last poll.
    running: bool
    exit_code: int | None  # None while running, and if it vanished, as in a reboot.


class Host:
    def __init__(self, name: str, plan: Plan, gcloud: Gcloud, launch_id: str, *, tpu: bool) -> None:
        self.name, self._plan, self._gcloud, self._tpu = name, plan, gcloud, tpu
        self.folder = f"distrl-{launch_id}"  # In the home folder.
        self._script = ["python3", f"{self.folder}/on_host.py"]
        self._starts = self._log_offset = 0

    def install(self, bundle: Bundle) -> None:
        self._gcloud.say(f"Installing distrl on {self.name}.")
        self._ssh(["mkdir", "-p", "-m", "700", self.folder])
        timeout_secs = self._plan.install_timeout_secs
        files = map(str, bundle.files(tpu=self._tpu))
        self._remotely(["scp", *files, f"{self.name}:{self.folder}/"], timeout_secs)
        self._ssh([*self._script, "install", "tpu" if self._tpu else "cpu"], timeout_secs)

    def start(self, arguments: Sequence[str], copies: int = 1) -> None:
        """Runs `distrl` with these arguments, in place of whatever was started before."""
        self._starts, self._log_offset = self._starts + 1, 0
        self._ssh([*self._script, "start", str(self._starts), str(copies), *arguments])

    def poll(self) -> News:
        output = self._ssh([*self._script, "poll", str(self._starts), str(self._log_offset)])
        if self._plan.dry_run:
            return News("", False, 0)
        try:
            # A login script may print too.
            reply = json.loads(output.partition(on_host.REPLY_MARK)[2].partition("\n")[0])
        except ValueError:
            raise CommandFailed(f"{self.name} answered {output[-200:]!r}.") from None
        self._log_offset = reply.pop("offset")
        return News(**reply)

    def stop(self) -> None:
        if self._starts:
            self._ssh([*self._script, "stop"])

    def uninstall(self) -> None:
        try:
            self.stop()
        finally:
            self._ssh(["rm", "-rf", self.folder])

    def _ssh(self, words: Sequence[str], timeout_secs: float | None = None) -> str:
        return self._remotely(["ssh", self.name, f"--command={shlex.join(words)}"], timeout_secs)

    def _remotely(self, arguments: Sequence[str], timeout_secs: float | None = None) -> str:
        group = TPU_VM if self._tpu else ()
        route = ["--internal-ip"] if self._plan.internal_ip else []
        return self._gcloud.run([*group, *arguments, *route], timeout_secs)
