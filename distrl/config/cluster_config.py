"""How one process finds or offers the replay server. Never saved with a run."""

import dataclasses
import re

from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError

DEFAULT_PORT = 8008


@dataclasses.dataclass(frozen=True)
class ClusterConfig:
    """Network"""

    replay_buffer_server_address: str | None = setting(None, "The replay server, as HOST:PORT.")
    reverb_port: int | None = setting(
        None,
        f"Port to serve replay on. Unset: {DEFAULT_PORT}, or for train a free one.",
        at_least=1,
        at_most=65_535,
    )
    cluster_key: str | None = setting(None, "Key file from keygen; lets other hosts in, over TLS.")
    insecure_open_port: bool = setting(False, "Let any host in, with no key and no encryption.")
    reverb_env: str | None = setting(
        None, "The replay service's folder, from distrl setup. Unset: your cache.", rare=True
    )
    connect_timeout_secs: float = setting(300.0, "How long to wait for another role.", above=0)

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
        return self.reverb_port or DEFAULT_PORT

    @property
    def address(self) -> str:
        return self.replay_buffer_server_address or f"127.0.0.1:{self.port}"
