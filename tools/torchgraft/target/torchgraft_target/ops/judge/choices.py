"""Knows the ops that have several right answers, and checks the answer that a device chose."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .inputs import Place, are_identical, is_dense, is_inexact, tensors_in, widened
from .roughness import Watching

# These may give the index of any equal value. torch documents that `argmax`, `max` and a stable
# sort give the first.
_TIES = ("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "cummax", "cummin")
# Their vectors are unique only up to a sign, or up to a rotation where values are repeated.
_VECTORS = {
    "_linalg_svd": (0, 2),
    "linalg_qr": (0, 1),
    "_linalg_eigh": (1,),
    "linalg_eig": (0, 1),  # these values come in any order
    "linalg_eigvals": (0,),
    "_linalg_eigvals": (0,),
}
_RESIZING = ("resize_", "resize_as_")
_RESIDUAL_ULPS = 32


def has_several_answers(op: str) -> bool:
    """Returns whether two sound devices may give different results for the op of this name."""
    is_pooling = "max_pool" in op and "backward" not in op
    return op in _TIES or op in _VECTORS or is_pooling


@dataclass(frozen=True, eq=False)
class Choice:
    """One call of such an op on the CPU."""

    name: str
    source: Tensor
    options: dict[str, Any]
    results: list[Tensor]

    @property
    def open_results(self) -> tuple[int, ...]:
        return _VECTORS.get(self.name, (0, 1) if self.options.get("sorted") is False else (1,))

    def counterparts(
        self, expected: dict[Place, Tensor], found: dict[Place, Tensor]
    ) -> dict[int, tuple[Place, Tensor]]:
        """Returns where the whole call gives each result of this op, and what the device has there."""
        counterparts = {}
        for number, result in enumerate(self.results):
            for path in reversed([each for each in expected if each in found and result.numel()]):
                if are_identical(result, expected[path]):
                    counterparts[number] = path, found[path]
                elif result.dim() > 1 and are_identical(result.mH, expected[path]):
                    counterparts[number] = path, found[path].mH
        return counterparts

    def accepts(self, theirs: dict[int, Tensor]) -> bool | None:
        """Returns whether these results are right too, or None if that needs the other results."""
        if self.name not in _VECTORS:
            return self._accepts_indices(theirs.get(0), theirs[1]) if 1 in theirs else None
        if any(each.numel() and n not in theirs for n, each in enumerate(self.results)):
            return None
        if not self.source.isfinite().all():
            return None
        results = [widened(theirs.get(n, each)) for n, each in enumerate(self.results)]
        allowed = _RESIDUAL_ULPS * torch.finfo(self.source.dtype).eps * max(self.source.shape[-2:])
        return all(bool((each.abs() <= allowed).all()) for each in self._residuals(*results))

    def _accepts_indices(self, values: Tensor | None, indices: Tensor) -> bool:
        source, own, dim = self.source, self.results[1], self.options.get("dim", -1)
        if "pool" in self.name:
            first = -3 if "3d" in self.name else -2
            source, own, indices = (each.flatten(first) for each in (source, own, indices))
        elif own.dim() < source.dim():
            own, indices = own.unsqueeze(dim), indices.unsqueeze(dim)
        if not source.dim() or indices.min() < 0 or indices.max() >= source.size(dim):
            return False
        if self.name in ("sort", "topk") and (indices.sort(dim).values.diff(dim=dim) == 0).any():
            return False
        if self.name.startswith("cum"):
            last = torch.ones_like(own).cumsum(dim) - 1
            if (indices > last).any():
                return False
        wanted, picked = source.gather(dim, own), source.gather(dim, indices)
        if self.options.get("sorted") is False:
            if values is not None and not are_identical(picked, values):
                return False
            wanted, picked = wanted.sort(dim).values, picked.sort(dim).values
        return are_identical(wanted, picked)

    def _residuals(self, first: Tensor, *rest: Tensor) -> list[Tensor]:
        """Returns what must be zero if the factors are right, in units of the matrix's size."""
        matrix = widened(self.source)
        size = torch.nn.functional.pad(matrix.abs(), (0, 1, 0, 1), value=1e-300)
        size = size.amax((-2, -1), keepdim=True)
        rank = min(matrix.shape[-2:])

        def skew(columns: Tensor) -> Tensor:
            return columns.mH @ columns - torch.eye(columns.shape[-1])

        if self.name == "_linalg_svd":
            values, right = rest
            product = first[..., :rank] * values.unsqueeze(-2) @ right[..., :rank, :]
            return [(product - matrix) / size, skew(first), skew(right.mH)]
        if self.name == "linalg_qr":
            (upper,) = rest
            if not first.numel():
                return [(upper.mH @ upper - matrix.mH @ matrix) / size**2, upper.tril(-1)]
            return [(first @ upper - matrix) / size, skew(first), upper.tril(-1)]
        if self.name == "_linalg_eigh":
            half = matrix.triu() if self.options.get("UPLO") == "U" else matrix.tril()
            whole = half + half.mH - torch.diag_embed(half.diagonal(0, -2, -1).real)
            return [(rest[0] * first.unsqueeze(-2) @ rest[0].mH - whole) / size, skew(rest[0])]
        # Sums of powers have no order, and are not as sensitive as repeated eigenvalues are.
        matrix, values = matrix.to(first.dtype) / size, first / size[..., 0]
        scale = values.abs().amax(-1).clamp(min=1)
        found = [
            ((values**n).sum(-1) - matrix.matrix_power(n).diagonal(0, -2, -1).sum(-1))
            / scale**n
            / n
            for n in range(1, min(rank, 4) + 1)
        ]
        for vectors in rest:
            found += [matrix @ vectors - vectors * values.unsqueeze(-2), vectors.norm(dim=-2) - 1]
        return found


