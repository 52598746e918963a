"""Defines the settings with which one process reaches or hosts the replay server."""

import dataclasses
import re

from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError

DEFAULT_PORT = 8008


@dataclasses.dataclass(frozen=True)
class ClusterConfig:
    """The network settings of one process. They are never saved with a run."""

    replay_buffer_server_address: str | None = setting(
        None, "Address of the replay server to connect to, as HOST:PORT."
    )
    reverb_port: int | None = setting(
        None,
        "Port that the replay server listens on. Unset: distrl train picks a free port, and "
        f"other commands use {DEFAULT_PORT}.",
        at_least=1,
        at_most=65_535,
    )
    cluster_key: str | None = setting(
        None,
        "Key file from distrl keygen. Hosts that have the same key can join the run, over TLS.",
    )
    insecure_open_port: bool = setting(
        False, "Open the replay server's port to every host, with no key and no encryption."
    )
    reverb_env: str | None = setting(
        None,
        "Folder in which distrl setup installed the replay server (Reverb). Unset: a folder in "
        "your user cache.",
        rare=True,
    )
    connect_timeout_secs: float = setting(
        300.0,
        "Seconds that a process waits for the replay server, the learner or at least one actor "
        "before it gives up.",
        above=0,
    )

    def __post_init__(self) -> None:
        settings.check(self)
        address = self.replay_buffer_server_address
        if address is not None:
            match = re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):(\d+)", address)
            if not match or not 0 < int(match[2]) < 2**16:
                raise FatalError(
                    f"--replay_buffer_server_address must be HOST:PORT, not {address!r}."
                )
            if self.reverb_port or self.insecure_open_port or self.reverb_env:
                raise FatalError(
                    "--reverb_port, --insecure_open_port and --reverb_env are for the process that "
                    "hosts replay; --replay_buffer_server_address says that another one does."
                )
        if self.cluster_key and self.insecure_open_port:
            raise FatalError("Give --cluster_key or --insecure_open_port, not both.")

    @property
    def port(self) -> int:
        """The port to listen on, if this process hosts the replay server."""
        return self.reverb_port or DEFAULT_PORT

    @property
    def address(self) -> str:
        """The replay server's HOST:PORT. If none was given, the server is on this machine."""
        return self.replay_buffer_server_address or f"127.0.0.1:{self.port}"
