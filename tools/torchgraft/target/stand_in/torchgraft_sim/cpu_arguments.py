"""The arguments that CUDA takes from the CPU. Every other mix of devices raises.

Elementwise ops of two tensors take a 0-dim CPU tensor too; their tag says which they are.
An entry covers an op's in-place and `out=` forms, and "*" is every argument.
"""

from enum import IntEnum


class Placement(IntEnum):
    """Shared with signature.h."""

    SAME_DEVICE = 0
    CPU_SCALAR = 1
    CPU = 2
    ANYWHERE = 3


_FUSED_OPTIMIZERS = ("_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad")

CPU_ARGUMENTS: dict[Placement, dict[str, tuple[str, ...]]] = {
    Placement.ANYWHERE: {
        "copy": ("*",),
        "copy_sparse_to_sparse": ("*",),
        "resize_as_sparse": ("the_template",),
    },
    Placement.CPU: {
        "index": ("indices",),
        "_index_put_impl": ("indices",),
        "bernoulli": ("p",),
        "_ctc_loss": ("input_lengths", "target_lengths"),
        "_ctc_loss_backward": ("input_lengths", "target_lengths"),
        "_nested_from_padded": ("cpu_nested_shape_example",),
        "_nested_from_padded_and_nested_example": ("nt_example",),
    },
    Placement.CPU_SCALAR: {
        "where": ("*",),
        "floor_divide": ("*",),
        "rsub": ("*",),
        "__ilshift__": ("other",),
        "__irshift__": ("other",),
        "fill": ("value",),
        "masked_fill": ("value",),
        "index_fill": ("value",),
        "_index_put_impl": ("values",),
        "lerp": ("weight",),
        "addcmul": ("tensor2",),
        **dict.fromkeys(_FUSED_OPTIMIZERS, ("lr",)),
    },
}

# One piece of torch's code runs these on every device, CUDA included. It copies the argument,
# passes it on as an index or never reads it, so the simulator has nothing to check.
COMPOSITES: dict[str, tuple[str, ...]] = {
    "as_strided_scatter": ("*",),
    "diagonal_scatter": ("*",),
    "select_scatter": ("*",),
    "slice_scatter": ("*",),
    "resize_as": ("*",),
    "index_put": ("indices",),
    "_unsafe_masked_index": ("indices",),
    "_unsafe_masked_index_put_accumulate": ("indices",),
    "rrelu_with_noise_backward": ("self",),
}
