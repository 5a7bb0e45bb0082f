"""The inputs of a cell, by family. They are made on the CPU, so a faulty kernel cannot spoil them."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, product
from random import Random
from typing import Any

import torch

from ..errors import described
from ..messages import SAMPLES, CellSettings
from ..ops.calls import Call, Operand, find_op
from ..ops.python_calls import call_of
from ..ops.variants.bases import bases_among
from ..ops.variants.families import families
from ..ops.variants.streams import Variant
from ..ops.varying import layouts
from ..ops.varying.editing import dense_operands, with_tensors
from ..ops.varying.overloads import overloads_of
from ..ops.varying.values import ordinary

_REFERENCE_INPUTS, _LARGEST_REFERENCE = 30, 1 << 14  # for each unit of effort
_LONGEST_SEARCH = 12  # times as many reference inputs are made as are taken
_GRADIENT_LAYOUTS = (
    *(layouts.expanded_number, layouts.transposed, layouts.channels_last),
    *(layouts.every_other, layouts.with_offset),
)


@dataclass(frozen=True)
class Input(Variant):
    gradient_layout: layouts.Layout | None = None  # of the gradient that flows into the op
    # Takes out of the results what is not unique, such as the signs of eigenvectors.
    settle: Callable[[Any], Any] | None = None


def opinfo_entries() -> dict[str, Any]:
    """Returns the entries of OpInfo by their full names."""
    from torch.testing._internal import common_methods_invocations as table

    # It would hide from the judge that an op is random, and it takes longer than most ops.
    table.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)
    return {entry.full_name: entry for entry in (*table.op_db, *table.python_ref_db)}


def _aten_name(entry: Any) -> str:
    names = (entry.aten_name, entry.name.replace(".", "_"), entry.name.rpartition(".")[2])
    return str(next((each for each in names if each and overloads_of(each)), entry.name))


def _wrapped_by(entry: Any) -> Any:
    """Returns torch's function of the entry's name, if the entry only passes its arguments on."""
    passes_on = inspect.isfunction(entry.op) and inspect.getfullargspec(entry.op).varargs
    parts = entry.name.split(".")
    return (
        reduce(lambda owner, name: getattr(owner, name, None), parts, torch) if passes_on else None
    )


def _with_gradient_layouts(bases: list[Call]) -> Iterator[Input]:
    for base, layout in product(bases, _GRADIENT_LAYOUTS):
        if any(each.requires_grad for each in base.operands):
            yield Input(base, gradient_layout=layout)
            first = next(iter(dense_operands(base)), None)
            if (
                layout is layouts.channels_last
                and first
                and (alike := layout(first.values)) is not None
            ):
                yield Input(with_tensors(base, {first: alike}), gradient_layout=layout)


def _copies(dtype: torch.dtype) -> Iterator[Input]:
    """Yields calls of `copy_`, to, from and on the device. It is what `to` is in place."""
    op, random = find_op("aten::copy_", ""), Random(0)
    others = dict.fromkeys((dtype, torch.float16, torch.float32, torch.int32))
    pairs = dict.fromkeys(pair for each in others for pair in ((each, dtype), (dtype, each)))
    ways = (layouts.with_offset, layouts.cut_rows, layouts.channels_last, layouts.expanded)
    for dtypes, places in product(pairs, ((True, True), (False, True), (True, False))):
        target, source = (ordinary((2, 3, 4, 5), each, random) * 9 for each in dtypes)
        target, source = target.to(dtypes[0]), source.to(dtypes[1])
        tensors = [(target, source), (target, source[0, 0])]
        tensors += [(way(target), source) for way in ways[:-1]] + [
            (target, way(source)) for way in ways
        ]
        for pair in tensors:
            yield Input(Call(op, [*map(Operand, pair, places), False]))


class CellInputs:
    """Upstream's samples of an entry and their variants, which are alike in every process."""

    def __init__(self, entry: Any, dtype: torch.dtype, options: CellSettings) -> None:
        self._entry, self._dtype, self._options = entry, dtype, options
        self.name = _aten_name(entry)
        self._wrapped = _wrapped_by(entry)
        has_backward = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        self._wants_gradient = bool(options.backward and has_backward)
        self.errors: list[str] = []  # why some samples are missing

    def _input(self, sample: Any) -> Input:
        call = call_of(
            self._entry.op, self.name, (sample.input, *sample.args), sample.kwargs, self._wrapped
        )
        settle = sample.output_process_fn_grad
        return Input(call, settle=None if "SampleInput" in repr(settle) else settle)

    def _made_by(self, function: Any, most: int | None, *arguments: Any) -> list[Any]:
        # `sample_inputs` and its like would search the stack for a running test, which is slow.
        torch.default_generator.manual_seed(0)
        made: list[Any] = []
        try:
            made.extend(islice(function(self._entry, "cpu", *arguments), most) if function else ())
        except Exception as error:  # those that were made are still worth trying
            if function is self._entry.sample_inputs_func:
                self.errors.append(f"its samples could not be made: {described(error)}")
        return made

    def _reference_inputs(self) -> Iterator[Input]:
        effort, function = self._options.effort, self._entry.reference_inputs_func
        count = min(_REFERENCE_INPUTS * effort, self._options.samples or 1 << 30)
        made = self._made_by(function, _LONGEST_SEARCH * count, self._dtype, self._wants_gradient)
        inputs = map(self._input, Random(0).sample(made, len(made)))
        fitting = (
            each
            for each in inputs
            if each.call.dtype == self._dtype
            and all(t.values.numel() <= _LARGEST_REFERENCE * effort for t in each.call.operands)
        )
        yield from islice(fitting, count)

    def _error_inputs(self) -> Iterator[Input]:
        for error in self._made_by(self._entry.error_inputs_func, None):
            each = self._input(error.sample_input)
            has_values = all(operand.values.is_cpu for operand in each.call.operands)
            if has_values and (each.call.dtype or torch.float32) == self._dtype:
                yield replace(each, must_raise=True)

    def by_family(self) -> dict[str, Iterable[Input]]:
        """Returns the samples first, with those in front of which the variants are made."""
        function, effort = self._entry.sample_inputs_func, self._options.effort
        made = self._made_by(function, self._options.samples, self._dtype, self._wants_gradient)
        samples = list(map(self._input, made))
        if not (effort and samples):
            return {SAMPLES: samples}
        bases = bases_among((each.call for each in samples), effort)
        samples.sort(key=lambda each: not any(each.call is base for base in bases[:8]))
        varied = {
            name: (Input(**vars(each)) for each in family)
            for name, family in families(bases, effort).items()
        }
        return {
            SAMPLES: samples,
            **varied,
            "gradients": islice(_with_gradient_layouts(bases), 12 * effort),
            "copies": _copies(self._dtype) if self.name == "to" else (),
            "reference inputs": self._reference_inputs(),
            "error inputs": self._error_inputs(),
        }
