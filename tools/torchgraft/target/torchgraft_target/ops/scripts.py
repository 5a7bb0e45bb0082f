"""Writes a call as plain torch. The same text is what confirms a fault and what shows it."""

import keyword
import math
import textwrap
from typing import Any

import torch

from .calls import Call, Operand, TheDevice, leaves
from .differences import CpuEnding, Difference, Kind

DRAWS = 200
# How many standard errors the means of a random op may lie apart, and a margin for rounding.
STANDARD_ERRORS, MEAN_MARGIN = 8, 0.02
_TAKEN = ("device", "result", "torch", "strided", "outputs", "weights", "inf", "nan")
_STRIDED = """\
def strided(values, stride, offset, device):
    span = offset + 1 + sum((size - 1) * step for size, step in zip(values.shape, stride))
    memory = torch.zeros(span, dtype=values.dtype)
    memory[torch.arange(span).as_strided(values.shape, stride, offset)] = values
    return memory.to(device).as_strided(values.shape, stride, offset)
"""
_GRADIENT = """\
    outputs = [result] if torch.is_tensor(result) else [t for t in result if t.requires_grad]
    weights = [torch.linspace(1, 2, t.numel()).reshape(t.shape).to(t) for t in outputs]
    with torch.autograd.set_multithreading_enabled(False):  # or Python may abort as it exits
        return torch.autograd.grad(outputs, [{inputs}], weights, allow_unused=True)
"""
_ERRORS = """\
errors = []
for device in ("cpu", "{device}"):
    try:
        call(device)
    except Exception as error:  # the call is wrong on purpose
        errors.append(str(error).strip().splitlines()[0])
"""


class UnwritableCall(Exception):
    """A call has an argument that a script cannot make, such as a storage."""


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
    if not values.numel():
        return f"torch.empty({tuple(values.shape)}, dtype={values.dtype})"
    numbers = values.tolist()
    for digits in (3, 9, 17):  # as few as give the same numbers
        text = _number(numbers, digits)
        again = torch.tensor(eval(text, {"inf": math.inf, "nan": math.nan}), dtype=values.dtype)
        if repr(again.tolist()) == repr(numbers):
            break
    return f"torch.tensor({text}, dtype={values.dtype})"


