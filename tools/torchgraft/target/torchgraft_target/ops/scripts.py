"""Writes a call as a script in plain torch, which fails for as long as the call's fault is there."""

import keyword
import math
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ..device import Device
from .calls import Call, Operand, TheDevice, is_plain_array, leaves, qualified
from .differences import CpuEnding, Difference, Kind
from .judge import Flaw
from .judge.reference import DRAWS, MEAN_MARGIN, STANDARD_ERRORS
from .memory import fills_memory, memory_length, memory_of

LONGEST_LITERAL = 200_000  # elements
_TAKEN = ("device", "result", "torch", "memory", "outputs", "weights", "inf", "nan", "call")
_AS_THEY_ARE = (str, torch.dtype, torch.layout, torch.memory_format, type(None))
_WRITABLE = (Operand, TheDevice, torch.device, int, float, complex, *_AS_THEY_ARE)
# With the judge's weights, since the tolerances are the judge's.
_GRADIENT = """\
    outputs = [result] if torch.is_tensor(result) else [t for t in result if t.requires_grad]
    weights = [(torch.arange(t.numel()) * 7 % 13 / 8 + 1).reshape(t.shape).to(t) for t in outputs]
    with torch.autograd.set_multithreading_enabled(False):  # or Python may abort as it exits
        return torch.autograd.grad(outputs, [{inputs}], weights, materialize_grads=True)
"""
_COMPUTED = """\
def computed(result):  # a lazy device runs an op only when its result is asked for
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)
"""
_NO_ERROR = """\
try:
    {step}
except Exception:
    pass
else:
    raise AssertionError({message!r})
"""
_ERRORS = """\
errors = []
for device in ("cpu", "{device}"):
    try:
        {step}
    except Exception as error:  # the call is wrong on purpose
        errors.append(str(error).strip().splitlines()[0])
"""


class UnwritableCall(Exception):
    """A call has an argument that a script cannot make, such as a storage."""


def is_writable(call: Call) -> bool:
    return all(isinstance(value, _WRITABLE) for _, value in leaves(call.arguments))


def _number(value: Any, digits: int = 17) -> str:
    """Writes a number, or nested lists of them."""
    if isinstance(value, list):
        return f"[{', '.join(_number(item, digits) for item in value)}]"
    if isinstance(value, complex):
        return f"complex({_number(value.real, digits)}, {_number(value.imag, digits)})"
    if isinstance(value, float) and math.isfinite(value):
        return repr(float(f"{value:.{digits}g}"))
    return repr(value)


def _literal(values: torch.Tensor) -> str:
    if values.numel() > LONGEST_LITERAL:
        raise UnwritableCall(f"the fault needs the very values of {values.numel():,} elements")
    if not values.numel():
        return f"torch.empty({tuple(values.shape)}, dtype={values.dtype})"
    numbers = values.tolist()
    for digits in (3, 9, 17):  # as few as give the same numbers
        text = _number(numbers, digits)
        again = torch.tensor(eval(text, {"inf": math.inf, "nan": math.nan}), dtype=values.dtype)
        if repr(again.tolist()) == repr(numbers):
            break
    return f"torch.tensor({text}, dtype={values.dtype})"


def memory_key(operand: Operand) -> object:
    """Returns what is equal for operands that are views of one memory."""
    values = operand.values
    if not is_plain_array(values):
        return operand
    return values.untyped_storage()._cdata, values.dtype, operand.on_device


