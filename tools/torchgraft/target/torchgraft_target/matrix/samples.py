"""An entry's samples. They are made on the CPU, so that a faulty kernel cannot spoil them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..errors import described
from ..messages import CellSettings
from ..ops.calls import dtype_name, has_gaps, is_plain_array

# How many of an entry's samples are tried again with gaps in memory.
_WITH_GAPS = 3


def changed(value: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """Returns `value` with each instance of `kind` in it changed. A size stays a size."""
    return tree_map_only(kind, change, value, is_leaf=lambda each: isinstance(each, torch.Size))


def _copy(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Copies a tensor with its strides, and with the memory around it, which some ops read."""
    tensor = tensor.detach()
    if not is_plain_array(tensor) or tensor.is_conj() or tensor.is_neg():
        return tensor.to(device, copy=True)
    storage = tensor.untyped_storage()
    if tensor.is_contiguous() and storage.nbytes() == tensor.nbytes:
        return tensor.to(device, copy=True)
    memory = tensor.new_empty(0).set_(storage).to(device, copy=True)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


@dataclass(frozen=True)
class OpSample:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    # Takes out of the outputs what is not unique, such as the signs of eigenvectors.
    settle: Callable[[Any], Any]
    is_in_place: bool = False

    def on(self, device: str) -> tuple[Any, Any, list[torch.Tensor]]:
        """Returns new arguments and keywords, and those of their tensors that want a gradient."""
        copies: dict[int, torch.Tensor] = {}

        def place(value: Any) -> Any:
            if isinstance(value, str | torch.device) and str(value) == "cpu":
                return device
            if not isinstance(value, torch.Tensor):
                return value
            if id(value) not in copies:
                wanted = value.requires_grad and not self.is_in_place
                copies[id(value)] = _copy(value, device).requires_grad_(wanted)
            return copies[id(value)]

        arguments, keywords = changed((self.arguments, self.keywords), place, object)
        return arguments, keywords, [each for each in copies.values() if each.requires_grad]

    def __str__(self) -> str:
        def brief(tensor: torch.Tensor) -> str:
            gaps = " not contiguous" if has_gaps(tensor) else ""
            return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}{gaps}"

        arguments, keywords = changed((self.arguments, self.keywords), brief)
        words = [*map(str, arguments), *(f"{key}={each}" for key, each in keywords.items())]
        return f"({', '.join(words)})"[:300] + (", in place" if self.is_in_place else "")


def _with_gaps(sample: OpSample) -> OpSample | None:
    spread = []

    def spread_out(tensor: torch.Tensor) -> torch.Tensor:
        if not (is_plain_array(tensor) and tensor.numel() > 1 and tensor.is_contiguous()):
            return tensor
        spread.append(tensor)
        doubled = torch.stack([tensor.detach()] * 2, dim=-1)
        return doubled[..., 0].requires_grad_(tensor.requires_grad)

    arguments, keywords = changed((sample.arguments, sample.keywords), spread_out)
    return replace(sample, arguments=arguments, keywords=keywords) if spread else None


def in_place(entry: Any, sample: OpSample, result: Any) -> OpSample | None:
    """Returns the form that works in place, if the result fits: some CPU kernels do not check."""
    pair = sample.arguments[0], result
    if not (entry.inplace_variant and all(isinstance(each, torch.Tensor) for each in pair)):
        return None
    fits = len({(each.shape, each.dtype) for each in pair}) == 1 and result.numel()
    return replace(sample, function=entry.inplace_variant, is_in_place=True) if fits else None


def samples_of(
    entry: Any, dtype: torch.dtype, options: CellSettings, errors: list[str]
) -> list[OpSample]:
    """Returns upstream's samples, alike in every process. `errors` says if some are missing."""
    has_backward = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    wants_gradient = bool(options.backward and has_backward)
    torch.default_generator.manual_seed(0)
    own: list[OpSample] = []
    try:
        # `sample_inputs` would search the stack for a running test, which is slow.
        made = entry.sample_inputs_func(entry, "cpu", dtype, wants_gradient)
        for each in islice(made, options.samples):
            arguments = (each.input, *each.args)
            own.append(OpSample(entry.op, arguments, each.kwargs, each.output_process_fn_grad))
    except Exception as error:  # those that were made are still worth trying
        errors.append(f"its samples could not be made: {described(error)}")
    return own


def with_gaps(samples: list[OpSample]) -> Iterator[OpSample]:
    """Yields a few of the samples, with inputs that are not contiguous."""
    return islice(filter(None, map(_with_gaps, samples)), _WITH_GAPS)
