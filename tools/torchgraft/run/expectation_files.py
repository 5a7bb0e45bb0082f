"""Reads the lists of known failures that teams keep, and adds to our own."""

import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.report.causes import first_line
from torchgraft.report.results import FAILURES, Result
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.limits import DEEPEST, LARGEST_YAML, MOST_YAML_ALIASES
from torchgraft.workspace.tables import (
    Spot,
    Table,
    as_table,
    briefly,
    parse_json,
    read_toml,
    too_deep,
)
from torchgraft.workspace.text import read_text

EXPECTATIONS_VERSION = 1


@dataclass(frozen=True, slots=True)
class Expectation:
    """`test` is a selector, or upstream's `test_x (__main__.Class)`."""

    test: str
    outcome: str  # "fail" or "skip"
    reason: str
    source: str
    backends: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()  # upstream's: any of a system, a backend or a chip


@dataclass
class Lists:
    entries: list[Expectation] = field(default_factory=list)
    whitelist: list[str] = field(default_factory=list)
    blacklist: list[str] = field(default_factory=list)


def _with_issue(reason: str, issue: str) -> str:
    return f"{reason} ({issue})".strip() if issue else reason


def _own(path: Path) -> Iterator[Expectation]:
    top = read_toml(path).check_version("expectations", EXPECTATIONS_VERSION)
    for table in top.allow("version", "expect").tables("expect"):
        table.allow("tests", "outcome", "reason", "issue", "backend", "chip")
        outcome = table.choice("outcome", ("fail", "skip"), "fail")
        reason = _with_issue(table.require("reason", str), table.get("issue", str, ""))
        backends, chips = table.strings("backend"), table.strings("chip")
        if not table.strings("tests"):
            raise table.error("tests is missing.")
        for test in table.strings("tests"):
            yield Expectation(test.strip(), outcome, reason, path.name, backends, chips)


def unknown_backends(path: Path, known: Collection[str]) -> Iterator[str]:
    """An entry for a misspelt backend would never hold, and never be reported as stale."""
    for table in read_toml(path).tables("expect") if path.suffix.lower() == ".toml" else ():
        for name in table.strings("backend"):
            if name.lower() not in known:
                yield table.located(
                    f"there is no backend {name!r}.{did_you_mean(name, known)}", "backend"
                )


def _vendor_entry(test: object, value: Any, path: Path, where: str) -> Expectation:
    platforms: tuple[str, ...] = ()
    if not isinstance(test, str) or not test.strip():
        raise TorchgraftError(f"{where}: expected a test's id, not {briefly(test)}.")
    if isinstance(value, list) and len(value) == 2:
        table = Table({"reason": value[0], "platforms": value[1]}, f"{where}: {test}")
        reason = table.get("reason", str, "")
        platforms = tuple(name for name in table.strings("platforms") if name)
    elif isinstance(value, dict):
        table = Table(value, f"{where}: {test}")
        # Beside `category` and `reason`, torch_npu has lists of {KIND: reason}.
        said = [f"{key}: {text}" for key, text in value.items() if key.isupper()]
        said += [table.get(key, str, "") for key in ("category", "reason")]
        reason = _with_issue(": ".join(filter(None, said)), table.get("issue", str, ""))
    elif isinstance(value, str | None):
        reason = value or ""
    else:
        raise TorchgraftError(f"{where}: {test}: expected [reason, [platforms]] or a table.")
    reason = reason or f"listed in {path.name}"
    return Expectation(test.strip(), "skip", reason, path.name, platforms=platforms)


def _json_lines(path: Path, text: str) -> Iterator[Expectation]:
    for number, line in enumerate(text.split("\n"), start=1):
        where = f"{path}: line {number}"
        row = as_table(parse_json(line, where), where).values if line.strip() else {"_meta": None}
        if "_meta" not in row:
            yield _vendor_entry(row.get("nodeid"), row, path, where)


def _json(path: Path) -> Iterator[Expectation]:
    text = read_text(path)
    opening = "".join(text[:200].split())
    lines = opening.startswith(('{"_meta"', '{"nodeid"')) and text.strip().count("}\n{") > 0
    if path.suffix.lower() in (".jsonl", ".ndjson") or lines:
        yield from _json_lines(path, text)
        return
    top = parse_json(text, str(path))
    if isinstance(top, dict) and isinstance(top.get("skip_nodeids"), list):
        top = top["skip_nodeids"]
    pairs = (
        [(t, None) for t in top]
        if isinstance(top, list)
        else as_table(top, str(path)).values.items()
    )
    yield from (_vendor_entry(t, value, path, str(path)) for t, value in pairs if t != "_meta")


def _paths(path: Path) -> Table:
    import yaml  # few teams need it

    text, loader = read_text(path, LARGEST_YAML), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = aliases = 0
    try:
        # Deep nesting overflows the loader's stack, and each alias can double what it builds.
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > DEEPEST and event.start_mark:
                raise too_deep(path, event.start_mark.line + 1)
            if aliases > MOST_YAML_ALIASES:
                raise TorchgraftError(
                    f"{path}: it is over the limit of {MOST_YAML_ALIASES} aliases."
                )
        root, seen = yaml.compose(text, loader), set()
        for key, _ in root.value if isinstance(root, yaml.MappingNode) else ():
            if str(key.value) in seen:  # the loader would drop the first
                line = key.start_mark.line + 1
                raise TorchgraftError(
                    f"{path}: line {line}: {briefly(key.value)} comes twice. Join the two."
                )
            seen.add(str(key.value))
        top = yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        raise TorchgraftError(f"{path}: not valid YAML: {' '.join(str(error).split())}.") from error
    return as_table(top or {}, str(path), Spot(path)).allow("whitelist", "blacklist")


def read_lists(paths: Sequence[Path]) -> Lists:
    lists = Lists()
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in (".yml", ".yaml"):
            table = _paths(path)
            lists.whitelist += table.strings("whitelist")
            lists.blacklist += table.strings("blacklist")
        elif suffix in (".json", ".jsonl", ".ndjson"):
            lists.entries += _json(path)
        elif suffix == ".toml":
            lists.entries += _own(path)
        else:
            raise TorchgraftError(f"{path}: expectations are .toml, .json, .jsonl or .yml files.")
    return lists


def add_expectations(path: Path, tests: Sequence[Result], backend: str) -> int:
    """Appends the failures, so that comments stay. A test that ends its process is skipped."""
    groups: dict[tuple[str, str], list[str]] = {}
    for test in tests:
        if test.outcome in FAILURES:
            outcome = "fail" if test.outcome in ("failed", "error") else "skip"
            reason = first_line(test.message).encode(errors="replace").decode() or test.outcome
            groups.setdefault((outcome, reason), []).append(test.id)
    if not groups:
        return 0
    text = read_text(path) if path.exists() else f"version = {EXPECTATIONS_VERSION}\n"
    for (outcome, reason), ids in groups.items():
        entry = {"outcome": outcome, "reason": reason, "backend": backend, "tests": sorted(ids)}
        text = f"{text.rstrip()}\n\n[[expect]]\n{tomli_w.dumps(entry)}"
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TorchgraftError(
            f"{path}: cannot be added to. Write its entries as [[expect]]."
        ) from error
    write_file(path, text)
    return sum(map(len, groups.values()))
