"""Warns about the parts of adapters that have no effect, such as a misspelt release or test."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from torchgraft.adapt.engine import substituted
from torchgraft.adapt.settings.adapters import Adapter
from torchgraft.adapt.settings.file_settings import covers
from torchgraft.errors import did_you_mean
from torchgraft.ids import join_name
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.workspace.layout import Release
from torchgraft.workspace.selectors import Selector, did_you_mean_test

_OWN_FOLDERS = ("apis", "edits", "resolutions", "rules", "templates", "verified")
_NEARLY_TOML = re.compile(r"(?i)\.(toml[. ].*|tml|tom|toml\w+|tmol|ya?ml)$")


def misspelt_releases(adapters: Sequence[Adapter], release: Release) -> Iterator[str]:
    """Yields a warning for each release in an adapter that looks like a misspelling of this one."""
    for adapter in (each for each in adapters if not each.holds_for(release.name)):
        for name in filter(release.may_be_meant_by, adapter.releases):
            cause = f"there is no release {name!r} here. Did you mean {release.name}?"
            yield adapter.where.located(cause, "releases")


def unread_files(folder: Path) -> Iterator[str]:
    """Yields a warning for each file that looks like an adapter or a spec, but is not read."""
    for path in sorted([*folder.glob("[!.]*"), *folder.glob("apis/[!.]*")]):
        if _NEARLY_TOML.search(path.name):
            yield f"{path} is not read, as its name does not end in .toml."
        elif path.parent == folder and path.name not in _OWN_FOLDERS and any(path.glob("*.toml")):
            hint = did_you_mean(path.name, _OWN_FOLDERS) or f" Move its adapters into {folder}."
            yield f"{path} is not read.{hint}"


def _may_define(content: bytes, selector: Selector) -> bool:
    """Tells whether the text has the start of each name, up to any wildcard."""
    starts = (re.split(r"[*?[]", name)[0] for name in selector.names)
    return all(f" {start}".encode(errors="replace") in content for start in starts)


@lru_cache(maxsize=1)  # an adapter may name hundreds of one file's tests
def _parsed(path: str, content: bytes) -> SourceFile:
    return SourceFile(path, content)


def _test_names(upstream: Path, path: str, selector: Selector) -> list[str] | None:
    """Returns test names to suggest for a selector. None if the selector names a test there, or may do so."""
    content = source_bytes(upstream / path)
    if path != selector.path and not _may_define(content, selector):
        return []  # not worth parsing
    try:
        file = _parsed(path, content)
        tests = file.outline.tests
    except (UnreadableSource, RecursionError):
        return None
    if any(covers((join_name(selector.names),), test) for test in tests):
        return None
    # A file of helpers has no tests, and a class under `try` or `for` is not among the outline's.
    defined = file.definitions.tests if tests else file.definitions.outer
    if any(selector.covers_test(each.name.split(".")) for each in defined):
        return None
    return [join_name(test.names) for test in tests]


def names_a_test(selector: Selector, upstream: Path, path: str) -> bool:
    return not selector.names or _test_names(upstream, path, selector) is None


def selector_problem(selector: Selector, upstream: Path, files: Sequence[str]) -> str:
    """Says why the selector selects no test, or returns nothing."""
    covered = (
        [selector.path] if selector.path in files else list(filter(selector.covers_file, files))
    )
    if not covered:
        return f"{selector.path} matches no file.{did_you_mean(selector.path, files)}"
    if not selector.names:
        return ""
    known: list[str] = []
    for path in covered:
        if (names := _test_names(upstream, path, selector)) is None:
            return ""
        known += names
    return f"{selector} names no test.{did_you_mean_test(selector.names, known)}"


def _unused_substitutions(adapter: Adapter, upstream: Path, files: Sequence[str]) -> list[str]:
    unused = {each for each in adapter.substitutions if each.find != each.replace}
    for path in (each for each in files if unused and adapter.tests_in(each)):
        content = source_bytes(upstream / path)
        for each in adapter.substitutions:
            before, content = content, substituted(content, [each])
            if content != before:
                unused.discard(each)
    return sorted(each.find for each in unused)


def _excludes_something(adapter: Adapter, excluded: Selector, files: Sequence[str]) -> bool:
    paths = filter(excluded.covers_file, files)
    return any(each.covers_file(path) for path in paths for each in adapter.selectors)


def idle_parts(adapter: Adapter, upstream: Path, files: Sequence[str]) -> Iterator[str]:
    for selector in adapter.selectors:
        if problem := selector_problem(selector, upstream, files):
            yield adapter.where.located(problem, "tests")
    for selector in adapter.excluded:
        if problem := selector_problem(selector, upstream, files):
            yield adapter.where.located(problem, "exclude")
        elif not _excludes_something(adapter, selector, files):
            yield adapter.where.located(f"{selector} is not among this adapter's tests.", "exclude")
    for text in _unused_substitutions(adapter, upstream, files):
        yield adapter.where.located(
            f"{text!r} is in none of this adapter's files.", "substitutions"
        )
