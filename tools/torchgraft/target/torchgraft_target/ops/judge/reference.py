"""Runs a call on the CPU, and judges what a device makes of the same call."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .bounds import Bounds, agree, flushed, subnormals
from .choices import OtherChoices
from .inputs import (
    Copies,
    Place,
    are_identical,
    as_bytes,
    fetched,
    holds_views,
    is_inexact,
    leaves,
    packed_inputs,
    tensors_in,
    widened,
)
from .verdict import Answer, Flaw, Verdict, unknown

DRAWS = 200
# How many standard errors the means of a random op may lie apart, and a margin for rounding.
STANDARD_ERRORS, MEAN_MARGIN = 8, 0.02
_RESULTS, _INPUTS = 0, 1  # how the path of a result starts, and that of an input after the call
_GAP_OF_THE_CPU = re.compile(r"cpu|mkl|not (yet )?implemented|not (yet )?support|unsupported", re.I)
_SAME = Verdict(Answer.SAME)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:500] or type(error).__name__


def _observed(results: Any, inputs: Any) -> dict[Place, Tensor]:
    """Fetches the numbers among a call's results, and the tensors among its inputs."""
    found = {path: fetched(each) for path, each in leaves(results, (_RESULTS,))}
    for path, each in leaves(inputs, (_INPUTS,)):
        found[path] = fetched(each) if isinstance(each, Tensor) else None
    return {path: each for path, each in found.items() if each is not None}


def _named(path: Place) -> str:
    if path[0] == _RESULTS:
        return "the result" + "".join(f"[{key!r}]" for key in path[1:])
    return f"argument {path[2]}" + "".join(f"[{key!r}]" for key in path[3:])


def _wrong(flaw: Flaw, path: Place, why: str, expected: Any, got: Any, **more: Any) -> Verdict:
    return Verdict(Answer.WRONG, why, flaw, path[1:], path[0] == _INPUTS, expected, got, **more)


