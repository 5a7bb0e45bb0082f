"""Finds the expectation for a test, in constant time for all but patterns."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby

from torchgraft.backends.profile import Profile
from torchgraft.errors import did_you_mean
from torchgraft.ids import TestId, file_of
from torchgraft.report.ids import canonical, generic_names
from torchgraft.run.lists.disabled import UPSTREAM_KEY
from torchgraft.run.lists.intel import files_meant
from torchgraft.run.lists.model import Expectation, Expected, Lists, first_few
from torchgraft.run.lists.tags import TagReader
from torchgraft.workspace.selectors import Selector

# The dtypes that torch takes off a test's name, to compare it with a disabled-tests list.
_DTYPE = "u?int8|int16|int32|int64|b?float16|float32|float64|bool|complex64|complex128"


def _short(test: str) -> str:
    # Teams' lists may leave out `test/`.
    path = file_of(test)
    short = path.replace("\\", "/").removeprefix("./").removeprefix("test/").rstrip("/")
    return short + test.removeprefix(path)


def _selector(pattern: str) -> Selector:
    return Selector("." if pattern.strip("/") == "test" else _short(pattern))


def listed_files(lists: Lists, files: Collection[str]) -> list[str]:
    """Returns the files that the lists allow. An empty whitelist means all; the blacklist wins."""
    allowed, scanned, refused = (
        list(map(_selector, patterns))
        for patterns in (lists.whitelist, lists.scanned, lists.blacklist)
    )

    def is_listed(path: str) -> bool:
        wanted = [*allowed, *scanned] if path.rpartition("/")[2].startswith("test_") else allowed
        is_wanted = not (allowed or scanned) or any(each.covers_file(path) for each in wanted)
        return is_wanted and not any(each.covers_file(path) for each in refused)

    return [path for path in files if is_listed(_short(path))]


def unmatched_paths(lists: Lists, files: Collection[str]) -> list[str]:
    """Returns warnings about the files, folders and patterns of lists that match none of `files`."""
    short, warnings = set(map(_short, files)), []
    missing = (
        named
        for named in lists.named_paths
        if short.isdisjoint(map(_short, named.spellings))
        and not any(any(map(_selector(each).covers_file, short)) for each in named.spellings)
    )
    for file, group in groupby(missing, key=lambda named: named.file):
        told = []
        for number, named in enumerate(group):
            # Finding the nearest name is slow, and only the first few are shown.
            hint = did_you_mean(named.spellings[0], files) if number < 4 else ""
            told.append(f"{file}: line {named.line}: {named.spellings[0]!r} matches no file.{hint}")
        warnings += first_few(told, file)
    return warnings


def _names_one_of(named: Collection[str], here: Collection[str]) -> bool:
    return not named or any(name.lower() in here for name in named)


def _upstream_key(entry: Expectation) -> re.Match[str] | None:
    return UPSTREAM_KEY.fullmatch(entry.test) if TestId.parse(entry.test).is_whole_file else None


class Expectations:
    """The expectations that hold for one backend and chip."""

    def __init__(self, lists: Lists, profile: Profile, device_name: str) -> None:
        device = self._device_type = profile.device_type
        chips = {name.lower() for name in profile.chip_names(device_name)}
        tags = TagReader(profile, device_name, lists.backends)
        self._entries = [
            entry
            for entry in lists.entries
            if _names_one_of(entry.backends, {profile.name})
            and _names_one_of(entry.chips, chips)
            and (not entry.platforms or tags.disables(entry.platforms))
        ]
        # torch takes off the suffix only of the devices that it tests without being asked to.
        devices = "cpu" if profile.allow_argument else f"cpu|{re.escape(device)}"
        self._suffixes = re.compile(f"(?:_(?:{devices}))?_(?:{_DTYPE})$")
        self._by_id: dict[str, list[Expectation]] = {}
        self._by_name: dict[str, list[tuple[tuple[str, ...], Expectation]]] = {}
        self._fragments: dict[str, list[Expectation]] = {}
        self._patterns: list[tuple[Selector, Expectation]] = []
        self._patterns_by_file: dict[str, list[tuple[Selector, Expectation]]] = {}
        self._matched: set[Expectation] = set()
        self._classes_seen: set[str] = set()
        for entry in self._entries:
            self._index(entry)

    def _class_prefixes(self, name: str) -> tuple[str, str]:
        # A class is named after the device or after its dispatch key, and a list may have either.
        device, key = self._device_type.upper(), "PRIVATEUSE1"
        return name, name.replace(key, device) if key in name else name.replace(device, key)

    def _index(self, entry: Expectation) -> None:
        if entry.fragment:
            for path in files_meant(entry.test):
                self._fragments.setdefault(_short(path), []).append(entry)
        elif key := _upstream_key(entry):
            prefixes = self._class_prefixes(key[2] or "")
            self._by_name.setdefault(key[1], []).append((prefixes, entry))
        else:
            test = canonical(entry.test, self._device_type)
            self._by_id.setdefault(_short(test), []).append(entry)
            if re.search(r"[*?]", test) or not file_of(test).endswith(".py"):
                selector = Selector.parse(_short(test))
                self._patterns.append((Selector(".") if test == "test" else selector, entry))

    def _by_upstream_key(self, test_id: TestId) -> Iterator[Expectation]:
        """Matches as torch and torch_npu do: the class by prefix, the test with or without its dtype."""
        if not test_id.owner:
            return
        for name in dict.fromkeys((test_id.test, self._suffixes.sub("", test_id.test))):
            entries = self._by_name.get(name, ())
            yield from (entry for prefixes, entry in entries if test_id.owner.startswith(prefixes))

    def _by_fragment(self, test_id: TestId) -> Iterator[Expectation]:
        """Matches as pytest's `-k` does: a part of a folder's, file's, class's or test's name."""
        for entry in self._fragments.get(_short(test_id.file), ()):
            words = (*re.split(r"[/\\]", entry.test), *test_id.names)
            if any(entry.fragment.lower() in word.lower() for word in words):
                yield entry

    def _by_selector(self, test_id: TestId) -> Iterator[Expectation]:
        path = _short(canonical(test_id.file, self._device_type))
        names = [canonical(name, self._device_type) for name in test_id.names]
        spellings = [names]
        if generic := generic_names(names, self._device_type):
            spellings.append(generic)
        if "[" in test_id.test:
            spellings.append([*names[:-1], names[-1].partition("[")[0]])
        if path not in self._patterns_by_file:
            self._patterns_by_file[path] = [p for p in self._patterns if p[0].covers_file(path)]
        for spelling in spellings:
            for length in range(len(spelling), -1, -1):
                yield from self._by_id.get(str(TestId(path, tuple(spelling[:length]))), ())
            yield from (e for s, e in self._patterns_by_file[path] if s.covers_test(spelling))

    def find_all(self, test_id: str) -> list[Expectation]:
        if not self._entries:
            return []
        ways = (self._by_selector, self._by_upstream_key, self._by_fragment)
        parsed = TestId.parse(test_id)
        found = [entry for way in ways for entry in way(parsed)]
        if parsed.names:
            found = [entry for entry in found if entry.outcome != Expected.FILE_ERROR]
        self._matched.update(found)
        if parsed.names:
            self._classes_seen.add(canonical(parsed.names[0], self._device_type))
        return found

    def find(self, test_id: str) -> Expectation | None:
        """Returns the test's expectation. A skip wins, as the test may be dangerous to run."""
        found = self.find_all(test_id)
        skips = [entry for entry in found if entry.outcome == Expected.SKIP]
        return next(iter(skips or found), None)

    def _had_its_chance(self, entry: Expectation, seen: set[str], unseen: set[str]) -> bool:
        if entry.fragment:
            return not seen.isdisjoint(map(_short, files_meant(entry.test)))
        if key := _upstream_key(entry):
            return not unseen or canonical(key[2] or "", self._device_type) in self._classes_seen
        path = file_of(_short(entry.test))
        if path.endswith(".py") and "*" not in path:
            return path not in unseen
        return not any(map(Selector(path).covers_file, unseen))

    def stale(self, collected: Collection[str], all_files: Collection[str]) -> list[str]:
        """Returns entries that match no test, as far as the files that were collected can tell."""
        seen = {_short(path) for path in collected}
        unseen = {_short(path) for path in all_files} - seen
        loaded = (e for e in self._entries if e.outcome == Expected.FILE_ERROR)
        matched = self._matched - {entry for entry in loaded if _short(entry.test) in seen}
        return [
            entry.label
            for entry in self._entries
            if entry not in matched and self._had_its_chance(entry, seen, unseen)
        ]
