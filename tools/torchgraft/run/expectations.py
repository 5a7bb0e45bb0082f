"""Finds the expectation for a test, in constant time for all but patterns."""

import re
import sys
from collections.abc import Collection, Iterator

from torchgraft.backends.profile import Profile
from torchgraft.report.ids import canonical, generic_names
from torchgraft.run.expectation_files import Expectation, Lists
from torchgraft.workspace.selectors import Selector

_UPSTREAM_KEY = re.compile(r"(\S+) +\((?:[\w.]*\.)?(\w+)(?:\.\1)?\)")
_SYSTEMS = {"linux": {"linux"}, "darwin": {"mac", "macos"}}


def _short(test: str) -> str:
    """Teams' lists may leave out `test/`."""
    path, mark, names = test.partition("::")
    return (
        path.replace("\\", "/").removeprefix("./").removeprefix("test/").rstrip("/") + mark + names
    )


def listed_files(lists: Lists, files: Collection[str]) -> list[str]:
    """An empty whitelist means all, and the blacklist wins."""
    allowed, refused = (
        [Selector("." if pattern.strip("/") == "test" else _short(pattern)) for pattern in patterns]
        for patterns in (lists.whitelist, lists.blacklist)
    )
    return [
        path
        for path in files
        if (not allowed or any(selector.covers_file(_short(path)) for selector in allowed))
        and not any(selector.covers_file(_short(path)) for selector in refused)
    ]


def _applies(entry: Expectation, backends: set[str], chips: set[str]) -> bool:
    anywhere = backends | chips | _SYSTEMS.get(sys.platform, set())
    conditions = ((entry.backends, backends), (entry.chips, chips), (entry.platforms, anywhere))
    return all(not named or any(n.lower() in here for n in named) for named, here in conditions)


class Expectations:
    """Those that hold for one backend and chip."""

    def __init__(self, lists: Lists, profile: Profile, device_name: str) -> None:
        self._device_type = profile.device_type
        chips = {name.lower() for name in profile.chip_names(device_name)}
        self._entries = [e for e in lists.entries if _applies(e, {profile.name}, chips)]
        self._by_id: dict[str, list[Expectation]] = {}
        self._by_name: dict[str, list[tuple[str, Expectation]]] = {}
        self._patterns: list[tuple[Selector, Expectation]] = []
        self._patterns_by_file: dict[str, list[tuple[Selector, Expectation]]] = {}
        self._matched: set[Expectation] = set()
        self._classes_seen: set[str] = set()
        for entry in self._entries:
            test = canonical(entry.test, profile.device_type)
            if key := _UPSTREAM_KEY.fullmatch(test):
                self._by_name.setdefault(key[1], []).append((key[2], entry))
                continue
            self._by_id.setdefault(_short(test), []).append(entry)
            if re.search(r"[*?]", test) or not test.partition("::")[0].endswith(".py"):
                selector = Selector.parse(_short(test))
                self._patterns.append((Selector(".") if test == "test" else selector, entry))

    def _covering(self, test_id: str) -> Iterator[Expectation]:
        path, *names = _short(canonical(test_id, self._device_type)).split("::", 2)
        spellings = [names, *filter(None, [generic_names(names)])]
        if names and "[" in names[-1]:
            spellings.append([*names[:-1], names[-1].partition("[")[0]])
        if path not in self._patterns_by_file:
            self._patterns_by_file[path] = [p for p in self._patterns if p[0].covers_file(path)]
        for spelling in spellings:
            for length in range(len(spelling), -1, -1):
                yield from self._by_id.get("::".join([path, *spelling[:length]]), ())
            if len(names) == 2:
                for prefix, entry in self._by_name.get(spelling[1], ()):
                    if names[0].startswith(prefix):
                        yield entry
            yield from (e for s, e in self._patterns_by_file[path] if s.covers_test(spelling))

    def find(self, test_id: str) -> Expectation | None:
        """A skip wins, as the test may be dangerous to run."""
        if not self._entries:
            return None
        found = list(self._covering(test_id))
        self._matched.update(found)
        self._classes_seen.update(canonical(test_id, self._device_type).split("::")[1:2])
        return next(
            (entry for entry in found if entry.outcome == "skip"), found[0] if found else None
        )

    def stale(self, collected: Collection[str], all_files: Collection[str]) -> list[str]:
        """Entries that match no test, as far as the files that were collected can tell."""
        seen = {_short(path) for path in collected}
        unseen = {_short(path) for path in all_files} - seen
        found = []
        for entry in self._entries:
            if entry in self._matched:
                continue
            if key := _UPSTREAM_KEY.fullmatch(canonical(entry.test, self._device_type)):
                certain = not unseen or key[2] in self._classes_seen
            elif (path := _short(entry.test).partition("::")[0]).endswith(
                ".py"
            ) and "*" not in path:
                certain = path not in unseen
            else:
                certain = not any(map(Selector(path).covers_file, unseen))
            if certain:
                found.append(f"{entry.source}: {entry.test}")
        return found
