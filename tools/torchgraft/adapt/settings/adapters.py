"""Reads `adapters/*.toml`, which say which files and tests to adapt, and how.

It also writes and reads the options line at the top of a patch, which records those settings.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from torchgraft.adapt.settings.file_settings import (
    WHOLE_FILE,
    FileSettings,
    Preamble,
    Selection,
    Substitution,
)
from torchgraft.adapt.settings.selection import single_tests, union_of
from torchgraft.adapt.sites.spelling import NEUTRAL, checked_spelling, device_of
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import join_name
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.workspace.config import ReleaseName
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.parsing import parse_json
from torchgraft.workspace.records import (
    FileFormat,
    Key,
    Parsed,
    Words,
    convert,
    not_empty,
    read_entries,
)
from torchgraft.workspace.selectors import Selector
from torchgraft.workspace.where import Where

ADAPTER_FORMAT = FileFormat("adapter")
_Spelling = Annotated[str, Parsed(str, checked_spelling)]
_ASKED_KEYS = ("asked_tests", "asked_move", "asked_keep_cpu", "asked_named")


def _selectors(texts: Sequence[str]) -> tuple[Selector, ...]:
    return tuple(map(Selector.parse, texts))


def _some_selectors(texts: Sequence[str]) -> tuple[Selector, ...]:
    return _selectors(not_empty(texts))


def _checked_substitution(each: Substitution) -> Substitution:
    try:
        if each.regex:
            re.compile(each.find).sub(each.replace, "")
    except (re.error, IndexError) as error:
        raise TorchgraftError(f"not a valid regular expression or replacement: {error}.") from error
    return each


def _checked_statement(text: str) -> str:
    try:
        parse(text.encode())
    except UnreadableSource as error:
        raise TorchgraftError(f"{text!r} is no Python statement: {error}.") from error
    return text.strip()


_Statements = tuple[Annotated[str, Parsed(str, _checked_statement)], ...]


@dataclass(frozen=True)
class Adapter:
    """One `[[adapt]]` table."""

    where: Where
    selectors: Annotated[
        tuple[Selector, ...],
        Key("tests"),
        Parsed(tuple[str, ...], _some_selectors),
    ]
    excluded: Annotated[tuple[Selector, ...], Key("exclude"), Parsed(Words, _selectors)] = ()
    releases: tuple[ReleaseName, ...] = ()
    move: bool = False
    keep_cpu: bool = False  # it implies `move`
    spelling: _Spelling | None = None
    gates: Literal["accelerator", "drop"] = "accelerator"
    rules: Annotated[tuple[str, ...] | None, Parsed(Words, tuple)] = None  # None means all
    rules_off: Annotated[Words, Key("without_rules")] = ()
    substitutions: tuple[
        Annotated[Substitution, Parsed(Substitution, _checked_substitution)], ...
    ] = ()
    preamble: _Statements = ()
    after_import_of: dict[str, _Statements] = field(default_factory=dict)
    after_imports: _Statements = ()
    before_definitions: _Statements = ()

    @cached_property
    def _by_file(self) -> dict[str, list[Selector]]:
        """The selectors of single files, of which there may be hundreds. The others are under ""."""
        found: dict[str, list[Selector]] = {}
        for each in self.selectors:
            is_one_file = re.fullmatch(r"[^*?\[]*\.py", each.path)
            found.setdefault(each.path if is_one_file else "", []).append(each)
        return found

    def holds_for(self, release: str) -> bool:
        return not self.releases or release.lower() in map(str.lower, self.releases)

    def excludes(self, path: str) -> bool:
        """Tells whether it excludes the whole file, and not only some of its tests."""
        return any(each.covers_file(path) and not each.names for each in self.excluded)

    def tests_in(self, path: str) -> list[str]:
        """Returns the names of the tests that it selects in a file. "" stands for all of them."""
        if self.excludes(path):
            return []
        wider = (each for each in self._by_file.get("", ()) if each.covers_file(path))
        return [join_name(each.names) for each in (*self._by_file.get(path, ()), *wider)]


def _resolved(adapter: Adapter, known: Collection[str]) -> Adapter:
    """Checks the names of its rules, and spells out what `rules` and `keep_cpu` imply."""
    chosen = known if adapter.rules is None else adapter.rules
    for key, names in (("rules", chosen), ("without_rules", adapter.rules_off)):
        for name in names:
            if name not in known:
                hint = did_you_mean(name, known) or f" Known: {', '.join(sorted(known))}."
                raise adapter.where.error(f"there is no rule {name!r}.{hint}", key)
    if adapter.keep_cpu and adapter.spelling not in (None, NEUTRAL):
        raise adapter.where.error("with keep_cpu, a test is given its device.", "spelling")
    off = {*adapter.rules_off, *(name for name in known if name not in chosen)}
    return replace(adapter, move=adapter.move or adapter.keep_cpu, rules_off=tuple(sorted(off)))


def all_adapters(folder: Path | None, rules: Collection[str]) -> list[Adapter]:
    """Reads the adapters for every release. `rules` are the names of the rules that exist."""
    return [
        _resolved(adapter, rules)
        for path in (toml_files(folder) if folder else ())
        for adapter in read_entries(path, "adapt", Adapter, ADAPTER_FORMAT)
    ]


def read_adapters(folder: Path | None, release: str, rules: Collection[str]) -> list[Adapter]:
    """Returns the adapters that hold for the release. The others are checked too."""
    return [each for each in all_adapters(folder, rules) if each.holds_for(release)]


def own_rule_files(folder: Path | None) -> tuple[Path, ...]:
    """Returns the files of the workspace's own rules, in `adapters/rules/`."""
    found = (folder / "rules").glob("*.py") if folder else ()
    return tuple(sorted(path for path in found if not path.name.startswith(("_", "."))))


