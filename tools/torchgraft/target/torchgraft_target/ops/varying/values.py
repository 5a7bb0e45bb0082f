"""Makes ordinary and special values, and finds the special ones in a tensor."""

import math
from collections.abc import Callable, Sequence
from random import Random

import torch

from ...phrases import Phrase
from ..judge.inputs import is_inexact

ValueChange = Callable[[torch.Tensor, Random], torch.Tensor | None]


def _uniform(shape: Sequence[int], low: float, high: float, random: Random) -> torch.Tensor:
    generator = torch.Generator().manual_seed(random.getrandbits(32))
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=generator)


def reals(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the values in double precision. A complex one gives its two parts, in a last dimension."""
    tensor = tensor.resolve_conj().resolve_neg()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double()


def from_reals(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (torch.view_as_complex(values.contiguous()) if dtype.is_complex else values).to(dtype)


def ordinary(shape: Sequence[int], dtype: torch.dtype, random: Random) -> torch.Tensor:
    """Returns positive values with nothing special about them, which most ops accept."""
    low, high = (0.1, 0.9) if is_inexact(dtype) else (0, 2) if dtype == torch.bool else (1, 10)
    values = _uniform([*shape, 2] if dtype.is_complex else shape, low, high, random)
    return from_reals(values if is_inexact(dtype) else values.floor(), dtype)


def more_like(tensor: torch.Tensor, shape: Sequence[int], random: Random) -> torch.Tensor:
    """Returns new values in the tensor's range, so that they stay in the domain of its op."""
    parts = reals(tensor)
    finite = parts[parts.isfinite()]
    if not finite.numel():
        return ordinary(shape, tensor.dtype, random)
    low, high = finite.min().item(), finite.max().item()
    if not is_inexact(tensor.dtype):
        return _uniform(shape, low, high + 1, random).floor().to(tensor.dtype)
    low, high = sorted((low, high if high > low else low / 2))
    new = _uniform([*shape, 2] if tensor.is_complex() else shape, low / 2, high / 2, random)
    return from_reals(new.mul_(2), tensor.dtype)  # the whole range may be too wide for a double


def sprinkled(tensor: torch.Tensor, numbers: Sequence[float], random: Random) -> torch.Tensor:
    """Puts the numbers in a few places. Half of the tensor stays, so that they do not hide all else."""
    flat = tensor.flatten().clone()
    count = max(1, min(len(numbers), len(flat) // 2))
    places = random.sample(range(len(flat)), count)
    flat[places] = torch.tensor(random.sample(numbers, count), dtype=flat.dtype)
    return flat.reshape(tensor.shape)


def with_numbers(*numbers: float) -> ValueChange:
    """Returns a change that sprinkles those of the numbers that the dtype can hold."""

    def change(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
        if tensor.dtype == torch.bool:
            return None
        if is_inexact(tensor.dtype):
            most = torch.finfo(tensor.dtype).max
            fitting = [each for each in numbers if not most < abs(each) < math.inf]
        else:
            limits = torch.iinfo(tensor.dtype)
            fitting = [n for n in numbers if isinstance(n, int) and limits.min <= n <= limits.max]
        return sprinkled(tensor, fitting, random) if fitting else None

    return change


def computed(formula: Callable[[torch.Tensor], torch.Tensor], exact: bool = False) -> ValueChange:
    """Returns a change of all values. Integers get it only if it is `exact`."""

    def change(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
        if not (is_inexact(tensor.dtype) or exact):
            return None
        values = formula(reals(tensor))
        if not tensor.dtype.is_signed and (values < 0).any():
            return None
        new = from_reals(values, tensor.dtype)
        return new if torch.equal(reals(new).isinf(), values.isinf()) else None

    return change


def extremes(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
    if tensor.dtype == torch.bool:
        return None
    limits = (torch.finfo if is_inexact(tensor.dtype) else torch.iinfo)(tensor.dtype)
    return sprinkled(tensor, [limits.max, limits.min], random)


def subnormal(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
    if not is_inexact(tensor.dtype):
        return None
    tiny = torch.finfo(tensor.dtype).tiny
    return sprinkled(tensor, [tiny / 4, -tiny / 4, tiny], random)


def ties(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
    """Keeps only two of the values."""
    flat = tensor.flatten()
    if len(flat) < 2:
        return None
    pair = flat[random.sample(range(len(flat)), 2)]
    return pair[(_uniform(tensor.shape, 0, 1, random) < 0.3).long()]


def constant(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
    return tensor.flatten()[0].expand(tensor.shape).clone() if tensor.numel() > 1 else None


def filled(number: float) -> ValueChange:
    return lambda tensor, _: torch.full_like(tensor, number) if tensor.is_floating_point() else None


def whole_row(number: float) -> ValueChange:
    """Returns a change that fills one row, as a mask does in attention."""

    def change(tensor: torch.Tensor, random: Random) -> torch.Tensor | None:
        if not tensor.is_floating_point() or not tensor.dim():
            return None
        rows = tensor.reshape(-1, tensor.size(-1)).clone()
        rows[random.randrange(len(rows))] = number
        return rows.reshape(tensor.shape)

    return change


def _repeated(parts: torch.Tensor, _: float) -> torch.Tensor:
    values, order = parts.flatten().sort(stable=True)
    is_repeat = torch.zeros_like(values, dtype=torch.bool)
    is_repeat[order[1:]] = values[1:] == values[:-1]
    return is_repeat.reshape(parts.shape)


# Each finds the special ones among a tensor's `reals`, given the number in its phrase.
SPECIAL: dict[Phrase, Callable[[torch.Tensor, float], torch.Tensor]] = {
    Phrase.NAN: lambda parts, _: parts.isnan(),
    Phrase.INFINITY: lambda parts, _: parts.isinf(),
    Phrase.NEGATIVE_ZERO: lambda parts, _: (parts == 0) & parts.signbit(),
    Phrase.LARGE: lambda parts, bound: parts.isfinite() & (parts.abs() > bound),
    Phrase.SMALL: lambda parts, bound: (parts != 0) & (parts.abs() < bound),
    Phrase.ZEROS: lambda parts, _: parts == 0,
    Phrase.HALVES: lambda parts, _: parts.frac().abs() == 0.5,
    Phrase.WHOLE: lambda parts, _: parts.frac() == 0,
    Phrase.TIES: _repeated,
    Phrase.NEGATIVES: lambda parts, _: parts < 0,
}
