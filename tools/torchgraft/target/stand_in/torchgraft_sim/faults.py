"""Faults on request, to measure what a test suite would catch."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches

import torch

from . import npu, settings
from .native import library
from .settings import SettingError

# These spoil every result of an op.
KINDS = ("values", "gradient", "dtype", "cpu")
# In the order of faults.cpp.
OP_KINDS = (
    *KINDS,
    "unsupported",
    "fallback",
    "crash",
    "precision",
    "tail",
    "input",
    "overrun",
    "silent",
)
# Those of triggers.h, each with the form of its value.
_NUMBER = r"\d{1,30}(\.\d{1,30})?(e-?\d\d?)?"
_LAYOUTS = ("strided", "transposed", "channels-last", "offset", "empty", "0-dim", "cpu-scalar")
TRIGGERS = dict.fromkeys((*_LAYOUTS, "nan", "inf", "out", "negative-argument", "earlier-call"), "")
TRIGGERS |= {"size": _NUMBER, "elements": _NUMBER, "value": _NUMBER, "given": r"\w+"}
# In the order of cards.cpp.
CARD_KINDS = ("values", "error", "hang")


def _nearest(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name, list(known))
    return f" Did you mean {' or '.join(near)}?" if near else ""


def _dtypes() -> dict[str, torch.dtype]:
    return {key: value for key, value in vars(torch).items() if isinstance(value, torch.dtype)}


def _why_not_injected(op: str, kind: str) -> str:
    name, dot, overload = op.removeprefix("aten::").partition(".")
    overloads: dict[str, list[str]] = {}
    for full_name in torch._C._dispatch_get_all_op_names():
        known, _, known_overload = full_name.removeprefix("aten::").partition(".")
        overloads.setdefault(known, []).append(known_overload or "default")
    if name not in overloads and kind == "unsupported":
        return f"no such op or dtype {op!r}.{_nearest(name, [*overloads, *_dtypes()])}"
    if name not in overloads:
        return f"no such op {op!r}.{_nearest(name, overloads)}"
    if dot and overload not in overloads[name]:
        names = sorted(f"{name}.{each}" for each in overloads[name])
        nearest = _nearest(f"{name}.{overload}", names) or f" There are {', '.join(names)}."
        return f"no such op {op!r}.{nearest}"
    return f"{op} has no kernel on the simulator that could take this fault."


def _parameters(op: str) -> set[str]:
    schemas = torch._C._jit_get_schemas_for_operator(op)
    return {argument.name for schema in schemas for argument in schema.arguments}


def _check_trigger(op: str, trigger: str) -> None:
    name, _, value = trigger.partition(":")
    if name not in TRIGGERS:
        hint = _nearest(name, TRIGGERS) or f" There are {', '.join(TRIGGERS)}."
        raise SettingError(f"no such trigger {name!r}.{hint}")
    if not re.fullmatch(TRIGGERS[name], value):
        example = {"": "", _NUMBER: ":1024"}.get(TRIGGERS[name], ":alpha")
        raise SettingError(f"write that trigger as in @{name}{example}.")
    parameters = _parameters(op)
    if name == "given" and parameters and value not in parameters:
        raise SettingError(f"{op} has no parameter {value!r}.{_nearest(value, parameters)}")


class Fault:
    """Spoils an op, named as `add`, `add.Tensor` or `aten::add`, until it is withdrawn.

    With a `dtype`, it spoils only the calls in that dtype. With triggers after its kind, as in
    `values@offset@size:64`, it spoils only the calls that have them all.
    """

    def __init__(self, op: str, kind: str, dtype: torch.dtype | None = None) -> None:
        kind, *triggers = re.sub("^strided", "values@strided", kind).split("@")
        if kind not in OP_KINDS:
            hint = _nearest(kind, OP_KINDS)
            raise SettingError(
                f"an op's fault is one of {', '.join(OP_KINDS)}, not {kind!r}.{hint}"
            )
        name, dot, overload = (op if "::" in op else f"aten::{op}").partition(".")
        for trigger in triggers:
            _check_trigger(name, trigger)
        only = (b"" if overload == "default" else overload.encode()) if dot else None
        example = None if dtype is None else torch.empty(0, dtype=dtype, device="cpu")
        self._handle = library.sim_inject(
            name.encode(), only, OP_KINDS.index(kind), None if example is None else example._cdata
        )
        self._fired = 0
        if not self._handle:
            raise SettingError(_why_not_injected(op, kind))
        for trigger in triggers:
            library.sim_narrow(self._handle, *map(str.encode, trigger.partition(":")[::2]))

    @property
    def fired(self) -> int:
        """Returns how many results the fault has spoilt, or how many calls it has met."""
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


def _break_card(card: int, kind: str) -> None:
    if kind not in CARD_KINDS:
        raise SettingError(f"a card's fault is one of {', '.join(CARD_KINDS)}, not {kind!r}.")
    library.sim_break_card(card, CARD_KINDS.index(kind) + 1)


def break_device(index: int, kind: str) -> None:
    """Makes the card that this process sees as `index` go bad, for the rest of the process."""
    card = library.sim_card_of(index)
    if card < 0:
        raise SettingError(f"no such device {index}: this process sees {npu.device_count()}.")
    _break_card(card, kind)


def _card_named(name: str) -> int:
    cards = [f"{settings.DEVICE_TYPE}:{card}" for card in range(settings.device_count())]
    if name not in cards:
        raise SettingError(f"no such card {name!r}. There are {', '.join(cards)}.")
    return cards.index(name)


def _dtype_named(name: str) -> torch.dtype:
    dtypes = _dtypes()
    name = name.removeprefix("torch.")
    if name not in dtypes:
        raise SettingError(f"no such dtype {name!r}.{_nearest(name, dtypes)}")
    return dtypes[name]


def _inject(subject: str, kind: str) -> None:
    namespace, separator, rest = subject.rpartition("::")
    name, colon, detail = rest.partition(":")
    if name == settings.DEVICE_TYPE or detail.isdecimal() or kind in ("error", "hang"):
        _break_card(_card_named(subject), kind)
    elif kind == "unsupported" and subject.removeprefix("torch.") in _dtypes():
        set_dtype_supported(_dtype_named(subject), False)
    else:
        Fault(namespace + separator + name, kind, _dtype_named(detail) if colon else None)


def inject_described(description: str) -> None:
    """Takes `OP[:DTYPE]=KIND[@TRIGGER]`, `DTYPE=unsupported` or `npu:CARD=KIND`, for good."""
    subject, _, kind = description.partition("=")
    try:
        _inject(subject, kind)
    except SettingError as error:
        raise SettingError(f"--fault {description}: {error}") from None