def _spelling(path: str, adapters: Sequence[Adapter]) -> str | None:
    """Returns the spelling that the adapters of a file state. They must agree."""
    stating = [each for each in adapters if each.spelling]
    for each in stating:
        if each.spelling != stating[0].spelling:
            cause = f"another adapter of {path} has the spelling {stating[0].spelling!r}. Keep one."
            raise each.where.error(cause, "spelling")
    return stating[0].spelling if stating else None


def _preamble(adapters: Sequence[Adapter]) -> Preamble:
    by_module = (item for each in adapters for item in each.after_import_of.items())
    return Preamble(
        tuple(dict.fromkeys(text for each in adapters for text in each.preamble)),
        tuple(dict.fromkeys((module, text) for module, texts in by_module for text in texts)),
        tuple(dict.fromkeys(text for each in adapters for text in each.after_imports)),
        tuple(dict.fromkeys(text for each in adapters for text in each.before_definitions)),
    )


def file_settings(
    path: str, adapters: Sequence[Adapter], base: FileSettings
) -> FileSettings | None:
    """Adds up the adapters that cover a file. Returns None if none does."""
    covering = [(each, tests) for each in adapters if (tests := each.tests_in(path))]
    if not covering:
        return None
    excluded = [s for each, _ in covering for s in each.excluded if s.covers_file(path)]
    moved = [test for each, tests in covering if each.move for test in tests]
    return replace(
        base,
        tests=union_of([test for _, tests in covering for test in tests]),
        moved=union_of(moved),
        named=single_tests(moved),
        excluded=union_of([join_name(each.names) for each in excluded]),
        drop_gates=any(each.gates == "drop" for each, _ in covering),
        keeps_cpu=any(each.keep_cpu for each, _ in covering),
        spelling=_spelling(path, [each for each, _ in covering]) or base.spelling,
        rules_off=tuple(sorted({name for each, _ in covering for name in each.rules_off})),
        substitutions=tuple(s for each, _ in covering for s in each.substitutions),
        preamble=_preamble([each for each, _ in covering]),
    )


def _to_header(names: tuple[str, ...]) -> bool | tuple[str, ...]:
    """Returns the names of tests as the options line has them: `true` for the whole file."""
    return True if names == WHOLE_FILE else names


def _from_header(stated: bool | tuple[str, ...]) -> tuple[str, ...]:
    return WHOLE_FILE if stated is True else stated or ()


_NamesOrAll = Annotated[tuple[str, ...], Parsed(tuple[str, ...] | bool, _from_header)]


@dataclass(frozen=True)
class _HeaderOptions:
    """The keys of a patch's options line. The `asked_` ones hold `FileSettings.asked`."""

    rules: bool = True  # False if no test is selected, as in a patch of hand edits alone
    tests: tuple[str, ...] = ()
    move: _NamesOrAll = ()
    keep_cpu: _NamesOrAll = ()
    named: tuple[str, ...] = ()
    spelling: _Spelling = NEUTRAL
    exclude: tuple[str, ...] = ()
    drop_gates: bool = False
    without_rules: tuple[str, ...] = ()
    backend: str | None = None
    asked_tests: _NamesOrAll = ()
    asked_move: _NamesOrAll = ()
    asked_keep_cpu: _NamesOrAll = ()
    asked_named: tuple[str, ...] = ()


def header_options(settings: FileSettings) -> dict[str, Any]:
    """Returns the settings that differ from a plain `adapt`, for the top of a patch."""
    if not settings.tests:
        return {"rules": False}
    # Another release has none of this one's decisions, and must not move what a run has refuted.
    refuted = {name for name, _ in settings.taken_back}
    named, asked = (
        tuple(name for name in each if name not in refuted)
        for each in (settings.named, settings.asked.named)
    )
    options = {
        "tests": () if settings.tests == ("",) else settings.tests,
        "move": _to_header(settings.moved),
        "keep_cpu": settings.keeps_cpu and _to_header(settings.keeps_cpu_for),
        "named": named,
        "spelling": settings.moved and device_of(settings.spelling) and settings.spelling,
        "exclude": settings.excluded,
        "drop_gates": settings.drop_gates,
        "without_rules": settings.rules_off,
        "backend": settings.asked_backend,
        **dict(
            zip(_ASKED_KEYS, map(_to_header, settings.asked._replace(named=asked)), strict=True)
        ),
    }
    return {name: value for name, value in options.items() if value}


def settings_from_header(line: str, where: str, base: FileSettings) -> FileSettings:
    """Returns the settings that the options line at the top of a patch records."""
    options = convert(parse_json(line or "{}", where), _HeaderOptions, Where(where))
    return replace(
        base,
        tests=(options.tests or WHOLE_FILE) if options.rules else (),
        moved=options.move,
        named=options.named,
        spelling=options.spelling,
        excluded=options.exclude,
        drop_gates=options.drop_gates,
        keeps_cpu=bool(options.keep_cpu),
        keeps_cpu_for=options.keep_cpu or WHOLE_FILE,
        asked=Selection(
            options.asked_tests, options.asked_move, options.asked_keep_cpu, options.asked_named
        ),
        rules_off=options.without_rules,
        asked_backend=options.backend,
    )
