"""Matches the tests that a file yields with those in its source, and in upstream's."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torchgraft.backends.vocabulary import CUDA
from torchgraft.ids import TestId
from torchgraft.report.account import shows_a_device
from torchgraft.report.ids import canonical, class_device, variant_for
from torchgraft.report.results import PASSES, Result, Uncollected
from torchgraft.report.sameness import renamed
from torchgraft.run.accounting.reading import Cuda, WrittenClass
from torchgraft.run.accounting.written import Classes

Place = tuple[str, str]  # a class, which may be empty, and a function
_REPLACED = "its class is no test class after the import, as when a decorator replaces it"
_FOR_THE_CPU = re.compile(r"(?<![a-z])cpu(?![a-z])")


def _places(classes: Classes) -> list[Place]:
    return [(name, test) for name, each in classes.items() if each.runs for test in each.tests]


def _function_of(test: str, functions: Iterable[str]) -> str:
    """Returns the function that made a test, whose name it extends. The longest that fits is the one."""
    name = test.partition("[")[0]
    while name and name not in functions:
        name = name.rpartition("_")[0]
    return name


@dataclass(frozen=True)
class _Origin:
    """Where a collected test is written."""

    owner: str
    function: str  # empty if it is made as the file is imported
    device: str = ""  # for which its class was copied
    is_sure: bool = True  # if not, its class is made on import, and only its name led here


class FileAccount:
    """One file of an adapted tree. `upstream` is the same file without its patch."""

    def __init__(self, path: str, own: Classes, upstream: Classes, device_type: str) -> None:
        self._path, self._own, self._upstream, self._device_type = path, own, upstream, device_type
        self._owners = {test: name for name, each in own.items() for test in each.tests}
        self._counterparts = self._find_counterparts()

    def _id(self, place: Place) -> str:
        return str(TestId(self._path, tuple(filter(None, place))))

    def _find_counterparts(self) -> dict[Place, Place]:
        """Follows the tests that a patch has renamed, or moved to another class."""
        own, upstream = _places(self._own), _places(self._upstream)
        new = {self._id(place): place for place in {*own} - {*upstream}}
        gone = {self._id(place): place for place in sorted({*upstream} - {*own})}
        found = {new[a]: gone[b] for a, b in renamed(gone, new, [self._device_type]).items()}
        by_function = {place[1]: place for place in gone.values() if place not in found.values()}
        moved = {each: by_function[each[1]] for each in new.values() if each[1] in by_function}
        return moved | found

    def _origin(self, name: str) -> _Origin:
        test = TestId.of(self._path, canonical(name, self._device_type))
        owner, device = test.owner, ""
        if owner not in self._own and (device := class_device(owner, self._device_type)):
            owner = owner[: -len(device)]
        written = self._own.get(owner)
        if written and (function := _function_of(test.test, written.tests)):
            return _Origin(owner, function, device)
        function = "" if written else _function_of(test.test, self._owners)
        return _Origin(self._owners.get(function, owner), function, device, is_sure=False)

    def _in_upstream(self, place: Place) -> Cuda | None:
        """Returns what upstream's source says of the test at this place of the adapted file."""
        owner, function = self._counterparts.get(place, place)
        theirs = self._upstream.get(owner)
        if not function:
            return theirs.cuda if theirs else Cuda.NO_SIGN
        if not (theirs and (test := theirs.tests.get(function))):
            return Cuda.NO  # a patch has added it
        own = self._own.get(place[0], theirs).tests.get(place[1], test)
        if own.digest == test.digest:
            return test.cuda
        # A patch may have moved it to the device, or taken it off.
        if test.cuda == Cuda.UNLESS_IDLE and own.cuda == Cuda.NO_SIGN:
            return Cuda.YES
        return Cuda.NO if test.cuda == Cuda.NO_SIGN else test.cuda

    def _is_for_the_device(self, name: str, origin: _Origin) -> bool:
        devices = (self._device_type, CUDA)
        if origin.device:
            return origin.device in devices
        parameters = TestId.of("", name).test.removeprefix(origin.function)
        names_it = any(each in parameters for each in devices)
        return names_it or not (origin.function and _FOR_THE_CPU.search(parameters))

    def on_cuda(self, result: Result) -> bool:
        """Tells whether upstream runs this test on CUDA."""
        name = result.test_id.name
        origin = self._origin(name)
        cuda = self._in_upstream((origin.owner, origin.function))
        if cuda == Cuda.NO or not self._is_for_the_device(name, origin):
            return False
        if cuda == Cuda.UNLESS_IDLE:
            return not (result.outcome in PASSES and result.used_device is False)
        return cuda == Cuda.YES or shows_a_device(result, self._device_type)

    def _is_on_cuda(self, place: Place) -> bool | None:
        cuda = self._in_upstream(place)
        return None if cuda is None else cuda in (Cuda.YES, Cuda.UNLESS_IDLE)

    def _why_not_collected(self, place: Place, has_class: bool) -> str:
        written = self._own[place[0]]
        if condition := written.tests[place[1]].condition or written.condition:
            return f"it is defined only under `{condition}`"
        if written.per_device:
            what = "this test" if has_class else "its class"
            return f"instantiate_device_type_tests makes no copy of {what} for {self._device_type}"
        if written.cuda == Cuda.YES:
            return "its file turns its class off without CUDA"
        return ""

    def _lacking_copies(self, place: Place, for_cpu: list[str], reason: str) -> list[Uncollected]:
        """Returns the copies for the device that are missing, going by the CPU's if there are any."""
        on_cuda, device = self._is_on_cuda(place), self._device_type
        if not for_cpu:
            return [Uncollected(self._id(place), reason, on_cuda)]
        ids = (variant_for(str(TestId.of(self._path, name)), "cpu", device) for name in for_cpu)
        return [Uncollected(each, reason, True) for each in ids if each and on_cuda]

    def uncollected(self, names: Iterable[str], reason: str = "") -> Iterator[Uncollected]:
        """Yields the written tests that are not among `names`. `reason` is why there are none."""
        made: dict[Place, dict[str, list[str]]] = {}
        loosely = set()
        for name in names:
            origin = self._origin(name)
            if origin.is_sure:
                place = origin.owner, origin.function
                made.setdefault(place, {}).setdefault(origin.device, []).append(name)
            else:
                loosely.add(origin.function)
        wanted = {"", self._device_type, CUDA}
        present = {place for place, copies in made.items() if wanted & copies.keys()}
        classes = {owner for owner, _ in present}
        for place in (each for each in _places(self._own) if each not in present):
            written = self._own[place[0]]
            is_conditional = written.condition or written.tests[place[1]].condition
            # Code may replace a test, or its class, by others that it makes of them.
            is_replaced = place[0] in classes or place[1] in loosely
            if is_conditional or not is_replaced or place in made:
                why = reason or self._why_not_collected(place, place[0] in classes)
                for_cpu = made.get(place, {}).get("cpu", [])
                unexplained = [Uncollected(self._id(place), _REPLACED)]  # with CUDA too, perhaps
                yield from self._lacking_copies(place, for_cpu, why) if why else unexplained
        kept = {*_places(self._own), *self._counterparts.values()}
        for place in (each for each in _places(self._upstream) if each not in kept):
            yield Uncollected(self._id(place), "a patch removes it", self._is_on_cuda(place))

    def classification(self, test: TestId) -> str:
        return self._own.get(self._origin(test.name).owner, WrittenClass()).classification
