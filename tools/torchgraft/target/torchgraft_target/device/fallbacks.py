"""Finds the ops that the backend runs on the CPU. It warns of each only once in a process."""

import re
import sys
from collections.abc import Collection, Iterable

from ..messages import OpFallbacks

_ANY_DTYPE = "*"


def _has_no_kernel(overload: str, device_type: str) -> bool:
    """Returns whether the dispatcher itself falls back for the op, whatever the dtype."""
    try:
        native = sys.modules["torch"]._C
        keys = native._dispatch_key_for_device(device_type), "CompositeImplicitAutograd"
        return not any(native._dispatch_has_kernel_for_dispatch_key(overload, k) for k in keys)
    except (KeyError, RuntimeError):  # the warning does not name an op as torch does
        return False


def _parsed(call: str) -> tuple[str, str]:
    """Returns a recorded call's op and main dtype."""
    op, *dtypes = call.split(" ")
    return op, dtypes[0] if dtypes else ""


class Fallbacks:
    """Tracks the ops that fall back, by dtype, as a kernel may lack only some dtypes.

    What is `known` of each op goes from each worker to the next.
    """

    def __init__(
        self, wordings: Iterable[str], device_type: str, known: dict[str, OpFallbacks]
    ) -> None:
        self._wordings = [re.compile(each, re.IGNORECASE) for each in wordings]
        self._device_type, self.known = device_type, known
        self._told = repr(known)
        self._silent: set[str] = set()  # ops that have warned in this process
        self._unwarned: set[str] = set()  # calls that were made before their op's warning

    def _add(self, op: str, falling: list[str]) -> None:
        facts = self.known.setdefault(op, OpFallbacks())
        if falling not in facts.falling:
            facts.falling.append(falling)

    def has_news(self) -> bool:
        """Returns whether `known` has grown since this was last asked."""
        before, self._told = self._told, repr(self.known) if self.known else self._told
        return before != self._told

    def hear(self, output: str, is_of_a_test: bool = True) -> dict[str, str]:
        """Returns the ops of which the output warns, each with its warning."""
        warned = {}
        for found in (found for each in self._wordings for found in each.finditer(output)):
            name = (found["op"] or "").removeprefix("aten::")
            if not (op := name.partition(".")[0]):
                continue
            start = output.rfind("\n", 0, found.start()) + 1
            warned[op] = output[start:].partition("\n")[0]
            self._silent.add(op)
            # Outside a test no dtype is recorded, and a new process would use the warning up too.
            full_name = name if "::" in name else f"aten::{name}"
            if not is_of_a_test or _has_no_kernel(full_name, self._device_type):
                self._add(op, [_ANY_DTYPE])
        return warned

    def _note_native(self, op: str) -> set[str]:
        """Returns the dtypes in which it ran while its warning was still to come, and gave none."""
        seen = (_parsed(call) for call in self._unwarned if call.partition(" ")[0] == op)
        facts = self.known.setdefault(op, OpFallbacks())
        facts.native = sorted({dtype for _, dtype in seen}.union(facts.native))
        return set(facts.native)

    def _falls_back(self, op: str, dtypes: set[str]) -> bool:
        groups = self.known[op].falling
        return any(dtypes.issuperset(each) or each == [_ANY_DTYPE] for each in groups)

    def among(self, calls: Collection[str], warned: Collection[str]) -> tuple[list[str], bool]:
        """Returns the ops that fell back in one test, and whether only a new process could tell of more.

        `calls` are its lines from the recorder.
        """
        if not (self._silent or self.known):
            self._unwarned.update(calls)
            return [], False
        used: dict[str, set[str]] = {op: set() for op in warned}
        for call in calls:
            op, dtype = _parsed(call)
            if op in self._silent:
                used.setdefault(op, set()).add(dtype)
            else:
                self._unwarned.add(call)
                if op in self.known:
                    self._note_native(op)
        for op in warned:
            unseen = used[op] - self._note_native(op)
            self._add(op, sorted(unseen or used[op]) or [_ANY_DTYPE])
        fell_back = [op for op in used if op in warned or self._falls_back(op, used[op])]
        rest = (op for op in used if op not in fell_back)
        return sorted(fell_back), any(not used[op] <= set(self.known[op].native) for op in rest)
