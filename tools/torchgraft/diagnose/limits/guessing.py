"""Guesses limits from a skip list: from its reasons, or else from the names of its tests."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from torchgraft.backends.dtypes import DTYPES, in_order
from torchgraft.backends.profile import Profile
from torchgraft.ids import TestId
from torchgraft.run.limits.model import MEMORY_FORMATS, Limit, LimitKind
from torchgraft.run.lists.disabled import UPSTREAM_KEY
from torchgraft.run.lists.model import Expectation

_RANK = re.compile(r"(?:larger|greater|more) than (\d+) dim", re.IGNORECASE)
_MEMORY_FORMAT = re.compile(r"contiguous_format|memory.format|channels.last", re.IGNORECASE)
_QUOTED_OP = re.compile(r"aten::(\w+)|[\"'](\w+)[\"'] not implemented|: *(\w+)\.?$")
_KIND_WORDS = {
    LimitKind.CRASH: re.compile(r"crash|segfault|segmentation|core.?dump|\bhang", re.IGNORECASE),
    LimitKind.WRONG: re.compile(r"precision|accura|mismatch|not close|wrong", re.IGNORECASE),
}
# A kernel's name may go on with the kinds of its arguments.
_OVERLOAD = re.compile(r"(?:Tensor|Scalar|V\d)+$")
_DTYPE = "|".join(DTYPES)
_FEWEST_TESTS = 20  # in a dtype, to guess that the device lacks it
_FEWEST_OF_AN_OP = 3  # tests of an op in one dtype, to guess that the op is at fault


@dataclass(frozen=True)
class ListedTest:
    id: str
    reason: str
    stem: str  # its name, without the device and the dtype
    dtype: str

    @classmethod
    def of(cls, entry: Expectation, device_type: str) -> "ListedTest":
        key = UPSTREAM_KEY.fullmatch(entry.test)
        name = entry.fragment or (key[1] if key else TestId.parse(entry.test).test)
        parts = re.fullmatch(rf"(.*)_{re.escape(device_type)}(?:_({_DTYPE}))?(?:_.*)?", name)
        stem, dtype = (parts[1], parts[2] or "") if parts else (name, "")
        has_reason = entry.reason != f"listed in {entry.source}"
        test_id = " ".join(filter(None, (entry.test, entry.fragment)))
        return cls(test_id, entry.reason if has_reason else "", stem, dtype)


def _guess(name: str, reason: str) -> Limit:
    kinds = (kind for kind, words in _KIND_WORDS.items() if words.search(reason))
    return Limit(name, next(kinds, LimitKind.UNSUPPORTED), reason, guess=True)


def _with_their_dtypes(limit: Limit, tests: Collection[ListedTest]) -> Limit:
    """Narrows an op's limit to the dtypes in which the list has tests of that op."""
    if not limit.ops or limit.dtypes:
        return limit
    return replace(limit, dtypes=in_order(test.dtype for test in tests if test.dtype))


