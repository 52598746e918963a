"""The two ways to run distrl that the soak disturbs."""

import contextlib
import pathlib
import signal
import subprocess

import psutil

from experiments import running
from experiments.soak import hosts

ROLES = ("learner", "replay", "actor-0", "actor-1", "evaluator")
_PORT = 8008


class Cluster:
    """Commands that are started again when killed, as a job scheduler would."""

    def __init__(self, root: pathlib.Path, commands: dict[str, list[str]]) -> None:
        """The first command's exit ends the run."""
        self.root, self._commands = root, commands
        self.hosts: dict[str, hosts.Host] = {}  # Those that can be cut off, by role.
        self._processes: dict[str, subprocess.Popen] = {}
        self._chief = next(iter(commands))

    def tend(self) -> bool:
        """Restarts what was killed, and says whether the run is over. Any other failure raises."""
        for name, command in self._commands.items():
            code = self._processes[name].poll() if name in self._processes else -signal.SIGKILL
            if code == -signal.SIGKILL:
                with open(f"{self.root}.{name}.out", "ab") as output:
                    self._processes[name] = subprocess.Popen(command, stdout=output, stderr=output)
            elif code:
                raise RuntimeError(f"{name} exited with {code}: see {self.root}.{name}.out")
        return self._processes[self._chief].poll() == 0

    def find(self, role: str) -> list[psutil.Process]:
        """The role's process, or for "all" every process. Empty while it restarts."""
        with contextlib.suppress(psutil.Error):
            names = self._processes if role == "all" else [role]
            return [psutil.Process(self._processes[name].pid) for name in names]
        return []

    def find_reverb(self) -> list[psutil.Process]:
        """The Reverb server, which is the replay role's only child."""
        with contextlib.suppress(psutil.Error):
            return [child for role in self.find("replay") for child in role.children()]
        return []

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def survivors(self) -> list[psutil.Process]:
        """Processes that still name this run's folder."""
        mark = f"--root_dir={self.root}"
        processes = psutil.process_iter(["cmdline"])
        return [each for each in processes if mark in " ".join(each.info["cmdline"] or []).split()]


class Supervised(Cluster):
    """`distrl train`, which restarts its own roles. "all" is the supervisor itself."""

    def __init__(self, root: pathlib.Path, flags: list[str]) -> None:
        super().__init__(root, {"train": running.command("train", f"--root_dir={root}", *flags)})

    def find(self, role: str) -> list[psutil.Process]:
        if role == "all":
            return super().find("train")
        title = f"distrl {role} "
        return [p for p in self.survivors() if " ".join(p.info["cmdline"]).startswith(title)]


class Spread(Cluster):
    """Every role on a host of its own, over TLS, with a little delay on each wire."""

    def __init__(self, root: pathlib.Path, flags: list[str], network: hosts.Network) -> None:
        key = f"{root}.key"
        subprocess.run(running.command("keygen", key), check=True, capture_output=True)
        shared = [f"--root_dir={root}", f"--cluster_key={key}"]
        joining = [*shared, f"--replay_buffer_server_address={hosts.HUB_ADDRESS}:{_PORT}"]
        wired = {role: network.add_host() for role in ROLES if role != "replay"}
        commands = {
            role: [*host.prefix, *running.command(role.partition("-")[0], *joining)]
            for role, host in wired.items()
        }
        commands["learner"] += flags
        commands["replay"] = [
            *network.hub.prefix,
            *running.command("replay", *shared, f"--reverb_port={_PORT}"),
        ]
        super().__init__(root, commands)
        self.hosts = wired
        for host in wired.values():
            host.delay_secs = 0.002
