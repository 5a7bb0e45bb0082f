"""Renames the tests in expectations, in adapters, and in the decisions of `adapt --verify`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from torchgraft.ids import TestId
from torchgraft.report.ids import generic_names
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.lists.intel import files_meant, skip_rows
from torchgraft.upgrade.renames import Renames
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.config import ReleaseName
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.layout import Release
from torchgraft.workspace.parsing import parse_toml
from torchgraft.workspace.records import convert
from torchgraft.workspace.releases import folder_name
from torchgraft.workspace.text import read_text
from torchgraft.workspace.where import Where

# A test's name in any of the formats: an id or a path, or upstream's `test_x (__main__.Class)`.
_NAMED = re.compile(
    r"""(?P<id>(?<![\w./*?-])[\w./-]+\.py(?:::\w+){0,2}(?![\w*?/]|::))|(?P<test>\btest\w*) \([\w.]*?(?P<class>\w+)\)"""
    # As PyTorch's run_test.py names a file: `dynamo/test_utils`.
    r"|(?P<module>(?<![\w./*?:-])(?:[\w-]+/)*test_\w+(?:::\w+){0,2}(?![\w*?/.]|::))"
)


@dataclass
class CarriedLists:
    written: list[Path] = field(default_factory=list)
    renamed: list[tuple[str, str]] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    for_new_set: dict[str, str] = field(default_factory=dict)  # texts that are not written yet

    def write(self, file: Path, text: str) -> None:
        if file.is_file() and read_text(file) != text:
            self.notes.append(
                f"{file} exists already, and stays as it is: no renamed test is followed in it"
            )
        else:
            write_file(file, text)
            self.written.append(file)


def _prefixes(name: str) -> Iterator[str]:
    words = name.split("_")
    return ("_".join(words[:length]) for length in range(len(words), 0, -1))


@dataclass(frozen=True)
class _AdapterFile:
    adapt: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class _AdapterLists:
    """The keys of an adapter that an upgrade rewrites. It copies the others as they are."""

    releases: tuple[ReleaseName, ...] = ()
    tests: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class ListRewriter:
    """Rewrites the test names in lists for the new release, and notes what it did in `result`."""

    def __init__(self, renames: Renames) -> None:
        self.renames, self.result = renames, CarriedLists()

    def _source_of(self, path: str, names: list[str]) -> tuple[str, str] | None:
        """Returns the class and the function that a test, maybe a generated one, comes from."""
        defined = self.renames.functions_in(self.renames.old / path)
        owners = [*names[:-1], *(generic_names(names) or ())[:1]] or [""]
        found = (
            (o, own)
            for own in _prefixes(names[-1])
            for o in owners
            if f"{o}.{own}".lstrip(".") in defined
        )
        return next(found, None)

    def _test(self, path: str, names: list[str]) -> list[str] | None:
        """Returns a test's new path and names. What the source does not show, like an inherited test, stays."""
        renames, new_path = self.renames, self.renames.path(path)
        old_text = (renames.old / path).read_bytes()
        new_text = (renames.new / new_path).read_bytes() if new_path else b""
        source = self._source_of(path, names) if names and old_text != new_text else None
        if source:
            owner, own = source
            if not (there := renames.function(path, f"{owner}.{own}".lstrip("."))):
                return None
            new_owner, _, new_own = there[1].rpartition(".")
            suffix = names[0].removeprefix(owner) if owner else ""
            return [
                there[0],
                *([new_owner + suffix] if new_owner else []),
                new_own + names[-1].removeprefix(own),
            ]
        named = re.compile(rb"\b%b\b" % names[0].encode()) if names else None
        lost = named and named.search(old_text) and not named.search(new_text)
        return [new_path, *names] if new_path and not lost else None

    def _id(self, written: str) -> str | None:
        old, new = self.renames.old, self.renames.new
        test = TestId.parse(written)
        prefix = "" if (old / test.file).is_file() else "test/"  # lists may leave that out
        path = prefix + test.file
        if not (old / path).is_file():
            return written if (new / path).is_file() or (new / test.file).is_file() else None
        if not (found := self._test(path, list(test.names))):
            return None
        return str(TestId(found[0].removeprefix(prefix), tuple(found[1:])))

    def _module(self, written: str) -> str | None:
        test = TestId.parse(written)
        if not any((self.renames.old / top / f"{test.file}.py").is_file() for top in ("", "test")):
            return written  # a folder, or no file's name at all
        new = self._id(str(TestId(f"{test.file}.py", test.names)))
        return new and new.replace(".py", "", 1)

    def _key(self, match: re.Match[str]) -> str | None:
        renames, names = self.renames, [match["class"], match["test"]]
        own = next((name for name in _prefixes(match["test"]) if name in renames.old_tests), None)
        if own is None or renames.old_tests[own] <= renames.new_tests.get(own, set()):
            return match[0]
        homes = [path for path in sorted(renames.old_tests[own]) if self._source_of(path, names)]
        found = [self._test(path, names) for path in homes]
        if not homes or any(new and new[1:] == names for new in found):
            return match[0]
        new = next((each for each in found if each and len(each) == 3), None)
        return f"{new[2]} (__main__.{new[1]})" if new else None

    def text(self, text: str, where: str) -> str:
        """Renames the tests in a text. Only names change, so comments and layout stay."""

        def followed(match: re.Match[str]) -> str:
            line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if not re.search(r"""(["']|^\s*- *)$""", line) or re.search(
                r"(reason|issue)\W+$", line
            ):
                return match[0]  # prose
            follow = self._module if match["module"] else self._id
            new = self._key(match) if match["test"] else follow(match[0])
            if new is None:
                self.result.unmatched.append(f"{where}: {match[0]}")
            elif new != match[0]:
                self.result.renamed.append((match[0], new))
            return new or match[0]

        return _NAMED.sub(followed, text)

    def _skip_dict(self, file: Path) -> str:
        """Renames moved files in one of Intel's lists. A fragment is no whole name, so it stays."""
        lines = read_text(file).split("\n")
        for row in skip_rows(file)[0]:
            path = files_meant(row.key)[0]
            if not (self.renames.old / path).is_file():
                continue  # a test of Intel's own
            moved = self.renames.path(path) or ""
            old, new = (each.removeprefix("test/").removesuffix(".py") for each in (path, moved))
            written = re.compile(rf"(?<=[/\"']){re.escape(old)}(?=(_xpu)?\.py[\"'])")
            found = written.search(line := lines[row.line - 1])
            if moved != path and not (moved and found):
                self.result.unmatched.append(f"{file.name}: {row.key}")
            elif moved != path and found:
                lines[row.line - 1] = line[: found.start()] + new + line[found.end() :]
                self.result.renamed.append((path, moved))
        return "\n".join(lines)

    def followed(self, file: Path, where: str) -> str:
        is_intels = file.suffix.lower() == ".py"
        return self._skip_dict(file) if is_intels else self.text(read_text(file), where)

    def file(self, old: Path, new: Path) -> None:
        if old.is_file() and old.resolve() != new.resolve():
            self.result.write(new, self.followed(old, old.name))

    def adapters(self, old: Release, new: Release) -> None:
        """Writes what the new release's adapters lack into a file of its own."""
        tables = []
        for path in toml_files(old.workspace.adapters):
            for table in convert(parse_toml(path), _AdapterFile, Where.file(path)).adapt:
                stated = convert(table, _AdapterLists, Where.file(path))
                releases = [name.lower() for name in stated.releases]
                if releases and old.name.lower() not in releases:
                    continue
                values = table | {"releases": [new.name]}
                for key in ("tests", "exclude") if "exclude" in values else ("tests",):
                    values[key] = [
                        self.text(f'"{each}', path.name)[1:] for each in getattr(stated, key)
                    ]
                if not releases or new.name.lower() in releases:
                    values["tests"] = [each for each in values["tests"] if each not in stated.tests]
                if values["tests"]:
                    tables.append(values)
        if tables:
            text = f"# Carried from {old.name}.\n{tomli_w.dumps({'version': 1, 'adapt': tables})}"
            self.result.write(old.workspace.adapters / f"{folder_name(new.name)}.toml", text)


def carry_lists(
    renames: Renames, old: Release | None, new: Release | None, files: Sequence[Path], out: Path
) -> CarriedLists:
    """Carries the workspace's lists, and `files` in any format, whose copies are for the new set `out`."""
    follower = ListRewriter(renames)
    read_lists(files)  # refuses what is no such list
    for file in files:
        if file.resolve() != out.resolve() / file.name:
            follower.result.for_new_set[file.name] = follower.followed(file, file.name)
    if old and new and old.name != new.name:
        follower.adapters(old, new)
        follower.file(old.expectations, new.expectations)
        follower.file(old.decisions, new.decisions)
        config = old.workspace.config
        for name in config.expectations:
            # All releases share these, so they are only checked.
            follower.followed(old.workspace.root / name, name)
        for name in new.config.tests or config.tests:
            follower.text(f'"{name}', "torchgraft.toml")
    return follower.result
