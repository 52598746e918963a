"""JSON messages between the caller of `distrl.train` and the processes of its run."""

import json
import socket
from typing import Any

type Message = dict[str, Any]

_MAX_BYTES = 2**20  # More than Linux lets one packet hold by default.


class Channel:
    """Messages arrive whole or not at all, so a new learner can take over a dead one's end."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(near), cls(far)

    def send(self, message: Message) -> None:
        """To a closed channel, it does nothing: `receive` tells of that."""
        try:
            self.socket.send(json.dumps(message).encode(), socket.MSG_NOSIGNAL)
        except ConnectionError:
            return

    def receive(self, timeout_secs: float) -> Message | None:
        """None if nothing came in time. Raises EOFError once the other end is closed."""
        self.socket.settimeout(timeout_secs)
        try:
            data = self.socket.recv(_MAX_BYTES)
        except TimeoutError:
            return None
        except ConnectionResetError:
            return self.receive(timeout_secs)  # It left ours unread, but its own may be waiting.
        if not data:
            raise EOFError
        return json.loads(data)

    def close(self) -> None:
        self.socket.close()
