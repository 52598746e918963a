"""Declares settings as dataclass fields, and checks their values."""

import copy
import dataclasses
import functools
import json
import math
import shlex
import typing
from collections.abc import Iterator
from typing import Any

from distrl.errors import FatalError


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field of a settings dataclass. Ranges apply to each element of a tuple."""

    help: str
    default: Any
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    choices: tuple[str, ...] = ()
    fixed: bool = False  # Cannot change once a run has started.
    rare: bool = False  # Shown by --helpfull only.
    replaces: str | None = None  # For a schedule: the plain setting that it takes the place of.
    inherited: bool = False  # A warm start copies the value from the earlier run.
    # `settings_of` fills in the rest from the dataclass field.
    name: str = ""
    kind: type = object
    optional: bool = False

    def from_json(self, value: Any) -> Any:
        """Returns a value from JSON with lists as tuples, and whole floats as ints where needed."""
        if self.kind is int and type(value) is float and value.is_integer():
            return int(value)
        return tuple(value) if isinstance(value, list) else value

    def parse(self, text: Any) -> Any:
        """Returns the value of the flag text `text`. Raises `FatalError` if it is not valid."""
        value: Any = text
        if isinstance(text, str):
            try:
                if self.optional and text.lower() == "none":
                    value = None
                elif self.kind is tuple:
                    value = tuple(map(_integer, text.strip("()[] ").replace(",", " ").split()))
                elif self.optional and not text:
                    value = None
                elif self.kind is bool:
                    value = json.loads(text)
                elif self.kind is dict:
                    value = json.loads(text) or None
                elif self.kind is not str:
                    value = _integer(text) if self.kind is int else float(text)
                elif self.choices:
                    value = text.lower()
            except ValueError:
                pass  # The check below raises an error that names the flag.
        self.check(value)
        return value

    def check(self, value: Any) -> None:
        """Raises `FatalError` if `value` has the wrong type, or is out of range or not a choice."""
        if value is None and self.optional:
            return
        if not _is_a(value, self.kind):
            raise FatalError(f"--{self.name} must be {KIND_NAMES[self.kind]}, not {value!r}.")
        for element in value if self.kind is tuple else [value]:
            if requirement := self._unmet_by(element):
                raise FatalError(f"--{self.name} must be {requirement}, not {show(value)}.")

    def _unmet_by(self, value: Any) -> str | None:
        if self.choices and value not in self.choices:
            return "one of " + ", ".join(self.choices + ("none",) * self.optional)
        if self.at_least is not None and value < self.at_least:
            return f"at least {self.at_least}"
        if self.above is not None and value <= self.above:
            return f"above {self.above}"
        if self.at_most is not None and value > self.at_most:
            return f"at most {self.at_most}"
        return None


KIND_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "whole numbers separated by commas",
    dict: "a JSON object, such as '{\"name\": 1}'",
}

_type_hints = functools.cache(typing.get_type_hints)


def setting(default: Any, help: str, **constraints: Any) -> Any:
    """Returns a dataclass field with help text and any constraints that `Setting` lists."""
    declared = Setting(help, default, **constraints)
    return dataclasses.field(default=default, metadata={"setting": declared})


def settings_of(cls: Any) -> Iterator[Setting]:
    """Yields the settings of a dataclass in order, without those of nested dataclasses."""
    hints = _type_hints(cls if isinstance(cls, type) else type(cls))
    for field in dataclasses.fields(cls):
        if declared := field.metadata.get("setting"):
            hint = hints[field.name]
            optional = type(None) in typing.get_args(hint)
            hint = typing.get_args(hint)[0] if optional else hint
            kind = typing.get_origin(hint) or hint
            yield copy.replace(declared, name=field.name, kind=kind, optional=optional)


def schedules_of(cls: Any) -> dict[str, str]:
    """Maps each setting that a schedule can replace to the name of that schedule."""
    return {each.replaces: each.name for each in settings_of(cls) if each.replaces}


def values_of(instance: Any) -> dict[str, Any]:
    """Returns the value of each setting of a dataclass instance, by name."""
    return {each.name: getattr(instance, each.name) for each in settings_of(instance)}


def pick(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries of `values` that are settings of the dataclass `cls`."""
    return {each.name: values[each.name] for each in settings_of(cls) if each.name in values}


def from_saved[T](cls: type[T], values: dict[str, Any]) -> T:
    """Returns an instance of `cls` from `values`, read from JSON. Other keys are ignored."""
    saved = (each for each in settings_of(cls) if each.name in values)
    return cls(**{each.name: each.from_json(values[each.name]) for each in saved})


def check(instance: Any) -> None:
    """Raises `FatalError` if any setting of a dataclass instance has an invalid value."""
    for each in settings_of(instance):
        each.check(getattr(instance, each.name))


def show(value: Any) -> str:
    """Returns a value as it would be typed after its flag."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True)
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_flags(values: dict[str, Any]) -> list[str]:
    """Returns `values` as `--name=value` arguments, without shell quoting."""
    return [f"--{name}={show(value)}" for name, value in values.items()]


def as_typed(values: dict[str, Any]) -> str:
    """Returns `values` as one line of flags, quoted for pasting into a shell."""
    return " ".join(f"--{name}={shlex.quote(show(value))}" for name, value in values.items())


def _integer(text: str) -> int:
    """Parses a whole number, which may be written like 1e6."""
    if "e" in text.lower() and float(text).is_integer():
        return int(float(text))
    return int(text)


def _is_a(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    if kind is tuple:
        return type(value) is tuple and all(type(element) is int for element in value)
    return type(value) is kind