def _form(tensor: Tensor | None) -> str:
    if tensor is None:
        return "missing"
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def position(index: int, shape: torch.Size) -> list[int]:
    """Returns where an element of the flattened tensor is. torch's own function imports sympy."""
    return [index // shape[dim + 1 :].numel() % size for dim, size in enumerate(shape)] or [0]


def _wrong_values(
    path: Place, expected: Tensor, got: Tensor, index: int, allowed: float
) -> Verdict:
    own, found = (each.flatten()[index].item() for each in (expected, got))
    why = (
        f"{_named(path)} has {found} at {position(index, expected.shape)}, and the CPU's has {own}"
    )
    # Half of what this element is allowed is relative, so that larger ones get their share.
    slack = min(allowed, 0.9 * abs(found - own)) / 2 if allowed else 0.0
    rtol = min(slack / abs(own), 0.1) if 0 < abs(own) < torch.inf else 0.0
    rtol, atol = (float(f"{0.95 * each:.2g}") for each in (rtol, slack))
    return _wrong(Flaw.VALUES, path, why, expected, got, index=index, rtol=rtol, atol=atol)


@contextmanager
def _marking_new_memory() -> Iterator[None]:
    """Makes memory that an op leaves unwritten hold NaN, or the largest integer."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warned)


class Reference:
    """What the CPU makes of `function(*arguments, **keywords)`. It never changes those inputs.

    With a `tolerance`, relative and absolute, a result that is so close is right in any case.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
        tolerance: float = 0,
    ) -> None:
        self._tolerance = tolerance
        self._function, self._inputs = function, (list(arguments), dict(keywords or {}))
        self._copies = Copies(self._inputs)
        self._state = torch.get_rng_state()
        self.error: Exception | None = None
        self.results: Any = None
        try:
            self.results = self._call(self._copies)
        except Exception as error:
            self.error = error
        self.is_random = not torch.equal(self._state, torch.get_rng_state())
        if self.is_random:
            torch.set_rng_state(self._state)

    def _call(self, copies: Copies, function: Callable[..., Any] | None = None) -> Any:
        return (function or self._function)(*copies.inputs[0], **copies.inputs[1])

    def _rerun(
        self, change: Callable[[Any], Any] | None, context: AbstractContextManager[Any]
    ) -> dict[Place, Tensor]:
        copies = Copies(self._inputs, change=change)
        with torch.random.fork_rng([], device_type="cpu"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with context:
                results = self._call(copies)
        return _observed(results, copies.inputs)

    @cached_property
    def _expected(self) -> dict[Place, Tensor]:
        return _observed(self.results, self._copies.inputs)

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._inputs, self._rerun)

    def precise(self, *path: Any) -> Tensor:
        """Returns a result as the CPU computes it in float64, if it can."""
        return self._bounds.precise.get((_RESULTS, *path), self._expected[(_RESULTS, *path)])

    def judge(self, got: Any, after: Any = None, only: Place | None = None) -> Verdict:
        """Judges the device's results, or its exception. `after` has its inputs after the call.

        `only` is the path of the one result that is to be judged.
        """
        try:
            found = got if isinstance(got, Exception) else _observed(got, after)
        except Exception as error:  # a lazy device computes only now
            found = error
        try:
            if self.error or isinstance(found, Exception):
                return self._of_errors(found)
            paths = [each for each in self._expected if after is not None or each[0] == _RESULTS]
            verdict = self._of_results(found, paths if only is None else [(_RESULTS, *only)])
        except Exception as error:
            failed = unknown(f"the judge failed: {type(error).__name__}: {_first_line(error)}")
            return replace(failed, is_own_error=True)
        is_on_cpu = any(each.is_cpu for each in tensors_in(got))
        return replace(verdict, left_on_cpu=True) if is_on_cpu else verdict

    def check(
        self,
        device: Any,
        on_cpu: Collection[Tensor] = (),
        draws: int = 0,
        function: Callable[..., Any] | None = None,  # what the device calls, if it is another
    ) -> Verdict:
        """Makes the call on a device, and judges it. The inputs in `on_cpu` stay on the CPU.

        With `draws`, the means of so many calls of a random op are compared. True means `DRAWS`.
        """
        if self._copies.has_views and not holds_views(str(device)):
            arguments, keywords = packed_inputs(self._inputs, on_cpu)
            packed = Reference(self._function, arguments, keywords, self._tolerance)
            return packed._check(device, on_cpu, draws, function)
        return self._check(device, on_cpu, draws, function)

    def _check(self, device: Any, on_cpu: Collection[Tensor], draws: int, function: Any) -> Verdict:
        try:
            copies = Copies(self._inputs, device, on_cpu)
            got = self._call(copies, function)
        except Exception as error:
            return self.judge(error)
        verdict = self.judge(got, copies.inputs)
        try:
            if verdict.is_sound and (stray := self._stray_write(copies)) is not None:
                verdict = stray
            if verdict.is_random and draws:
                verdict = self._of_draws(device, on_cpu, DRAWS if draws is True else draws)
            if verdict.flaw in (Flaw.VALUES, Flaw.INPUT, Flaw.MEMORY):
                sent = _observed(None, self._inputs)
                arrived = _observed(None, Copies(self._inputs, device, on_cpu).inputs)
                if not all(are_identical(each, arrived[path]) for path, each in sent.items()):
                    return unknown("an input changes on its way to the device and back")
        except Exception as error:
            return unknown(f"the device failed after the call: {_first_line(error)}")
        return verdict

    def _of_errors(self, found: Any) -> Verdict:
        if not self.error:
            return Verdict(Answer.WRONG, _first_line(found), Flaw.RAISED, got=found)
        if isinstance(found, Exception):
            return _SAME
        words = _first_line(self.error)
        if isinstance(self.error, NotImplementedError) or _GAP_OF_THE_CPU.search(words):
            return unknown(f"the CPU cannot compute it: {words}")
        why = f"the device gives a result, and the CPU raises: {words}"
        return Verdict(Answer.WRONG, why, Flaw.NOT_RAISED, expected=self.error)

    def _of_results(self, found: dict[Place, Tensor], paths: list[Place]) -> Verdict:
        differing = [
            path
            for path in paths
            if not (path in found and are_identical(self._expected[path], found[path]))
        ]
        if not differing:
            return Verdict(Answer.CLOSE, is_random=True) if self.is_random else _SAME
        verdicts = []
        for path in differing:
            verdict = self._of_form(path, found.get(path))
            verdicts.append(self._of_values(path, found) if verdict is None else verdict)
            if verdicts[-1].is_wrong:
                break
        return max(verdicts, key=lambda v: (v.is_wrong, not v.is_sound, v.is_random, bool(v.why)))

    def _is_written(self, path: Place) -> bool:
        """Returns whether the call may write to this input, to judge by what it did on the CPU."""
        copy = dict(leaves(self._copies.inputs, (_INPUTS,)))[path]
        is_returned = any(each is copy for each in tensors_in(self.results))
        before = fetched(dict(leaves(self._inputs, (_INPUTS,)))[path])
        is_marked = not copy.is_inference() and copy._version > 0
        return is_returned or is_marked or not are_identical(before, self._expected[path])

    def _of_form(self, path: Place, got: Tensor | None) -> Verdict | None:
        expected = self._expected[path]
        if got is None or (got.shape, got.dtype) != (expected.shape, expected.dtype):
            first = next(iter(self._expected.values()))
            if path[0] == _RESULTS and expected.shape == (0,) and first.numel():
                return Verdict(Answer.CLOSE, "the CPU leaves a side result empty")
            flaw = Flaw.DTYPE if got is not None and got.dtype != expected.dtype else Flaw.SHAPE
            why = f"{_named(path)} is {_form(got)}, and the CPU's is {_form(expected)}"
            return _wrong(flaw, path, why, expected, got)
        if path[0] == _RESULTS or self._is_written(path):
            return None
        index = int((as_bytes(expected) != as_bytes(got)).any(1).nonzero()[0])
        old, new = (each.flatten()[index].item() for each in (expected, got))
        why = f"the call changes {_named(path)}: {old} becomes {new}"
        return _wrong(Flaw.INPUT, path, why, expected, got, index=index)

    @cached_property
    def _other_choices(self) -> tuple[OtherChoices, dict[Place, Tensor]]:
        watch = OtherChoices()
        try:
            return watch, self._rerun(None, watch)
        except Exception:  # a later op refuses what was changed, so every result depends on it
            return watch, {} if watch.doubt else self._expected

    @cached_property
    def _marked(self) -> dict[Place, Tensor]:
        return self._rerun(None, _marking_new_memory())

    @cached_property
    def _flushed(self) -> "Reference | None":
        """The same call with zeros in place of subnormal inputs, if it has any."""
        if not any(subnormals(each).any() for each in tensors_in(self._inputs)):
            return None
        arguments, keywords = Copies(self._inputs, change=flushed).inputs
        other = Reference(self._function, arguments, keywords, self._tolerance)
        return None if other.error else other

    def _unwritten(self, path: Place) -> Tensor:
        """Returns which elements of a result the CPU leaves as the allocator gave them."""
        marked, expected = self._marked[path], self._expected[path]
        other = self._other_choices[1].get(path, expected)
        if is_inexact(marked.dtype):
            return widened(marked).isnan() & ~(widened(expected).isnan() & widened(other).isnan())
        largest = True if marked.dtype == torch.bool else torch.iinfo(marked.dtype).max
        return (marked == largest) & ((marked != expected) | (marked != other))

    def _of_values(self, path: Place, found: dict[Place, Tensor]) -> Verdict:
        expected, got = self._expected[path], found[path]
        if self.is_random:
            return Verdict(Answer.CLOSE, "it draws other random numbers", is_random=True)
        if is_inexact(got.dtype) and agree(widened(expected), widened(got)).all():
            return _SAME
        limits = self._tolerance, self._tolerance, True
        if self._tolerance and is_inexact(got.dtype) and torch.allclose(got, expected, *limits):
            return Verdict(Answer.CLOSE, "it is within the tolerance that was given")
        if not self._bounds.excess(path, expected, got, quickly=True):
            return Verdict(Answer.CLOSE, "it differs by rounding")
        if self._other_choices[0].is_random:
            return Verdict(Answer.CLOSE, "it draws other random numbers", is_random=True)
        if (unwritten := self._unwritten(path)).any():
            got = expected.where(unwritten, got)
        if not (excess := self._bounds.excess(path, expected, got)):
            return Verdict(Answer.CLOSE, "it differs by rounding, or where the op writes nothing")
        if self._flushed and self._flushed._of_results(found, [path]).is_sound:
            return Verdict(Answer.CLOSE, "it takes subnormal inputs for zero")
        wrong = _wrong_values(path, expected, got, excess.index, excess.allowed)
        return self._unless_a_choice(path, found, wrong)

    def _unless_a_choice(self, path: Place, found: dict[Place, Tensor], wrong: Verdict) -> Verdict:
        """Returns `wrong`, unless an op on the way has several right answers that may explain it."""
        (watch, others), expected, got = self._other_choices, wrong.expected, wrong.got
        for choice in watch.choices:
            pairs = choice.counterparts(self._expected, found)
            is_open = any(n in pairs and pairs[n][0] == path for n in choice.open_results)
            theirs = {number: tensor for number, (_, tensor) in pairs.items()}
            if is_open and (accepted := choice.accepts(theirs)) is not None:
                if accepted:
                    return Verdict(Answer.CLOSE, f"it is another right answer of {choice.name}")
                is_signless = is_inexact(got.dtype) and not torch.allclose(
                    expected.abs(), got.abs(), wrong.rtol, wrong.atol
                )
                return replace(wrong, is_signless=is_signless)
        other = others.get(path)
        if watch.doubt and not watch.choices and other is not None and other.shape == got.shape:
            # Only some elements are left open, and the others must be right.
            settled = got.where(agree(widened(other), widened(expected)), expected)
            if excess := self._bounds.excess(path, expected, settled):
                return _wrong_values(path, expected, got, excess.index, excess.allowed)
        if watch.doubt and (other is None or self._bounds.excess(path, expected, other, True)):
            return unknown(f"it depends on {watch.doubt}")
        return wrong

    def _stray_write(self, copies: Copies) -> Verdict | None:
        """Looks for a change in the memory around the inputs that are views."""
        for path, original in leaves(self._inputs, (_INPUTS,)) if not self.error else ():
            if not isinstance(original, Tensor) or (memory := copies.memory(original)) is None:
                continue
            expected, got = self._copies.memory(original), fetched(memory)
            if are_identical(expected, got):
                continue
            changed = (as_bytes(expected) != as_bytes(got)).any(1) & self._copies.outside(original)
            # An op that is told the strides, as `as_strided_` is, may write there.
            before = Copies(self._inputs).memory(original)
            changed &= (as_bytes(expected) == as_bytes(before)).all(1)
            if changed.any():
                index = int(changed.nonzero()[0])
                why = f"the call writes outside {_named(path)}, to element {index} of its memory"
                return _wrong(Flaw.MEMORY, path, why, expected, got, index=index)
        return None

    def _means(self, device: Any, on_cpu: Collection[Tensor], draws: int) -> dict[Place, Tensor]:
        means: dict[Place, list[Tensor]] = {}
        for _ in range(draws):
            results = self._call(Copies(self._inputs, device, on_cpu))
            for path, value in _observed(results, None).items():
                means.setdefault(path, []).append(widened(value).real.mean())
        return {path: torch.stack(each) for path, each in means.items()}

    def _of_draws(self, device: Any, on_cpu: Collection[Tensor], draws: int) -> Verdict:
        """Compares the means of a random op, as each device has random numbers of its own."""
        with torch.random.fork_rng(devices=[], device_type="cpu"):
            from_cpu, from_device = (
                self._means("cpu", (), draws),
                self._means(device, on_cpu, draws),
            )
        for path, expected in from_cpu.items() if self.is_random else ():
            got = from_device[path]
            error = ((expected.var() + got.var()) / draws).sqrt()
            allowed = STANDARD_ERRORS * error + MEAN_MARGIN * expected.abs().mean()
            # Well past the limit of a bug's script, so that the script fails every time.
            if (got.mean() - expected.mean()).abs() > 1.5 * allowed:
                own, other = (
                    f"a mean of {x.mean():.4g} over {draws} calls" for x in (expected, got)
                )
                why = f"{_named(path)} has {other}, and the CPU's has {own}"
                return _wrong(Flaw.VALUES, path, why, own, other, is_random=True)
        return Verdict(Answer.CLOSE, "it draws other random numbers", is_random=True)
