"""The Reverb server, reachable only by those it should be."""

import contextlib
from collections.abc import Iterator

import reverb

from distrl.core import protocol
from distrl.core.network_config import NetworkConfig
from distrl.core.replay_spec import ReplaySpec
from distrl.replay import ports, tls

# Any client can ask for a checkpoint, which clears the checkpointer's folder. This cannot exist.
_NOWHERE = "/proc/self/no-reverb-checkpoints"
_MESSAGES_HELD = 4096  # Per table of messages. Older ones make way, and are asked for again.


@contextlib.contextmanager
def serve(spec: ReplaySpec, network: NetworkConfig) -> Iterator[str]:
    """Serves the tables of `spec` and those of the protocol. Yields the address for this host."""
    with contextlib.ExitStack() as stack:
        # Reverb would share a port with another server, and split the clients with it.
        ports.require_free(network.port)
        port = ports.pick_free() if network.cluster_key else network.port
        address = stack.enter_context(listening(_tables(spec), port, network.insecure_open_port))
        if network.cluster_key:
            stack.enter_context(tls.gateway(network.cluster_key, network.port, port))
        yield address


@contextlib.contextmanager
def listening(tables: list[reverb.Table], port: int, open_to_all: bool) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        server = reverb.Server(tables, port, reverb.checkpointers.DefaultCheckpointer(_NOWHERE))
        stack.callback(server.stop)
        stack.callback(ports.hang_up, port)
        if not open_to_all:
            ports.confine_to_loopback(port)
        yield f"127.0.0.1:{port}"


def _tables(spec: ReplaySpec) -> list[reverb.Table]:
    def never_blocking(name: str, size: int, max_times_sampled: int) -> reverb.Table:
        fifo, limiter = reverb.selectors.Fifo, reverb.rate_limiters.MinSize(1)
        return reverb.Table(name, fifo(), fifo(), size, limiter, max_times_sampled)

    messages = (protocol.REPORTS_TABLE, *protocol.MAILBOXES)
    return [
        never_blocking(protocol.BULLETIN_TABLE, size=1, max_times_sampled=0),
        *(never_blocking(name, _MESSAGES_HELD, max_times_sampled=1) for name in messages),
        *(reverb.Table.queue(table.name, table.capacity) for table in spec),
    ]
