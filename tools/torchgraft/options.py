"""Declares the options of verbs, and checks what a user gives for them.

A verb's options are one frozen dataclass. A field that is annotated with a `Flag` or an `Argument`
is a parameter of the command, and every field is a parameter of the verb's method in `Project`.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from torchgraft.errors import TorchgraftError

Options = TypeVar("Options")
PathLike = str | os.PathLike[str]
# A field of this name is no option. It gets the names of the options that the user gave.
GIVEN = "given"


@dataclass(frozen=True)
class Flag:
    """How the command spells and explains an option, and which values the option takes."""

    help: str
    metavar: str = ""
    spelt: str = ""  # as in "-j --jobs"; by default, the field's name with dashes
    may_be_zero: bool = False  # other numbers must be above 0
    most: float | None = None
    parse: Callable[[Any], Any] | None = None  # checks the value further, and returns it
    # These two are for `run`, whose shortcuts must know what a flag does.
    judges: bool = False  # it changes how a test ends, but not which ops it reaches
    narrows: bool = False  # it leaves out tests of the selected files


class Argument(Flag):
    """An option that is given by its position."""


@dataclass(frozen=True)
class Option:
    """One field of a verb's options."""

    name: str
    default: Any  # `MISSING` if the option is required
    item: Any  # the type of its value, or of each value of a list
    count: int  # of its values: 1, 2 for a pair, or -1 for any number
    flag: Flag | None  # None if only Python can pass it

    @property
    def spellings(self) -> list[str]:
        spelt = self.flag.spelt.split() if self.flag else []
        return spelt or [f"--{self.name.strip('_').replace('_', '-')}"]

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.item) if get_origin(self.item) is Literal else ()

    def words(self, value: Any) -> list[str]:
        """Returns the words that give this value on a command line. There are none for no value."""
        flag = self.spellings[-1]
        if isinstance(value, bool) or not value:
            return [flag] if value else []
        items = value if isinstance(value, tuple) else [value]
        texts = (f"{each:g}" if isinstance(each, float) else str(each) for each in items)
        return [word for text in texts for word in (flag, text)]

    def parse(self, value: Any) -> Any:
        """Returns the value in the field's type. One text counts as a list of one."""
        if self.count == 1:
            value = self._parse_item(value)
        else:
            many = [value] if isinstance(value, str | os.PathLike) else value
            value = tuple(map(self._parse_item, many))
            if self.count not in (-1, len(value)):
                raise TorchgraftError(f"{self.spellings[-1]} takes {self.count} values.")
        return self.flag.parse(value) if self.flag and self.flag.parse else value

    def _parse_item(self, value: Any) -> Any:
        if self.choices:
            check_choice(self.spellings[-1], value, self.choices)
        if self.flag and self.item in (int, float):
            _check_range(self.spellings[-1], value, self.flag)
        convert = {Path: Path, str: os.fspath}.get(self.item)
        return convert(value) if convert else value  # type: ignore[operator]


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise TorchgraftError(f"{name} is {value!r}. Choose from: {', '.join(choices)}.")


def _check_range(name: str, value: float, flag: Flag) -> None:
    if not (value > 0 or (flag.may_be_zero and value == 0)):
        least = "0 or more" if flag.may_be_zero else "above 0"
        raise TorchgraftError(f"{name} must be {least}, not {value}.")
    if flag.most is not None and value > flag.most:
        raise TorchgraftError(f"{name} must be at most {flag.most:g}, not {value}.")


def options_of(kind: type[Any]) -> Iterator[Option]:
    """Yields the fields of a class of options, with their annotations taken apart."""
    for field in fields(kind):
        hint, flag = (
            get_args(field.type) if get_origin(field.type) is Annotated else (field.type, None)
        )
        if get_origin(hint) in (Union, UnionType):
            (hint,) = set(get_args(hint)) - {NoneType}
        count = 1
        if get_origin(hint) is tuple:
            hint, *others = get_args(hint)
            count = -1 if others == [...] else 1 + len(others)
        if field.name != GIVEN:
            yield Option(field.name, field.default, hint, count, flag)


def parse_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Makes a verb's options from the values that a user gave. None counts as not given."""
    values = {}
    for option in options_of(kind):
        if given.get(option.name) is not None:
            values[option.name] = option.parse(given[option.name])
        elif option.default is MISSING:
            raise TorchgraftError(f"Give a value for {option.name}.")
    if hasattr(kind, GIVEN):
        values[GIVEN] = frozenset(values)
    return kind(**values)
