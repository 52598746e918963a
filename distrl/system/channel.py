"""Carries JSON messages between the caller of `distrl.train` and the processes of its run."""

import json
import socket
from typing import Any

type Message = dict[str, Any]

_MAX_BYTES = 2**20  # More than Linux lets one packet hold by default.


class Channel:
    """One end of a two-way connection between local processes.

    A message arrives whole or not at all, so a restarted learner can reuse a dead learner's end.
    """

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        """Returns the two ends of a new channel."""
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(near), cls(far)

    def send(self, message: Message) -> None:
        """Sends `message`, or drops it if the other end is closed, which `receive` reports."""
        try:
            self.socket.send(json.dumps(message).encode(), socket.MSG_NOSIGNAL)
        except ConnectionError:
            return

    def receive(self, timeout_secs: float) -> Message | None:
        """Returns the next message, or None on timeout. Raises EOFError if the other end closed."""
        self.socket.settimeout(timeout_secs)
        try:
            data = self.socket.recv(_MAX_BYTES)
        except TimeoutError:
            return None
        except ConnectionResetError:
            # The peer closed without reading our messages, but its own may still be queued.
            return self.receive(timeout_secs)
        if not data:
            raise EOFError
        return json.loads(data)

    def close(self) -> None:
        """Closes this process's copy of this end."""
        self.socket.close()
