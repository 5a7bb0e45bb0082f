"""Reads TOML and JSON into dataclasses, and turns dataclasses into plain values.

msgspec checks and converts each value. This module first forgives what people write: one item in
place of a list, a choice in any letter case, a null for a missing key. It then words what msgspec
refuses, with the file and the line.

A field with `compare=False` is not read from the file. One of type `Where` gets its table's place.
msgspec is imported on first use, so that a verb which reads no record does not wait for it.
"""

from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import EnumType
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.workspace.limits import LARGEST_JSON
from torchgraft.workspace.parsing import parse_json, parse_toml
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where, briefly

T = TypeVar("T")
_TYPE_NAMES = {
    list: "a list",
    tuple: "a list",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
}


@dataclass(frozen=True)
class FileFormat:
    """A kind of file, as messages name it, and the newest version of it that can be read."""

    name: str
    version: int = 1

    def check(self, top: object, where: Where) -> None:
        """Refuses a file whose `version` is newer."""
        stated = convert(top, dict, where).get("version")
        if stated is not None and _checked(stated, int, where, "version", None) > self.version:
            raise where.error(
                f"this is version {stated} of the {self.name} format, and this torchgraft knows "
                f"versions up to {self.version}. Upgrade torchgraft.",
                "version",
            )


@dataclass(frozen=True)
class Key:
    """Marks a field, in `Annotated`, whose key in the file is not the field's own name."""

    name: str


@dataclass(frozen=True)
class Parsed:
    """Marks a type, in `Annotated`, that the file holds as a `source` for `parse` to convert.

    `parse` may raise ValueError with the words that follow the key, as "must be above 0", or
    TorchgraftError with a whole sentence.
    """

    source: Any
    parse: Callable[[Any], object]


class BadItem(TorchgraftError):
    """An error about one item of a list, so that the message can name the item's own line."""

    def __init__(self, cause: str, item: str) -> None:
        super().__init__(cause)
        self.item = item


def not_empty(value: T) -> T:
    if not value:
        raise ValueError("is missing")
    return value


def _positive(number: float) -> float:
    if not number > 0:
        raise ValueError(f"must be above 0, not {number:g}")
    return number


def _stripped(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, texts)))


Text = Annotated[str, Parsed(str, not_empty)]
Positive = Annotated[float, Parsed(float, _positive)]
# Names and paths, without the spaces around them.
Word = Annotated[str, Parsed(str, str.strip)]
Words = Annotated[tuple[str, ...], Parsed(tuple[str, ...], _stripped)]


@cache
def _fields(record: type) -> dict[str, tuple[str, Any, bool]]:
    """Maps each key to its field's name, its type, and whether it has no default."""
    hints, found = get_type_hints(record, include_extras=True), {}
    for each in fields(record):
        keys = [mark.name for mark in get_args(hints[each.name]) if isinstance(mark, Key)]
        if each.compare or hints[each.name] is Where:
            is_required = each.default is MISSING and each.default_factory is MISSING
            found[keys[0] if keys else each.name] = each.name, hints[each.name], is_required
    return found


def _choices(kind: Any) -> tuple[Any, ...]:
    if isinstance(kind, EnumType):
        return tuple(kind)
    return get_args(kind) if get_origin(kind) is Literal else ()


def _is_table(kind: Any) -> bool:
    return is_dataclass(kind) or dict in (kind, get_origin(kind))


def _refuse_unknown(table: Collection[Any], known: Collection[str], where: Where) -> None:
    for key in table:
        if key not in known:
            hint = did_you_mean(str(key)[:100], known) or f" Known keys: {', '.join(known)}."
            raise where.error(f"unknown key {briefly(key)}.{hint}", str(key))


def _record(
    table: dict[Any, Any], kind: Any, where: Where, also: Collection[str] | None, **given: object
) -> Any:
    given |= {name: where for name, hint, _ in _fields(kind).values() if hint is Where}
    wanted = {key: field for key, field in _fields(kind).items() if field[0] not in given}
    if also is not None:
        _refuse_unknown(table, [*also, *wanted], where)
    for key, (name, hint, is_required) in wanted.items():
        if table.get(key) is not None:
            given[name] = _checked(table[key], hint, where, key, None if also is None else ())
        elif is_required and NoneType in get_args(hint):
            given[name] = None
        elif is_required:
            raise where.error(f"{key} is missing.")
    # msgspec would leave the defaults out of `vars`, and so out of all that is written.
    return kind(**given)


