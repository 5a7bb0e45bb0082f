"""Ops that torch calls on accelerators only, written in ops that have a CPU kernel."""

from typing import Any

import torch
from torch import Tensor

from .settings import DISPATCH_KEY

_library = torch.library.Library("aten", "IMPL")


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates.detach()


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x_reset, x_update, x_new = _biased(from_input, input_bias).chunk(3, 1)
    h_reset, h_update, h_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return (hidden - new) * (x_update + h_update).sigmoid() + new, new.detach()


def _record_stream(tensor: Tensor, stream: Any) -> None:
    """Does nothing: no kernel is still running when a tensor is freed."""


def register() -> None:
    # Above autograd too, which then differentiates the parts, to any order.
    for key in (f"Autograd{DISPATCH_KEY}", DISPATCH_KEY):
        _library.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        _library.impl("_thnn_fused_gru_cell", _gru_cell, key)
    _library.impl("record_stream", _record_stream, DISPATCH_KEY)