class CallSource:
    """The lines that make a call's tensors, and the `invocation` that calls the op."""

    def __init__(self, call: Call, gradient: bool = False) -> None:
        self._call, self._gradient = call, gradient
        self._users = Counter(map(memory_key, call.operands))
        self._names: dict[Operand, str] = {}
        self._memories: dict[object, str] = {}
        self._lines: list[str] = []
        self.invocation = self._invocation()

    def _memory(self, operand: Operand, moved: str) -> str:
        """Writes the memory that an operand is a view of, and returns its name."""
        if (key := memory_key(operand)) not in self._memories:
            name = self._memories[key] = (
                f"memory{len(self._memories) + 1 if self._memories else ''}"
            )
            self._lines.append(
                f"{name} = {operand.recipe or _literal(memory_of(operand.values))}{moved}"
            )
        return self._memories[key]

    def _dense(self, operand: Operand) -> str:
        values, moved = operand.values, ".to(device)" if operand.on_device else ""
        # A dimension of size one may have any stride, even in a contiguous tensor.
        is_usual = values.stride() == torch.empty(values.shape, device="meta").stride()
        is_plain = is_usual and fills_memory(values) and not (values.is_conj() or values.is_neg())
        if not memory_length(values) or (is_plain and self._users[memory_key(operand)] == 1):
            shape = tuple(values.shape)
            return (
                f"{operand.recipe}.reshape({shape})" if operand.recipe else _literal(values)
            ) + moved
        geometry = f"{tuple(values.shape)}, {values.stride()}, {values.storage_offset()}"
        text = f"{self._memory(operand, moved)}.as_strided({geometry})"
        text += ".conj()" * values.is_conj()
        return f"torch._neg_view({text})" if values.is_neg() else text

    def _tensor(self, operand: Operand) -> str:
        values, device = operand.values, "device" if operand.on_device else "'cpu'"
        if values.is_quantized:
            parts = f"{_literal(values.int_repr())}, {values.q_scale()}, {values.q_zero_point()}"
            text = f"torch._make_per_tensor_quantized_tensor({parts}).to({device})"
        elif values.layout == torch.strided:
            text = self._dense(operand)
        else:
            blocked = values.layout in (torch.sparse_bsr, torch.sparse_bsc)
            first = values.crow_indices().dim() if values.layout == torch.sparse_bsr else 1
            blocks = tuple(values.values().shape[first : first + 2]) if blocked else None
            form = f"layout={values.layout}, blocksize={blocks}, dense_dim={values.dense_dim()}"
            text = f"{_literal(values.to_dense())}.to_sparse({form}).to({device})"
        return f"{text}.requires_grad_()" if self._gradient and operand.requires_grad else text

    def _expression(self, value: Any) -> str:
        if isinstance(value, Operand):
            return self._names.get(value) or self._tensor(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._expression, value))}]"
        if isinstance(value, TheDevice):
            return "torch.device(device)"
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if isinstance(value, int | float | complex):
            return _number(value)
        if isinstance(value, _AS_THEY_ARE):
            return repr(value)
        raise UnwritableCall(type(value).__name__)

    def _argument(self, name: str, value: Any) -> str:
        """Writes an argument. One that holds tensors gets a line of its own."""
        held = [(path, item) for path, item in leaves(value) if isinstance(item, Operand)]
        text = self._expression(value)
        if not held:
            return text
        name = "x" if name == "self" else name
        name = f"{name}_" if name in _TAKEN or keyword.iskeyword(name) else name
        self._lines.append(f"{name} = {text}")
        for path, operand in held:
            self._names.setdefault(operand, name + subscripts(path))
        return name

    def _invocation(self) -> str:
        op = self._call.op
        positional, keywords, needed = [], [], 0
        for parameter, value in op.paired(self._call.arguments):
            text = self._argument(parameter.name, value)
            if self._gradient and parameter.is_written and isinstance(value, Operand):
                text += ".clone()"  # a leaf takes no writes
            is_default = parameter.has_default and text == repr(parameter.default)
            if not parameter.is_keyword:
                positional.append(text)
                needed = needed if is_default else len(positional)
            elif not is_default:
                keywords.append(f"{parameter.name}={text}")
        arguments = ", ".join([*positional[:needed], *keywords])
        packet = f"torch.ops.{qualified(op.name).replace('::', '.')}"
        if keyword.iskeyword(op.overload):  # as `random_.from`
            return f'getattr({packet}, "{op.overload}")({arguments})'
        return f"{packet}.{op.overload}({arguments})"

    def _ending(self, difference: Difference | None) -> str:
        if self._gradient:
            inputs = ", ".join(name for each, name in self._names.items() if each.requires_grad)
            return f"    result = {self.invocation}\n{_GRADIENT.format(inputs=inputs)}"
        if difference and difference.in_inputs:
            operand = dict(leaves(self._call.arguments))[difference.path]
            memory = difference.flaw is Flaw.MEMORY and self._memories.get(memory_key(operand))
            return f"    {self.invocation}\n    return {memory or self._names[operand]}\n"
        if self._call.op.returns:
            return f"    return {self.invocation}\n"
        pairs = self._call.op.paired(self._call.arguments)
        written = leaves([value for parameter, value in pairs if parameter.is_written])
        names = ", ".join(self._names[each] for _, each in written if isinstance(each, Operand))
        return f"    {self.invocation}\n    return [{names}]\n"

    def function(self, name: str, difference: Difference | None = None) -> str:
        """Returns a function of the device, which gives the values in which that difference is."""
        body = "".join(f"    {line}\n" for line in self._lines)
        return f"def {name}(device):\n{body}{self._ending(difference)}"


