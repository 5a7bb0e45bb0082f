"""`adapters/*.toml`: which files and tests to adapt, and how."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torchgraft.adapt.judging.stage import WHOLE_FILE, FileSettings, Selection, Substitution
from torchgraft.adapt.settings.selection import joined
from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.ids import join_name
from torchgraft.workspace.releases import release_name
from torchgraft.workspace.selectors import Selector
from torchgraft.workspace.tables import Spot, Table, read_toml, toml_files

ADAPTER_VERSION = 1
_ASKED_KEYS = ("asked_tests", "asked_move", "asked_keep_cpu")


@dataclass(frozen=True)
class Adapter:
    where: str
    selectors: tuple[Selector, ...]
    excluded: tuple[Selector, ...] = ()
    move: bool = False
    drop_gates: bool = False
    rules_off: tuple[str, ...] = ()
    substitutions: tuple[Substitution, ...] = ()
    releases: tuple[str, ...] = ()
    spot: Spot | None = field(default=None, compare=False)
    keep_cpu: bool = False

    def holds_for(self, release: str) -> bool:
        return not self.releases or release.lower() in map(str.lower, self.releases)

    def located(self, cause: str, key: str) -> str:
        return Table({}, self.where, self.spot).located(cause, key)

    def excludes(self, path: str) -> bool:
        return any(each.covers_file(path) and not each.names for each in self.excluded)

    def tests_in(self, path: str) -> list[str]:
        """Its selection within a file: "" for all of it."""
        if self.excludes(path):
            return []
        return [join_name(each.names) for each in self.selectors if each.covers_file(path)]


def _substitution(table: Table) -> Substitution:
    table.allow("find", "replace", "regex")
    if "replace" not in table.values:
        raise table.error("replace is missing.")
    each = Substitution(
        table.require("find", str), table.get("replace", str, ""), table.get("regex", bool, False)
    )
    try:
        if each.regex:
            re.compile(each.find).sub(each.replace, "")
    except (re.error, IndexError) as error:
        raise table.error(f"not a valid regular expression or replacement: {error}.") from error
    return each


def _rules_off(table: Table, known: Collection[str]) -> tuple[str, ...]:
    chosen, without = table.names("rules"), table.names("without_rules")
    for name in (*chosen, *without):
        if name not in known:
            hint = did_you_mean(name, known) or f" Known: {', '.join(sorted(known))}."
            raise table.error(
                f"there is no rule {name!r}.{hint}", "rules" if name in chosen else "without_rules"
            )
    others = [name for name in known if name not in chosen] if "rules" in table.values else []
    return tuple(sorted({*without, *others}))


def _releases(table: Table) -> tuple[str, ...]:
    try:
        return tuple(map(release_name, table.strings("releases")))
    except TorchgraftError as error:
        raise table.error(str(error), "releases") from error


def _adapter(table: Table, rules: Collection[str]) -> Adapter:
    if not table.strings("tests"):
        raise table.error("tests is missing.")
    return Adapter(
        where=table.where,
        selectors=tuple(map(Selector.parse, table.strings("tests"))),
        excluded=tuple(map(Selector.parse, table.names("exclude"))),
        move=table.get("move", bool, False) or table.get("keep_cpu", bool, False),
        keep_cpu=table.get("keep_cpu", bool, False),
        drop_gates=table.choice("gates", ("accelerator", "drop"), "accelerator") == "drop",
        rules_off=_rules_off(table, rules),
        substitutions=tuple(map(_substitution, table.tables("substitutions"))),
        releases=_releases(table),
        spot=table.spot,
    )


def all_adapters(folder: Path | None, rules: Collection[str]) -> list[Adapter]:
    adapters: list[Adapter] = []
    keys = (
        "tests",
        "exclude",
        "releases",
        "move",
        "keep_cpu",
        "gates",
        "rules",
        "without_rules",
        "substitutions",
    )
    for path in toml_files(folder) if folder else ():
        top = read_toml(path).check_version("adapter", ADAPTER_VERSION).allow("version", "adapt")
        adapters += (_adapter(table.allow(*keys), rules) for table in top.tables("adapt"))
    return adapters


def read_adapters(folder: Path | None, release: str, rules: Collection[str]) -> list[Adapter]:
    """Those that hold for the release. All are checked."""
    return [each for each in all_adapters(folder, rules) if each.holds_for(release)]


def own_rule_files(folder: Path | None) -> tuple[Path, ...]:
    found = (folder / "rules").glob("*.py") if folder else ()
    return tuple(sorted(path for path in found if not path.name.startswith(("_", "."))))


def file_settings(
    path: str, adapters: Sequence[Adapter], base: FileSettings
) -> FileSettings | None:
    """Adapters that cover one file add up. None if none does."""
    covering = [(each, tests) for each in adapters if (tests := each.tests_in(path))]
    if not covering:
        return None
    excluded = [s for each, _ in covering for s in each.excluded if s.covers_file(path)]
    return replace(
        base,
        tests=joined([test for _, tests in covering for test in tests]),
        moved=joined([test for each, tests in covering if each.move for test in tests]),
        excluded=joined([join_name(each.names) for each in excluded]),
        drop_gates=any(each.drop_gates for each, _ in covering),
        keeps_cpu=any(each.keep_cpu for each, _ in covering),
        rules_off=tuple(sorted({name for each, _ in covering for name in each.rules_off})),
        substitutions=tuple(s for each, _ in covering for s in each.substitutions),
    )


def _all_or_names(names: tuple[str, ...]) -> bool | tuple[str, ...]:
    return True if names == WHOLE_FILE else names


def _names(options: Table, key: str) -> tuple[str, ...]:
    return WHOLE_FILE if options.values.get(key) is True else options.strings(key)


def header_options(settings: FileSettings) -> dict[str, Any]:
    """The settings that differ from a plain `adapt`, for the top of a patch."""
    if not settings.tests:
        return {"rules": False}
    options = {
        "tests": () if settings.tests == ("",) else settings.tests,
        "move": _all_or_names(settings.moved),
        "keep_cpu": settings.keeps_cpu and _all_or_names(settings.keeps_cpu_for),
        "exclude": settings.excluded,
        "drop_gates": settings.drop_gates,
        "without_rules": settings.rules_off,
        **dict(zip(_ASKED_KEYS, map(_all_or_names, settings.asked), strict=True)),
    }
    return {name: value for name, value in options.items() if value}


def settings_from_header(options: Table, base: FileSettings) -> FileSettings:
    keeping = _names(options, "keep_cpu")
    return replace(
        base,
        tests=(options.strings("tests") or ("",)) if options.get("rules", bool, True) else (),
        moved=_names(options, "move"),
        excluded=options.strings("exclude"),
        drop_gates=options.get("drop_gates", bool, False),
        keeps_cpu=bool(keeping),
        keeps_cpu_for=keeping or WHOLE_FILE,
        asked=Selection(*(_names(options, key) for key in _ASKED_KEYS)),
        rules_off=options.strings("without_rules"),
    )
