"""Compares the simulated NPU with the CPU on every OpInfo entry, in float32.

Run it under the simulator: torchgraft exec -- benchmarks/opinfo_parity.py [NAME ...]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torchgraft_sim.registration import cpu_arguments

SAMPLES_PER_ENTRY = 12
# Their results hold whatever was in memory.
UNINITIALISED = ("empty", "new_empty")
RANDOM = (
    "uniform",
    "normal_",
    "::normal",
    "bernoulli",
    "rand",
    "exponential",
    "cauchy",
    "geometric",
)
RANDOM += ("multinomial", "rrelu", "poisson", "log_normal", "dropout")


class Observer(TorchDispatchMode):
    """Tries each op that it sees with one tensor left on the CPU."""

    def __init__(self, refusals: dict[tuple[str, str], bool]) -> None:
        super().__init__()
        self.refusals = refusals

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = [argument.name for argument in op._schema.arguments]
        given = {**dict(zip(names, args, strict=False)), **(kwargs or {})}
        leaves, shape = tree_flatten(list(given.values()))
        owners = [name for name, value in given.items() for _ in tree_leaves(value)]
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for place in places if len(places) > 1 else ():
            key, tensor = (op.name(), owners[place]), leaves[place]
            if key in self.refusals or not (tensor.is_npu and tensor.dim() and tensor.numel()):
                continue
            if sum(leaves[i].is_npu for i in places) > 1:
                mixed = [leaf.clone() if i in places else leaf for i, leaf in enumerate(leaves)]
                mixed[place] = tensor.cpu()
                call = dict(zip(given, tree_unflatten(mixed, shape), strict=True))
                self.refusals[key] = raises(op, call)
        return op(*args, **(kwargs or {}))


def raises(op: Any, arguments: dict[str, Any]) -> bool:
    try:
        op(**arguments)
    except (RuntimeError, IndexError) as error:
        return "device" in str(error).lower() or "cpu" in str(error).lower()
    return False


def documented(op: str, argument: str) -> bool:
    name = op.partition("::")[2].partition(".")[0].removesuffix("_")
    allowed = [each for op, each, place in cpu_arguments() if op == name and place != "cpu_scalar"]
    return argument in allowed or "*" in allowed


def copied(value: Any, device: str) -> Any:
    """The sample as the CPU would have it. Strides and offsets stay, as some ops read them."""
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided:
            storage = torch.empty(0, dtype=value.dtype, device=value.device)
            storage.set_(value.untyped_storage())
            place = device if value.is_npu else value.device
            copy = storage.to(place, copy=True)
            copy = copy.as_strided(value.shape, value.stride(), value.storage_offset())
        else:
            copy = value.detach().to(device, copy=True)
        return copy.detach().requires_grad_(value.requires_grad)
    if isinstance(value, (str, torch.device)) and str(value).startswith("npu"):
        return device
    if type(value) in (list, tuple):
        return type(value)(copied(item, device) for item in value)
    if isinstance(value, dict):
        return {key: copied(item, device) for key, item in value.items()}
    return value


def results(entry: Any, sample: Any, device: str) -> list[Any]:
    """The op's outputs, then the gradients of its inputs."""
    first, args, kwargs = inputs = copied((sample.input, sample.args, sample.kwargs), device)
    torch.manual_seed(0)
    outputs = tree_leaves(entry.op(first, *args, **kwargs))
    roots, leaves = (
        [leaf for leaf in tree_leaves(side) if getattr(leaf, "requires_grad", False)]
        for side in (
            sample.output_process_fn_grad(outputs[0]) if len(outputs) == 1 else outputs,
            inputs,
        )
    )
    if not roots or not leaves:
        return outputs
    weighted = [root.to_dense().abs().sum() for root in roots]
    return outputs + list(torch.autograd.grad(weighted, leaves, allow_unused=True))


class RandomOps(TorchDispatchMode):
    """Some entries seed and restore the generator themselves, so its state tells nothing."""

    seen = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= any(word in op.name() for word in RANDOM)
        return op(*args, **(kwargs or {}))


def check(entry: Any, refusals: dict[tuple[str, str], bool]) -> Iterator[bool]:
    """Yields, for each sample that the CPU can compute, whether it was random."""
    differentiable = entry.supports_autograd and torch.float32 in entry.backward_dtypes
    samples = entry.sample_inputs("npu", torch.float32, requires_grad=differentiable)
    for sample in islice(samples, SAMPLES_PER_ENTRY):
        try:
            expected = results(entry, sample, "cpu")
        except Exception:
            continue
        with RandomOps() as drawn:
            results(entry, sample, "cpu")
        random = drawn.seen
        actual = results(entry, sample, "npu")
        assert len(actual) == len(expected)
        tensors = [pair for pair in zip(actual, expected, strict=True) if torch.is_tensor(pair[1])]
        if random or entry.name.startswith(UNINITIALISED):
            assert all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in tensors)
        if random:
            expected = results(entry, sample, "npu")
        if not entry.name.startswith(UNINITIALISED):
            for a, b in zip(actual, expected, strict=True):
                if torch.is_tensor(a):
                    torch.testing.assert_close(
                        a.cpu(), b.cpu(), rtol=1e-4, atol=1e-4, equal_nan=True
                    )
                else:
                    assert a == b or (a != a and b != b)
        with Observer(refusals):
            results(entry, sample, "npu")
        yield random


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    counts: Counter[str] = Counter()
    refusals: dict[tuple[str, str], bool] = {}
    for entry in op_db:
        if torch.float32 not in entry.supported_dtypes("cpu") or (
            names and entry.name not in names
        ):
            continue
        try:
            random = list(check(entry, refusals))
        except Exception as error:
            counts["differ"] += 1
            print(f"differs: {entry.full_name}: {str(error)[:200]!r}")
        else:
            counts["random" if any(random) else "deterministic" if random else "no sample"] += 1
    taken = sorted(key for key, refused in refusals.items() if not refused)
    undocumented = [key for key in taken if not documented(*key)]
    for op, argument in undocumented:
        print(f"takes a CPU tensor: {op}({argument})")
    print(f"torch {torch.__version__}: {dict(counts)}")
    print(
        f"{len({op for op, _ in refusals})} ops, {len(refusals)} tensor arguments: "
        f"{len(taken) - len(undocumented)} documented exceptions, {len(undocumented)} undocumented"
    )
    return int(bool(undocumented) or counts["differ"] > 0.01 * counts["deterministic"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
