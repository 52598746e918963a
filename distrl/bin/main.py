"""The `distrl` command."""

import difflib
import sys

import distrl
from distrl.bin import (
    actor,
    check,
    eval,
    evaluator,
    export,
    keygen,
    learner,
    replay,
    report,
    setup,
    status,
    train,
)
from distrl.errors import FatalError
from distrl.system import process

COMMANDS = {
    module.COMMAND.name: module.COMMAND
    for module in (
        train,
        check,
        eval,
        export,
        report,
        status,
        replay,
        learner,
        actor,
        evaluator,
        keygen,
        setup,
    )
}


def main() -> None:
    """Runs the subcommand that the first argument names, or lists the subcommands."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        COMMANDS[name](arguments)
    elif name in ("--help", "-h", "help"):
        print("Usage: distrl COMMAND [flags]\n")
        for command in COMMANDS.values():
            print(f"  {command.name:10} {command.summary.partition('. ')[0].rstrip('.')}.")
        print("\ndistrl COMMAND --help lists a command's flags.")
    elif name == "--version":
        print(f"distrl {distrl.__version__}")
    else:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean {close[0]}?" if close else "See distrl --help."
        process.print_error(process.describe(FatalError(f"Unknown command {name!r}. {hint}")))
        sys.exit(FatalError.exit_code)