def _writes(name: str, target: Tensor, *rest: Any) -> Tensor | None:
    """Counts the writes to each element, for the ops in which any one of several may win."""
    counts = torch.zeros(target.shape, dtype=torch.float32)
    one = counts.new_ones(())
    if name == "scatter" and len(rest) == 3 and torch.is_tensor(rest[2]):
        return counts.scatter_add(rest[0], rest[1], one.expand(rest[1].shape))
    if name == "index_copy":
        return counts.index_add(rest[0], rest[1], one.expand(rest[2].shape))
    if name == "put" and not any(rest[2:3]):
        return counts.put(rest[0], one.expand(rest[0].shape), accumulate=True)
    if name in ("index_put", "_index_put_impl") and not any(rest[2:3]) and rest[1].numel() > 1:
        return torch.ops.aten.index_put(counts, rest[0], one, True)
    return None


class OtherChoices(Watching):
    """Notes the choices that a run makes, and changes them. What then changes depends on them.

    New memory, whose contents are the allocator's choice, is filled with zeros.
    """

    def __init__(self) -> None:
        super().__init__()
        self.choices: list[Choice] = []
        self.is_random = False
        self.doubt = ""  # the first thing that was left open

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        name = op.overloadpacket.__name__
        kept = arguments[0].untyped_storage().nbytes() if name in _RESIZING else 0
        returned = op(*arguments, **(keywords or {}))
        # A function that seeds the generator and puts it back hides its draws from its caller.
        self.is_random |= state is not None and not torch.equal(state, torch.get_rng_state())
        results = tensors_in(arguments[1:] if returned is None else returned)
        if ("empty" in name or name in _RESIZING) and is_dense(returned):
            torch.empty(0, dtype=torch.uint8).set_(returned.untyped_storage())[kept:] = 0
        if name in ("_to_copy", "copy_"):
            self._change_undefined_cast(arguments[name == "copy_"], returned)
        if name.startswith(("scatter", "index_", "_index_put", "put")) and not (keywords or {}).get(
            "reduce"
        ):
            counts = _writes(name.rstrip("_"), *arguments)
            if counts is not None and (counts > 1).any():
                returned.copy_(torch.where(counts > 1, returned == 0, returned))
                self.doubt = self.doubt or "which of several writes to one element comes last"
        name = name.removeprefix("_").removesuffix("_helper") if "_helper" in name else name
        if has_several_answers(name) and results and is_dense(arguments[0]):
            names = (each.name for each in op._schema.arguments)
            options = dict(zip(names, arguments, strict=False)) | (keywords or {})
            copies = [each.clone() for each in results]
            self._change(Choice(name, arguments[0].clone(), options, copies), results)
        return returned

    def _change_undefined_cast(self, source: Any, result: Tensor) -> None:
        """C++ leaves open what NaN, or a number out of range, becomes in an integer dtype."""
        is_integer = not (is_inexact(result.dtype) or result.dtype == torch.bool)
        if is_integer and torch.is_tensor(source) and is_inexact(source.dtype) and is_dense(source):
            outside = widened(source).real.trunc() != result.double()
            if outside.any():
                result.copy_(result.long() ^ outside)
                self.doubt = self.doubt or "what a cast makes of a number that is out of range"

    def _change(self, choice: Choice, results: list[Tensor]) -> None:
        if choice.name not in _VECTORS:
            if len(results) < 2 or choice.options.get("stable"):
                return
            values = widened(choice.source).nan_to_num(torch.inf)
            if choice.options.get("sorted") is False:
                for each in results:
                    each.copy_(each.flip(choice.options.get("dim", -1)))
            elif len(values.unique()) == values.numel():
                return
            else:
                results[1].copy_((results[1] == 0) & (values.numel() > 1))
        elif "eigh" in choice.name:
            results[1][..., :1].neg_()
        elif "eig" in choice.name:
            for each in results:
                each.copy_(each.roll(1, -1))
            results[-1][..., :1].mul_(-1 if len(results) > 1 else 1)
        elif results[-1].dim() > 1:
            results[0][..., :1].neg_()
            results[-1][..., :1, :].neg_()
        self.choices.append(choice)
        self.doubt = self.doubt or f"which right answer {choice.name} gives"