def _tidied(
    value: Any, kind: Any, where: Where, key: str, also: Collection[str] | None, number: int
) -> object:
    """Returns `value` in the shape that msgspec expects of `kind`, with its parts checked."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(value, dict) and _is_table(kind):
        inside = where.within(key, number) if key else where
        if is_dataclass(kind):
            return _record(value, kind, inside, also)
        if not parts or parts[1] is Any:
            return value
        if known := _choices(parts[0]):
            _refuse_unknown(value, known, inside)
        return {
            _checked(name, parts[0], inside, name, also): _checked(v, parts[1], inside, name, also)
            for name, v in value.items()
        }
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return [_checked(each, parts[0], where, key, also, n) for n, each in enumerate(value, 1)]
    if origin in (list, tuple) and isinstance(value, dict if _is_table(parts[0]) else str | dict):
        return [_checked(value, parts[0], where, key, also)]
    if isinstance(value, str) and kind is Path:
        return Path(value)
    return value.strip().lower() if isinstance(value, str) and _choices(kind) else value


def wrong_choice(key: str, value: object, choices: Collection[str]) -> str:
    hint = did_you_mean(str(value)[:100], choices)
    return f"{key} is {briefly(value)}. Choose from: {', '.join(choices)}.{hint}"


def _refusal(value: object, kind: Any, key: str, number: int) -> str:
    if choices := _choices(kind):
        return wrong_choice(key, value, choices)
    wanted = "a table" if _is_table(kind) else _TYPE_NAMES.get(get_origin(kind) or kind)
    subject = f"{key} must {'hold' if number else 'be'}" if key else "expected"
    return f"{subject} {wanted or 'text in quotes'}, not {briefly(value)}."


def _may_be_blank(members: tuple[Any, ...]) -> bool:
    """Returns whether a union is an optional name, path or choice, for which blank means None."""
    first = members[0]
    is_name = get_origin(first) is Annotated and get_args(first)[0] is str
    return NoneType in members and bool(is_name or first is Path or _choices(first))


def _member(value: object, union: Any) -> Any:
    """Returns the member of a union that has the shape of `value`, or else the first."""
    members = get_args(union)
    if isinstance(value, str) and not value.strip() and _may_be_blank(members):
        return NoneType
    alike = (m for m in members if m is type(value) or (isinstance(value, dict) and _is_table(m)))
    return next(alike, members[0])


def _checked(
    value: Any, kind: Any, where: Where, key: str, also: Collection[str] | None, number: int = 0
) -> Any:
    """Converts the value of `key` in the table at `where`, or the item of that `number` in it."""
    import msgspec

    if get_origin(kind) in (Union, UnionType):
        member = _member(value, kind)
        return None if member is NoneType else _checked(value, member, where, key, also, number)
    if get_origin(kind) is Annotated:
        plain, *marks = get_args(kind)
        parsed = next((mark for mark in marks if isinstance(mark, Parsed)), None)
        source = _checked(value, parsed.source if parsed else plain, where, key, also, number)
        try:
            return parsed.parse(source) if parsed else source
        except ValueError as error:
            raise where.error(f"{key} {error}.", key) from error
        except TorchgraftError as error:
            raise where.error(str(error), key, getattr(error, "item", "")) from error
    try:
        return msgspec.convert(_tidied(value, kind, where, key, also, number), kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise where.error(_refusal(value, kind, key, number), key) from error


def convert(
    value: object, kind: type[T], where: Where, also: Collection[str] | None = None, **given: object
) -> T:
    """Converts a parsed table to `kind`. `given` has the fields that the table does not hold.

    Unknown keys are ignored. With `also`, they are refused, except those that it lists.
    """
    record: T = (
        _record(convert(value, dict, where), kind, where, also, **given)
        if given
        else _checked(value, kind, where, "", also)
    )
    return record


def read_toml(path: Path, kind: type[T], form: FileFormat) -> T:
    """Reads a file that people edit, so an unknown key is refused."""
    form.check(top := parse_toml(path), Where.file(path))
    return convert(top, kind, Where.file(path), ["version"])


def read_entries(path: Path, key: str, kind: type[T], form: FileFormat) -> list[T]:
    """Reads a TOML file that holds only its version and tables named `[[key]]`."""
    form.check(top := parse_toml(path), Where.file(path))
    _refuse_unknown(top, ["version", key], Where.file(path))
    return list(_checked(top.get(key, []), list[kind], Where.file(path), key, ()))  # type: ignore[valid-type]


def parse_record(text: str, kind: type[T], where: Where, form: FileFormat | None = None) -> T:
    """Parses JSON that torchgraft wrote. Unknown keys are ignored: a later release may add some."""
    top = parse_json(text, where.label)
    if form:
        form.check(top, where)
    return convert(top, kind, where)


def read_json(
    path: Path, kind: type[T], form: FileFormat | None = None, largest: int = LARGEST_JSON
) -> T:
    return parse_record(read_text(path, largest), kind, Where.file(path), form)


def convert_row(row: dict[str, Any], kind: type[T], where: Where) -> T:
    """Converts as `convert` does, but faster. `kind` must have slots, and no `Key` or `Parsed`."""
    import msgspec

    try:
        return msgspec.convert({key: v for key, v in row.items() if v is not None}, kind)
    except (msgspec.ValidationError, UnicodeError):
        return convert(row, kind, where)


def plain(record: object) -> Any:
    """Returns a record as dicts, lists and text, which `json` and `tomli_w` can write."""
    import msgspec

    return msgspec.to_builtins(record, enc_hook=str)
