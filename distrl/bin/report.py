"""Compare runs on a page of plots and tables. Name one or more runs, or folders of runs."""

import dataclasses
import sys

from distrl.bin.flags import Command, Given, section
from distrl.config import settings
from distrl.config.settings import setting
from distrl.errors import FatalError
from distrl.launch import runtime
from distrl.storage.files import open_folder


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `distrl report`."""

    out: str = setting(
        "report", "The folder to write the report to: its HTML page, plots and tables."
    )


def main(given: Given) -> None:
    options = Options(**settings.pick(Options, given))
    if not options.out or not all(given["run"]):
        raise FatalError("A folder's name is empty. For the current folder, write a dot.")
    if any(open_folder(root).remote for root in (options.out, *given["run"])):
        runtime.prepare()  # TensorFlow reads remote folders, and should do so quietly.
        runtime.hide_accelerators()
    from distrl.reporting import report  # Imported late, so no other command loads matplotlib.

    print(f"Wrote {report.write(given['run'], options.out)}")


COMMAND = Command(
    "report", __doc__, {"Flags": section(Options)}, main, ("run",), operand="run", many=True
)

if __name__ == "__main__":
    COMMAND(sys.argv[1:])