def subscripts(path: tuple[int, ...]) -> str:
    return "".join(f"[{index}]" for index in path)


def _check_of_ending(difference: Difference, device: Device) -> str:
    def step(place: str) -> str:
        return f"call({place})" if device.wait_source else f"computed(call({place}))"

    on_device = step(f'"{device.type}"')
    if not difference.cpu_refuses:
        return f'call("cpu")\n{on_device}\n{device.wait_source}'.strip() + "\n"
    if difference.flaw is Flaw.NOT_RAISED:
        steps = f"{on_device}\n    {device.wait_source}".strip()
        return _NO_ERROR.format(
            step=steps, message=f"no error; the CPU gives {difference.expected}"
        )
    lines = _ERRORS.format(device=device.type, step=step("device"))
    comparison = "" if difference.kind is Kind.CRASH else "assert errors[0] == errors[1], errors\n"
    return lines + comparison


def _check_of_results(difference: Difference, device: str, is_tensor: bool) -> str:
    output = "" if difference.in_inputs else subscripts(difference.path)
    if difference.is_random:
        return (
            f"expected, got = (\n"
            f"    torch.stack([call(device){output}.cpu().double().mean() for _ in range({DRAWS})])\n"
            f'    for device in ("cpu", "{device}")\n)\n'
            f"error = ((expected.var() + got.var()) / {DRAWS}).sqrt()\n"
            f"allowed = {STANDARD_ERRORS} * error + {MEAN_MARGIN} * expected.abs().mean()\n"
            "assert (got.mean() - expected.mean()).abs() <= allowed, (got.mean(), expected.mean())\n"
        )
    lines = f'expected, got = call("cpu"){output}, call("{device}"){output}\n'
    if difference.kind is Kind.DEVICE:
        return f'{lines}assert got.device.type == "{device}", f"the result is on {{got.device}}"\n'
    if difference.kind is Kind.DTYPE:
        return (
            f'{lines}assert got.dtype == expected.dtype, f"{{got.dtype}}, not {{expected.dtype}}"\n'
        )
    if difference.is_signless:
        lines += "expected, got = expected.abs(), got.cpu().abs()  # either sign is right\n"
    options = f"rtol={difference.rtol}, atol={difference.atol}, equal_nan=True"
    got = "got.cpu()" if is_tensor else "got"
    return f"{lines}torch.testing.assert_close({got}, expected, {options})\n"


def write_script(
    call: Call, difference: Difference, device: Device, earlier: Sequence[Call] = ()
) -> str:
    """Returns the script. Its last paragraph is the check, which makes the `earlier` calls first."""
    names = [f"earlier_call{number or ''}" for number in range(len(earlier))]
    parts = [CallSource(each).function(name) for each, name in zip(earlier, names, strict=True)]
    parts.append(CallSource(call, difference.kind is Kind.GRADIENT).function("call", difference))
    check = "".join(f'{name}("{device.type}")\n' for name in names)
    if isinstance(difference.expected, CpuEnding):
        check += _check_of_ending(difference, device)
    else:
        is_tensor = difference.in_inputs or any(
            "Tensor" in str(each.type) for each in call.op.returns
        )
        check += _check_of_results(difference, device.type, is_tensor)
    # Modes such as TF32 round the factors of a product.
    may_round = difference.atol and sum(each.values.dim() > 1 for each in call.operands) > 1
    imports = device.start_source + (device.precision_source if may_round else "")
    if "computed(" in check:
        imports += "from torch.utils._pytree import tree_map_only\n"
        parts.append(_COMPUTED)
    if any(re.search(r"\b(inf|nan)\b", part) for part in parts):
        imports = f"from math import inf, nan\n\n{imports}"
    return "\n\n".join([imports, *parts, check])


def dtype_script(dtype: torch.dtype, device: Device) -> str:
    return f'{device.start_source}\n\ntorch.zeros(1, dtype={dtype}).to("{device.type}").cpu()\n'


def with_repeats(script: str) -> str:
    """Makes a script repeat its check, for a fault that only some calls have."""
    definitions, gap, check = script.rpartition("\n\n\n")
    loop = f"for _ in range({DRAWS}):  # not every call shows the fault\n"
    return f"{definitions}{gap}{loop}{textwrap.indent(check, '    ')}"
