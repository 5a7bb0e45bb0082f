"""Runs a captured call on a device and on the CPU, and compares outputs and gradients.

An emitted regression test holds a copy of this file, so it imports nothing but torch.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

HIGHER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def is_float(value: Any) -> bool:
    return torch.is_tensor(value) and bool(value.is_floating_point() or value.is_complex())


def named_tensors(name: str, value: Any, flags: Any = True) -> Iterator[tuple[str, Any, bool]]:
    """Yields each tensor, with its flag. `flags` is nested like `value`, or is one flag for all."""
    if torch.is_tensor(value):
        yield name, value, bool(flags)
    elif isinstance(value, dict | list | tuple):
        if isinstance(flags, list | tuple):
            flags = dict(enumerate(flags))
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            flag = flags.get(key) if isinstance(flags, dict) else flags
            yield from named_tensors(f"{name}[{key!r}]", each, flag)


def first_tensor(value: Any) -> Any:
    return next(filter(torch.is_tensor, tree_leaves(value)), None)


def prepared(api: Any, capture: dict[str, Any]) -> Any:
    """Returns what to call. A capture has no weights, so a module is seeded, in the inputs' dtype."""
    if not isinstance(api, type):
        return api
    torch.manual_seed(0)
    options = {k: v for k, v in (capture["init_param_kwargs"] or {}).items() if k != "device"}
    module = api(*(capture["init_param_args"] or ()), **options)
    inputs = tree_leaves([capture["call_param_args"], capture["call_param_kwargs"]])
    first = next(filter(is_float, inputs), None)
    return module if first is None else module.to(first.dtype)


def evaluate(function: Any, capture: dict[str, Any], device: str, higher: bool) -> dict[str, Any]:
    """Returns the outputs and gradients, by name."""

    def placed(tensor: Any) -> Any:
        dtype = HIGHER.get(tensor.dtype, tensor.dtype) if higher else tensor.dtype
        return tensor.detach().to(device, dtype, copy=True)

    inputs = {
        "args": capture["call_param_args"] or (),
        "kwargs": capture["call_param_kwargs"] or {},
    }
    inputs = tree_map_only(torch.Tensor, placed, inputs)
    inputs = tree_map_only(torch.device, lambda _: torch.device(device), inputs)
    given = first_tensor(capture["grad_output"])
    given = given if given is not None and given.numel() else None
    flags = capture["needs_input_grad"] if given is not None else None
    leaves = {
        name: tensor.requires_grad_()
        for kind, values in inputs.items()
        for name, tensor, flag in named_tensors(kind, values, flags.get(kind) if flags else True)
        if flag and is_float(tensor)
    }
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)._apply(placed)
        leaves |= {name: p for name, p in function.named_parameters() if p.requires_grad}
    # Copies, as a call may change its inputs in place.
    inputs = tree_map_only(torch.Tensor, torch.clone, inputs)
    output = function(*inputs["args"], **inputs["kwargs"])
    results = {name: tensor.detach() for name, tensor, _ in named_tensors("output", output)}
    first = first_tensor(output)
    if first is not None and first.requires_grad and leaves:
        seed = torch.ones_like(first) if given is None else given.to(first.device, first.dtype)
        gradients = torch.autograd.grad(first, list(leaves.values()), seed, allow_unused=True)
        named = zip(leaves, gradients, strict=True)
        results |= {f"gradient of {name}": each for name, each in named if each is not None}
    return results


def errors(actual: Any, expected: Any) -> Any:
    """Returns |a - b| / max(1, |b|). NaN and infinity are right only where the reference has them."""
    wide = torch.complex128 if expected.is_complex() else torch.float64
    a, b = (each.cpu().to(wide).reshape(-1) for each in (actual, expected))
    error = ((a - b).abs() / b.abs().clamp(min=1)).nan_to_num(torch.inf, torch.inf)
    return error.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)


def flaw(actual: Any, expected: Any, own: Any, device: str) -> str:
    if actual is None:
        return "the device gives none"
    if actual.shape != expected.shape:
        return f"its shape is {tuple(actual.shape)}, not {tuple(expected.shape)}"
    if own is not None and actual.dtype != own.dtype:
        return f"its dtype is {actual.dtype}, not {own.dtype}"
    if is_float(actual) and actual.device.type != device:
        return f"it is on {actual.device.type}, not on {device}"
    return ""


def root_mean_square(error: Any) -> float:
    return float(error.norm()) / max(1.0, float(error.numel()) ** 0.5)


def allowances(expected: dict[str, Any], own: dict[str, Any]) -> dict[str, float]:
    """Allows each result twice the CPU's own error.

    The gradients of parameters share the largest. The CPU sums some of them over all steps at once,
    which a device need not do.
    """
    found = {}
    for name in own.keys() & expected.keys():
        error = errors(own[name], expected[name])
        found[name] = 2 * root_mean_square(error[error.isfinite()])
    others = ("output", "gradient of args[", "gradient of kwargs[")
    shared = [name for name in found if not name.startswith(others)]
    return found | dict.fromkeys(shared, max((found[name] for name in shared), default=0))


def compare(
    actual: Any, expected: Any, own: Any, allowance: float, diff_thd: float, pct_thd: float
) -> dict[str, Any]:
    error = errors(actual, expected)
    share = (error > diff_thd).sum().item() / max(1, error.numel())
    # Where the CPU overflows too, the other elements decide.
    counted = error[errors(own, expected).isfinite()] if allowance else error
    passed = share <= pct_thd or root_mean_square(counted) <= allowance
    worst = []
    for flat in error.topk(min(5, int((error > diff_thd).sum()))).indices:
        index = [int(each) for each in torch.unravel_index(flat, expected.shape or (1,))]
        values = (str(each.cpu().reshape(-1)[flat].item()) for each in (actual, expected))
        worst.append(dict(zip(("device", "reference"), values, strict=True), index=index))
    return {"passed": passed, "off_share": share, "worst": worst, "flaw": ""}


def references(function: Any, capture: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the CPU's results at higher precision, and at the captured one if it has kernels for that."""

    def is_random() -> bool:
        before = torch.get_rng_state()
        expected.update(evaluate(function, capture, "cpu", higher=True))
        return not torch.equal(before, torch.get_rng_state())

    expected: dict[str, Any] = {}
    if is_random() and not (
        isinstance(function, torch.nn.Module) and function.eval() and not is_random()
    ):
        raise ValueError("it draws random numbers, which differ from device to device")
    if not expected:
        raise ValueError("it returns no tensor")
    try:
        return expected, evaluate(function, capture, "cpu", higher=False)
    except RuntimeError:
        return expected, {}


def judge(
    actual: dict[str, Any],
    reference: tuple[dict[str, Any], dict[str, Any]],
    device: str,
    strict: bool,
    **limits: float,
) -> list[dict[str, Any]]:
    rows, allowed = [], {} if strict else allowances(*reference)
    for name, expected in reference[0].items():
        own = reference[1].get(name)
        if wrong := flaw(actual.get(name), expected, own, device):
            row = {"passed": False, "off_share": 1.0, "worst": [], "flaw": wrong}
        else:
            row = compare(actual[name], expected, own, allowed.get(name, 0), **limits)
        rows.append({"name": name, **row})
    return rows
