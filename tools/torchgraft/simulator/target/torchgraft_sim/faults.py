"""Faults on request, to measure what a test suite would catch."""

from __future__ import annotations

import torch

from .native import library

# In the order of faults.cpp.
KINDS = ("values", "gradient", "dtype", "cpu")


class Fault:
    """Spoils an op, named as `add`, `add.Tensor` or `aten::add`, until it is withdrawn."""

    def __init__(self, op: str, kind: str) -> None:
        if kind not in KINDS:
            raise ValueError(f"unknown fault {kind!r}: choose from {', '.join(KINDS)}")
        name, dot, overload = (op if "::" in op else f"aten::{op}").partition(".")
        only = (b"" if overload == "default" else overload.encode()) if dot else None
        self._handle = library.sim_inject(name.encode(), only, KINDS.index(kind))
        self._fired = 0
        if not self._handle:
            raise ValueError(f"cannot put a fault on {op!r}: torch has no such op")

    @property
    def fired(self) -> int:
        """How many results the fault has spoilt."""
        return int(library.sim_fired(self._handle)) if self._handle else self._fired

    def withdraw(self) -> None:
        if self._handle:
            self._fired = self.fired
            library.sim_withdraw(self._handle)
            self._handle = None

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, *error: object) -> None:
        self.withdraw()


def set_dtype_supported(dtype: torch.dtype, supported: bool) -> None:
    example = torch.empty(0, dtype=dtype, device="cpu")
    library.sim_set_dtype_supported(example._cdata, supported)


def inject_described(description: str) -> None:
    """Takes `OP=KIND` or `DTYPE=unsupported`, for the rest of the process."""
    subject, _, kind = description.partition("=")
    if kind != "unsupported":
        Fault(subject, kind)
    elif isinstance(dtype := getattr(torch, subject, None), torch.dtype):
        set_dtype_supported(dtype, False)
    else:
        raise ValueError(f"cannot make {subject!r} unsupported: torch has no such dtype")
