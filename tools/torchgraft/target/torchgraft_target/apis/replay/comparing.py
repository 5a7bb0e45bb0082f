"""Runs a captured call on a device and on the CPU, and compares outputs and gradients."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...ops.judge import Flaw, Reference, Verdict
from ...ops.judge.bounds import agree
from ...ops.judge.inputs import Copies, widened
from ...ops.judge.reference import position

_USUAL_THRESHOLD = 0.001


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


def evaluate(function: Any, capture: dict[str, Any]) -> dict[str, Any]:
    """Returns the outputs and gradients, by name."""
    inputs = {
        "args": capture["call_param_args"] or (),
        "kwargs": capture["call_param_kwargs"] or {},
    }
    inputs = tree_map_only(torch.Tensor, torch.detach, inputs)
    given = first_tensor(capture["grad_output"])
    given = given if given is not None and given.numel() else None
    flags = capture["needs_input_grad"] if given is not None else None
    wanted = {
        name: tensor.requires_grad_()
        for kind, values in inputs.items()
        for name, tensor, flag in named_tensors(kind, values, flags.get(kind) if flags else True)
        if flag and is_float(tensor)
    }
    if isinstance(function, torch.nn.Module):
        wanted |= {name: p for name, p in function.named_parameters() if p.requires_grad}
    # Copies, as a call may change its inputs in place.
    inputs = tree_map_only(torch.Tensor, torch.clone, inputs)
    output = function(*inputs["args"], **inputs["kwargs"])
    results = {name: tensor.detach() for name, tensor, _ in named_tensors("output", output)}
    first = first_tensor(output)
    if first is not None and first.requires_grad and wanted:
        seed = torch.ones_like(first) if given is None else given.to(first.device, first.dtype)
        gradients = torch.autograd.grad(first, list(wanted.values()), seed, allow_unused=True)
        named = zip(wanted, gradients, strict=True)
        results |= {f"gradient of {name}": each for name, each in named if each is not None}
    return results


def on_device(function: Any, capture: dict[str, Any], device: str) -> dict[str, Any]:
    return evaluate(*Copies([function, capture], device).inputs)


def reference_of(function: Any, capture: dict[str, Any]) -> Reference:
    """Runs the call on the CPU, and raises if that gives nothing to compare with."""
    reference = Reference(evaluate, [function, capture])
    if reference.is_random and isinstance(function, torch.nn.Module):
        reference = Reference(evaluate, [function.eval(), capture])
    if reference.error:
        raise reference.error
    if reference.is_random:
        raise ValueError("it draws random numbers, which differ from device to device")
    if not reference.results:
        raise ValueError("it returns no tensor")
    return reference


def off_elements(actual: Any, exact: Any, threshold: float, verdict: Verdict) -> dict[str, Any]:
    """Counts where |a - b| > threshold * max(1, |b|), and names the worst of those elements."""
    got, true = (widened(each.cpu()).reshape(-1) for each in (actual, exact))
    error = ((got - true).abs() / true.abs().clamp(min=1)).nan_to_num(torch.inf, torch.inf)
    error = error.masked_fill(agree(got, true), 0)
    count, worst = int((error > threshold).sum()), []
    for flat in error.topk(min(5, count)).indices.tolist() or [verdict.index] * verdict.is_wrong:
        numbers = {"device": str(got[flat].item()), "reference": str(true[flat].item())}
        worst.append({**numbers, "index": position(flat, exact.shape)})
    return {"off_share": count / max(1, len(error)), "worst": worst}


def judged(
    actual: dict[str, Any],
    reference: Reference,
    device: str,
    strict: bool = False,
    diff_thd: float | None = None,
    pct_thd: float | None = None,
) -> list[dict[str, Any]]:
    """Returns a row for each result. The judge alone decides, unless a threshold is given."""
    rows, has_thresholds = [], strict or (diff_thd, pct_thd) != (None, None)
    diff_thd, pct_thd = (_USUAL_THRESHOLD if x is None else x for x in (diff_thd, pct_thd))
    for name in reference.results:
        got: Any = actual.get(name)
        verdict = reference.judge(actual, only=(name,))
        row: dict[str, Any] = {
            "passed": False,
            "compared": True,
            "off_share": 1.0,
            "worst": [],
            "flaw": verdict.why,
        }
        if is_float(got) and got.device.type != device:
            row["flaw"] = f"it is on {got.device.type}, not on {device}"
        elif got is None or got.shape != reference.results[name].shape:
            row["passed"] = verdict.is_sound
        elif verdict.flaw in (None, Flaw.VALUES):
            row |= off_elements(got, reference.precise(name), diff_thd, verdict)
            is_within = has_thresholds and row["off_share"] <= pct_thd
            row["passed"] = is_within or (verdict.is_sound and not strict)
            row["compared"] = row["passed"] or strict or verdict.is_wrong
            if row["passed"] or (has_thresholds and row["compared"]):
                row["flaw"] = ""
        rows.append({"name": name, **row})
    return rows