class CallSource:
    """The text of `call(device)`. With `literals` off, it reads its inputs from `data`, quickly."""

    def __init__(self, call: Call, gradient: bool, literals: bool = False) -> None:
        self._call, self._gradient, self._literals = call, gradient, literals
        self.data: list[torch.Tensor] = []
        self._names: dict[Operand, str] = {}
        self._lines: list[str] = []
        self._has_strides = False
        self.invocation = self._invocation()
        helper = f"{_STRIDED}\n\n" if self._has_strides else ""
        body = "".join(f"    {line}\n" for line in self._lines)
        self.text = f"{helper}def call(device):\n{body}{self._ending()}"

    def _values(self, operand: Operand, values: torch.Tensor) -> str:
        if self._literals:
            return operand.recipe or _literal(values)
        self.data.append(values)
        return f"data[{len(self.data) - 1}].clone(memory_format=torch.contiguous_format)"

    def _dense(self, operand: Operand, device: str) -> str:
        values = operand.values
        text = self._values(operand, (values.conj() if values.is_conj() else values).resolve_neg())
        if values.numel() and (values.storage_offset() or not values.is_contiguous()):
            self._has_strides = True
            text = f"strided({text}, {values.stride()}, {values.storage_offset()}, {device})"
        elif operand.on_device:
            text += ".to(device)"
        return f"{text}.conj()" if values.is_conj() else text

    def _tensor(self, operand: Operand) -> str:
        values, device = operand.values, "device" if operand.on_device else "'cpu'"
        if values.is_quantized:
            parts = f"{self._values(operand, values.int_repr())}, {values.q_scale()}, {values.q_zero_point()}"
            text = f"torch._make_per_tensor_quantized_tensor({parts}).to({device})"
        elif values.layout == torch.strided:
            text = self._dense(operand, device)
        else:
            blocked = values.layout in (torch.sparse_bsr, torch.sparse_bsc)
            first = values.crow_indices().dim() if values.layout == torch.sparse_bsr else 1
            blocks = tuple(values.values().shape[first : first + 2]) if blocked else None
            form = f"layout={values.layout}, blocksize={blocks}, dense_dim={values.dense_dim()}"
            text = f"{self._values(operand, values.to_dense())}.to_sparse({form}).to({device})"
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
        if value is None or isinstance(
            value, str | torch.dtype | torch.layout | torch.memory_format
        ):
            return repr(value)
        raise UnwritableCall(type(value).__name__)

    def _argument(self, name: str, value: Any) -> str:
        """Writes an argument. One that holds tensors gets a line of its own."""
        held = [(path, item) for path, item in leaves(value) if isinstance(item, Operand)]
        text = self._expression(value)
        if not held:
            return text
        name = "x" if name == "self" else name
        name = f"{name}_" if name in _TAKEN or keyword.iskeyword(name) or name == "data" else name
        self._lines.append(f"{name} = {text}")
        for path, operand in held:
            self._names.setdefault(operand, name + subscripts(path))
        return name

    def _invocation(self) -> str:
        op = self._call.op
        self._arguments: list[str] = []
        positional, keywords, needed = [], [], 0
        for parameter, value in op.paired(self._call.arguments):
            text = self._argument(parameter.name, value)
            self._arguments.append(text)
            if self._gradient and parameter.is_written and isinstance(value, Operand):
                text += ".clone()"  # a leaf takes no writes
            is_default = parameter.has_default and text == repr(parameter.default)
            if not parameter.is_keyword:
                positional.append(text)
                needed = needed if is_default else len(positional)
            elif not is_default:
                keywords.append(f"{parameter.name}={text}")
        arguments = ", ".join([*positional[:needed], *keywords])
        if keyword.iskeyword(op.overload):  # as `random_.from`
            return f'getattr(torch.ops.aten.{op.name}, "{op.overload}")({arguments})'
        return f"torch.ops.aten.{op.name}.{op.overload}({arguments})"

    def _ending(self) -> str:
        if self._gradient:
            inputs = ", ".join(name for each, name in self._names.items() if each.requires_grad)
            return f"    result = {self.invocation}\n{_GRADIENT.format(inputs=inputs)}"
        written = [self._arguments[place] for place in self._call.shown_outputs()]
        return f"    return {', '.join([self.invocation, *written])}\n"


def subscripts(path: tuple[int, ...]) -> str:
    return "".join(f"[{index}]" for index in path)


def _check_of_ending(difference: Difference, device: str) -> str:
    if not difference.cpu_refuses:
        wait = f'torch.get_device_module("{device}").synchronize()\n'
        can_wait = hasattr(torch.get_device_module(device), "synchronize")
        return f'call("cpu")\ncall("{device}")\n{wait if can_wait else ""}'
    lines = _ERRORS.format(device=device)
    comparison = "" if difference.kind is Kind.CRASH else "assert errors[0] == errors[1], errors\n"
    return lines + comparison


def _check(difference: Difference, device: str) -> str:
    output = subscripts(difference.path)
    if isinstance(difference.expected, CpuEnding):
        return _check_of_ending(difference, device)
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
    options = f"rtol={difference.rtol}, atol={difference.atol}, equal_nan=True, check_device=False"
    return f"{lines}torch.testing.assert_close(got, expected, {options})\n"


def _imports(vendor_import: str) -> str:
    return "import torch\n" + (f"import {vendor_import}\n" if vendor_import else "")


def write_script(call: Call, difference: Difference, device: str, vendor_import: str) -> str:
    source = CallSource(call, difference.kind is Kind.GRADIENT, literals=True).text
    imports = _imports(vendor_import)
    if "inf" in source or "nan" in source:
        imports = f"from math import inf, nan\n\n{imports}"
    return f"{imports}\n\n{source}\n\n{_check(difference, device)}"


def dtype_script(dtype: torch.dtype, device: str, vendor_import: str) -> str:
    return f'{_imports(vendor_import)}\n\ntorch.zeros(1, dtype={dtype}).to("{device}")\n'


def with_repeats(script: str) -> str:
    """Makes a script repeat its check, for a fault that only some calls have."""
    definitions, gap, check = script.rpartition("\n\n\n")
    loop = f"for _ in range({DRAWS}):  # not every call shows the fault\n"
    return f"{definitions}{gap}{loop}{textwrap.indent(check, '    ')}"
