"""Runs `distrl train` in the process that `distrl.train` starts, and reports to the caller."""

import pickle
import signal
import socket
import sys

from distrl.bin import train
from distrl.errors import DistrlError
from distrl.storage import records, results
from distrl.storage.files import open_folder
from distrl.system import child, handover, process
from distrl.system.channel import Channel, Message

_MAX_ERROR_CHARACTERS = 20_000  # An error's text must fit in one message.


def main() -> None:
    """Reads the pickled request from stdin, trains, and sends back the result or the error."""
    for number in process.STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Until a role starts there is nothing to clean up.
    caller, descriptor, has_callbacks, flags, pickles = pickle.load(sys.stdin.buffer)
    child.end_with(caller, signal.SIGTERM)
    handover.PICKLES.update(pickles)
    channel = Channel(socket.socket(fileno=descriptor))
    channel.socket.set_inheritable(False)
    try:
        given = train.COMMAND.parse(flags)
        train.main(given, channel if has_callbacks else None)
        channel.send({"result": _result(given["root_dir"])})
    except DistrlError as error:
        channel.send({"error": str(error)[:_MAX_ERROR_CHARACTERS], "exit_code": error.exit_code})


def _result(root_dir: str) -> Message:
    folder = open_folder(root_dir)
    if (result := results.read(folder)) is None:
        raise DistrlError(f"The run ended, but {folder.path(records.RESULT)} is missing.")
    return result | {"root_dir": folder.root, "policy_dir": folder.path(records.EXPORTS["greedy"])}
