"""Makes absl flags and a short help page from settings dataclasses."""

import dataclasses
import difflib
import os
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from absl import flags

from distrl.config import settings
from distrl.config.settings import Setting
from distrl.errors import DistrlError, FatalError, Interrupted
from distrl.system import process

type Given = dict[str, Any]  # The flags that were given, by name.
type Sections = dict[str, list[Setting]]  # The flags under each heading of the help page.

ROOT_DIR = Setting(
    "The run folder, which holds the run's settings, checkpoints, policies and metrics.",
    None,
    name="root_dir",
    kind=str,
)
# Maps other trainers' names for flags to distrl's, for the hint about an unknown flag.
_ELSEWHERE = {
    "gamma": "discount_factor",
    "tau": "target_update_tau",
    "lr": "learning_rate",
    "buffer_size": "replay_capacity",
}
_HELP = {"--help", "-h", "--helpfull", "--helpshort"}


@dataclasses.dataclass(frozen=True)
class Command:
    """One subcommand of `distrl`. Calling it parses the arguments, runs `action` and exits."""

    name: str
    summary: str
    sections: Sections
    action: Callable[[Given], None]
    required: tuple[str, ...] = ()
    operand: str | None = None  # The name of an argument that is not a flag.
    many: bool = False  # Whether the operand is a list of one or more.
    # Returns the sections that the help page shows, given the other flags.
    for_help: Callable[[Sections, Given], Sections] = lambda sections, _: sections
    # Returns the flags of a user's algorithm, given the known flags. Called only if one is unknown.
    own_flags: Callable[[Given], list[Setting]] = lambda _: []

    def __call__(self, arguments: list[str]) -> NoReturn:
        for number in process.STOP_SIGNALS:
            signal.signal(number, _interrupt)
        try:
            if _HELP & set(arguments):
                given = self._read([each for each in arguments if each not in _HELP])
                print(self.help(self.for_help(self.sections, given), "--helpfull" in arguments))
            else:
                self.action(self.parse(arguments))
        except DistrlError as error:
            process.print_error(process.describe(error))
            sys.exit(error.exit_code)
        sys.exit(0)

    def parse(self, arguments: list[str]) -> Given:
        """Returns the flags given. Raises `FatalError` if one is unknown, invalid or missing."""
        given = self._read(arguments)
        for name in self.required:
            if not given.get(name):
                raise FatalError(
                    f"{name.upper() if name == self.operand else '--' + name} is required."
                )
        return given

    def _read(self, arguments: list[str]) -> Given:
        declared = {each.name: each for section in self.sections.values() for each in section}
        given, operands = self._split(arguments, declared, known_only=True)
        if any(each.startswith("-") for each in operands):
            declared = {each.name: each for each in self.own_flags(given)} | declared
            given, operands = self._split(arguments, declared, known_only=False)
        if self.operand and self.many:
            given[self.operand], operands = operands, []
        elif self.operand and operands:
            given[self.operand] = operands.pop(0)
        if operands:
            raise FatalError(f"Unexpected argument {operands[0]!r}. Flags look like --name=value.")
        return given

    def _split(
        self, arguments: list[str], declared: dict[str, Setting], *, known_only: bool
    ) -> tuple[Given, list[str]]:
        """Returns the `declared` flags that were given, and the other arguments.

        An undeclared flag is among the others if `known_only` is true, and is otherwise an error.
        """
        values, holders = flags.FlagValues(), {}
        values.set_gnu_getopt()
        for name, each in declared.items():
            define = flags.DEFINE_bool if each.kind is bool else flags.DEFINE_string
            holders[name] = define(name, None, each.help, flag_values=values)
        try:
            _, *others = values(["distrl", *_with_flagfiles(values, arguments)], known_only)
        except flags.UnrecognizedFlagError as error:
            raise FatalError(self._unknown(error.flagname, declared)) from None
        except flags.Error as error:
            raise FatalError(f"{str(error).removeprefix('ERROR:: ').rstrip('.')}.") from None
        present = {name: holder.value for name, holder in holders.items() if holder.present}
        return {name: declared[name].parse(text) for name, text in present.items()}, others

    def help(self, sections: Sections, full: bool) -> str:
        """Returns the help page as text. Flags marked `rare` are listed only if `full` is true."""
        needed = [
            n.upper() + "..." * self.many if n == self.operand else f"--{n}=..."
            for n in self.required
        ]
        optional = ["[flags] [--flagfile=FILE]"] if self.sections else []
        lines = [" ".join(["Usage: distrl", self.name, *needed, *optional]), "", self.summary]
        width = max(shutil.get_terminal_size((100, 0)).columns, 80)
        for heading, section in sections.items():
            shown = [each for each in section if full or not each.rare]
            lines += ["", f"{heading}:"] if shown else []
            for each in shown:
                default = "" if each.default in (None, ()) else f"={settings.show(each.default)}"
                flag = f"  --{each.name}{default} ".ljust(36)
                lines += textwrap.wrap(
                    each.help, width, initial_indent=flag, subsequent_indent=" " * 36
                )
        if not full and (hidden := sum(e.rare for part in sections.values() for e in part)):
            lines += ["", f"--helpfull shows {hidden} more."]
        return "\n".join(lines)

    def _unknown(self, name: str, known: Iterable[str]) -> str:
        if " " in name:
            return f"Unknown flag --{name}. In a flagfile, write --name=value."
        close = difflib.get_close_matches(_ELSEWHERE.get(name, name.lower()), known, n=1)
        hint = f"Did you mean --{close[0]}?" if close else f"See distrl {self.name} --help."
        return f"Unknown flag --{name}. {hint}"


def section(cls: type, *names: str) -> list[Setting]:
    """Returns the named settings of a dataclass, or all of them if none is named."""
    return [each for each in settings.settings_of(cls) if each.name in names or not names]


def _interrupt(number: int, _: object) -> None:
    """Exits at once on a signal that arrives before a role has started.

    There is nothing to clean up yet, and an import in progress might swallow an exception.
    """
    error = Interrupted(number)
    process.print_error(process.describe(error))
    os._exit(error.exit_code)


def _with_flagfiles(values: flags.FlagValues, arguments: list[str]) -> list[str]:
    try:
        expanded = values.read_flags_from_files(arguments, force_gnu=True)
    except UnicodeDecodeError:
        raise FatalError("A --flagfile is not UTF-8 text. Save it as UTF-8.") from None
    # absl leaves a byte-order mark on the first line, and indented comments in.
    lines = [argument.removeprefix("\ufeff") for argument in expanded]
    pairs = zip(expanded, lines, strict=True)
    return [line for raw, line in pairs if raw in arguments or line[:1] not in ("", "#")]