@dataclass(frozen=True)
class ListGuesser:
    profile: Profile
    known_ops: Collection[str]  # empty if no torch is at hand

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        """The ops by their bare letters, as vendors write `BatchNorm`. A public op wins a tie."""
        longest_first = sorted(self.known_ops, key=lambda op: (-len(op), op))
        return {op.replace("_", "").lower(): op for op in longest_first}

    def _op_of_kernel(self, kernel: str) -> str | None:
        plain = _OVERLOAD.sub("", kernel.removeprefix("Inplace"))
        op: str | None = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", plain).lower()
        if self.known_ops:
            op = self._by_letters.get(plain.replace("_", "").lower())
        in_place = f"{op}_"
        has_in_place = not self.known_ops or in_place in self.known_ops
        return in_place if op and kernel.startswith("Inplace") and has_in_place else op

    def _op_in(self, reason: str) -> str | None:
        for prefix in self.profile.wording.kernel_prefixes:
            if kernel := re.search(rf"\b{re.escape(prefix)}(\w+)", reason):
                return self._op_of_kernel(kernel[1])
        words = (word for found in _QUOTED_OP.findall(reason) for word in found if word)
        is_sure = "aten::" in reason and not self.known_ops
        return next((word for word in words if is_sure or word in self.known_ops), None)

    def _from_reason(self, reason: str) -> Limit | None:
        if rank := _RANK.search(reason):
            return replace(_guess(f"at-most-{rank[1]}-dimensions", reason), rank_above=int(rank[1]))
        if _MEMORY_FORMAT.search(reason):
            return replace(_guess("no-channels-last", reason), memory_formats=MEMORY_FORMATS)
        op, dtypes = self._op_in(reason), self.profile.wording.first_dtypes(reason)
        limit = replace(_guess("", reason), ops=(op,) if op else (), dtypes=dtypes)
        if op:
            return replace(limit, name=f"{op}-{limit.kind}")
        if not dtypes:
            return None
        word = dtypes[0] if len(dtypes) == 1 else dtypes[0].rstrip("0123456789")
        return replace(limit, name=f"no-{word}")

    def _by_reason(self, tests: Iterable[ListedTest]) -> Iterator[tuple[Limit, list[ListedTest]]]:
        by_reason: dict[str, list[ListedTest]] = {}
        for test in tests:
            by_reason.setdefault(test.reason, []).append(test)
        found: dict[Limit, tuple[Limit, list[ListedTest]]] = {}
        for reason, group in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
            limit = self._from_reason(reason)
            # A few wrong results in one dtype are no reason to give up all ops in it.
            if limit and (limit.ops or limit.kind is LimitKind.UNSUPPORTED):
                found.setdefault(replace(limit, reason=""), (limit, []))[1].extend(group)
        return iter(found.values())

    def _by_dtype(self, tests: Collection[ListedTest]) -> Iterator[tuple[Limit, list[ListedTest]]]:
        """Guesses that a dtype is missing if it is listed more than float32, which is tested most."""
        counts = Counter(test.dtype for test in tests if test.dtype)
        for dtype, count in counts.most_common():
            if count >= _FEWEST_TESTS and count > counts["float32"]:
                reason = f"The list has {count:,} tests in {dtype}, and {counts['float32']:,} in float32."
                group = [test for test in tests if test.dtype == dtype]
                yield replace(_guess(f"no-{dtype}", reason), dtypes=(dtype,)), group

    def _op_at_end(self, stem: str) -> str | None:
        """Returns the longest op that the name ends in. Tests of OpInfo are named so."""
        endings = (stem[found.end() :] for found in re.finditer("_", stem))
        return next((ending for ending in endings if ending in self.known_ops), None)

    def _by_op(self, tests: Iterable[ListedTest]) -> Iterator[tuple[Limit, list[ListedTest]]]:
        by_op: dict[str, list[ListedTest]] = {}
        for test in tests:
            if test.dtype and (op := self._op_at_end(test.stem)):
                by_op.setdefault(op, []).append(test)
        for op, named in sorted(by_op.items()):
            counts = Counter(test.dtype for test in named)
            if group := [test for test in named if counts[test.dtype] >= _FEWEST_OF_AN_OP]:
                reason = f"The list has {len(group):,} tests that are named after {op}."
                yield replace(_guess(f"{op}-unsupported", reason), ops=(op,)), group

    def guesses(self, tests: Collection[ListedTest]) -> list[tuple[Limit, set[str]]]:
        """Returns each guess with the ids that it explains.

        A test's name counts if it has no reason.
        """
        found = list(self._by_reason(test for test in tests if test.reason))
        nameless = [test for test in tests if not test.reason]
        by_dtype = list(self._by_dtype(nameless))
        missing = {limit.dtypes[0] for limit, _ in by_dtype}
        found += [*by_dtype, *self._by_op(test for test in nameless if test.dtype not in missing)]
        return [(_with_their_dtypes(limit, group), {t.id for t in group}) for limit, group in found]
