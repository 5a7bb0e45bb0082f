"""Adds tests to what a file's patch is made for, and takes them out again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torchgraft.adapt.settings.file_settings import WHOLE_FILE, FileSettings, Selection, covers
from torchgraft.ids import join_name, split_name
from torchgraft.patching.diffs.header import joined_items
from torchgraft.source.syntax import is_test_name
from torchgraft.source.units import Test


def _includes(wider: str, name: str) -> bool:
    parts = split_name(wider)
    return split_name(name)[: len(parts)] == parts


def union_of(*groups: Sequence[str]) -> tuple[str, ...]:
    names = {name for group in groups for name in group}
    return WHOLE_FILE if "" in names else tuple(sorted(names))


def single_tests(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names that spell out one test each: no file, no class and no pattern."""
    plain = (name for name in names if name.replace("::", "").isidentifier())
    return union_of([name for name in plain if is_test_name(split_name(name)[-1])])


def _beyond(names: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if not any(_includes(each, name) for each in given))


def _without(names: Sequence[str], gone: tuple[str, ...], tests: Sequence[Test]) -> tuple[str, ...]:
    """Removes tests from a selection. A name that covers one gives way to its other classes and tests."""
    leaving = [test for test in tests if covers(gone, test)]
    split_classes = {test.owner for test in leaving}
    kept = []
    for name in _beyond(names, gone):
        if not any(covers((name,), test) for test in leaving):
            kept.append(name)
            continue
        for test in (each for each in tests if covers((name,), each) and not covers(gone, each)):
            is_whole_class = not name and test.owner not in split_classes
            kept.append(join_name(test.names[:1] if is_whole_class else test.names))
    return union_of(kept)


def selection_of(settings: FileSettings) -> Selection:
    keeping = settings.keeps_cpu_for if settings.keeps_cpu else ()
    keeping = settings.moved if keeping == WHOLE_FILE else keeping
    return Selection(settings.tests, settings.moved, keeping, settings.named)


def _for_each_kind(change: Callable[..., tuple[str, ...]], *selections: Selection) -> Selection:
    return Selection(*map(change, *selections))


def united(first: Selection, second: Selection) -> Selection:
    return _for_each_kind(union_of, first, second)


def beyond(selection: Selection, given: Selection) -> Selection:
    """Returns the part of a selection that `given` does not cover already."""
    return _for_each_kind(_beyond, selection, given)


def without(selection: Selection, gone: tuple[str, ...], tests: Sequence[Test]) -> Selection:
    return _for_each_kind(lambda names: _without(names, gone, tests), selection)


def with_selection(settings: FileSettings, selection: Selection) -> FileSettings:
    tests, moved, keeping, named = selection
    return replace(
        settings,
        tests=tests,
        moved=moved,
        named=named,
        keeps_cpu=bool(keeping),
        keeps_cpu_for=keeping if keeping and _beyond(moved, keeping) else WHOLE_FILE,
    )


def with_asked(by_adapters: FileSettings, asked: Selection) -> FileSettings:
    """Adds what commands have asked for to the adapters' settings."""
    both = united(selection_of(by_adapters), asked)
    return replace(with_selection(by_adapters, both), asked=asked)


def readmitted(
    settings: FileSettings, names: tuple[str, ...], tests: Sequence[Test]
) -> FileSettings:
    """Returns the settings with these tests no longer excluded."""
    return replace(settings, excluded=_without(settings.excluded, names, tests))


def undone(settings: FileSettings, gone: tuple[str, ...], tests: Sequence[Test]) -> FileSettings:
    """Takes tests out of a file that no adapter names, and excludes them so that they stay out."""
    rest = without(selection_of(settings), gone, tests)
    if "" in settings.tests and "" not in gone:
        rest = rest._replace(tests=WHOLE_FILE)
    return replace(
        with_selection(settings, rest),
        excluded=() if "" in gone else union_of(settings.excluded, gone),
        asked=without(settings.asked, gone, tests),
    )


def renamed(settings: FileSettings, new_name: Callable[[str], str]) -> FileSettings:
    """Returns the same settings for a release in which tests have other names."""

    def followed(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(new_name, names))

    return replace(
        with_selection(settings, _for_each_kind(followed, selection_of(settings))),
        excluded=followed(settings.excluded),
        asked=_for_each_kind(followed, settings.asked),
    )


def with_changes(
    settings: FileSettings,
    before: FileSettings,
    after: FileSettings,
    by_adapters: FileSettings | None,
) -> FileSettings:
    """Changes the settings as those of another release were changed. What adapters name stays."""

    def joined(*sides: Sequence[str]) -> tuple[str, ...]:
        return tuple(joined_items(*sides))

    def selected(*sides: Sequence[str]) -> tuple[str, ...]:
        return union_of(joined(*sides))

    def chosen(name: str) -> Any:
        is_changed = getattr(before, name) != getattr(after, name)
        return getattr(after if is_changed else settings, name)

    sides = (before, settings, after)
    asked = _for_each_kind(selected, *(each.asked for each in sides))
    if by_adapters:
        added = beyond(selection_of(after), selection_of(before))
        return with_asked(by_adapters, united(asked, beyond(added, selection_of(by_adapters))))
    return replace(
        with_selection(settings, _for_each_kind(selected, *map(selection_of, sides))),
        excluded=joined(*(each.excluded for each in sides)),
        rules_off=joined(*(each.rules_off for each in sides)),
        drop_gates=chosen("drop_gates"),
        spelling=chosen("spelling"),
        asked_backend=chosen("asked_backend"),
        asked=asked,
    )
