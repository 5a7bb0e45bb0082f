"""Finds an API's family, and inputs for it."""

import contextlib
import importlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._config_module import ConfigModule
from torch.utils._python_dispatch import TorchDispatchMode

from ...questions import ApiFacts, FindInputs
from .examples import from_docstring
from .guesses import from_signature
from .isolation import Died, isolated
from .subject import InspectedApi, tensors

_MATHEMATICAL = re.compile(
    r"torch\.(\w+$|(Tensor|nn|linalg|fft|special|masked|signal|sparse|ops|_refs)\.)"
)
# By its name, an API that no comparison with the CPU can validate.
_INCOMPARABLE = {
    r"\._?(cudnn|miopen|mkldnn|fbgemm|mkl|nnpack)_|_mkldnn$": "it belongs to another backend's library",
    r"\.(get_device|is_pinned|pin_memory|is_shared|share_memory_|data_ptr|cpu|cuda|xpu|numpy|type)$|storage$": (
        "its result depends on where the tensor lives"
    ),
    r"\.(quantized?_|q_|dequantize|int_repr)": "it works on quantized tensors",
    r"\.(set_\w*default\w*|manual_seed|set_rng_state|save|load)$|\.(hub|distributed)\.": (
        "it acts on the process, on files or on other machines"
    ),
}


def _config_keys(config: Any) -> list[str]:
    """Returns two settings that can be changed apart from each other, switches first."""
    names = [n for n, entry in config._config.items() if not getattr(entry, "alias", None)]
    names.sort(key=lambda n: (not isinstance(getattr(config, n), bool), n.startswith("_"), n))
    return names[:2]


def _runs_kernel(subject: InspectedApi, arguments: str) -> bool:
    # A view counts only in torch's mathematical parts. Elsewhere it is a means to another end.
    args, kwargs = subject.evaluated(arguments)
    ops = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            ops.append(op)
            return op(*args, **(kwargs or {}))

    with contextlib.suppress(Exception), Noting():
        returned = subject.value(*args, **kwargs)
        if _MATHEMATICAL.match(subject.name) and tensors(returned):
            return True
    return any(not getattr(op, "is_view", False) for op in ops)


def _written(subject: InspectedApi, calls: Sequence[str]) -> ApiFacts | None:
    random = any(subject.is_random(subject.evaluated(text)) for text in calls)
    is_shallow = not subject.is_module and not any(_runs_kernel(subject, text) for text in calls)
    return ApiFacts(calls=calls, is_random=random, is_shallow=is_shallow) if calls else None


def _guessed(subject: InspectedApi, seed: int) -> ApiFacts:
    calls, flaw = from_signature(subject, seed)
    reason = f"no OpInfo, example or guess gives inputs for it. To a guess, the CPU said: {flaw.rstrip('.')}"
    return _written(subject, calls) or ApiFacts(reason=reason)


def _inputs(subject: InspectedApi) -> ApiFacts:
    sources: list[tuple[str, Callable[[], ApiFacts | None]]] = [
        ("docstring", lambda: _written(subject, from_docstring(subject))),
        # Again after a crash, with other guesses.
        *(("signature", partial(_guessed, subject, seed)) for seed in range(3)),
    ]
    if subject.is_module or _MATHEMATICAL.match(subject.name):
        tables = importlib.import_module(".tables", __package__)  # it takes seconds
        table = tables.from_module_info if subject.is_module else tables.from_op_info
        sources.insert(
            0, ("ModuleInfo" if subject.is_module else "OpInfo", partial(table, subject))
        )
    for source, find in sources:
        with contextlib.suppress(Died):
            if found := isolated(find):
                return replace(found, source=source)
    return ApiFacts(reason="guessed inputs crash the CPU's own kernel, and it has no others")


def _why_incomparable(subject: InspectedApi) -> str:
    if not callable(subject.value):
        return "it is not callable"
    # A ScriptModule has a forward only once it is made.
    plain = torch.nn.Module.forward
    if subject.is_module and getattr(subject.value, "forward", plain) is plain:
        return "it has no forward to compare"
    reasons = (why for pattern, why in _INCOMPARABLE.items() if re.search(pattern, subject.name))
    return next(reasons, "")


def facts_of(question: FindInputs) -> ApiFacts:
    subject, calls = InspectedApi.named(question.api), question.calls
    if isinstance(subject.owner, ConfigModule) and subject.last == "patch":
        keys = isolated(lambda: _config_keys(subject.owner))
        return ApiFacts(imports=[subject.module], family="config-patch", keys=keys)
    if reason := _why_incomparable(subject):
        facts = ApiFacts(reason=reason)
    else:
        facts = _inputs(subject) if question.infer else ApiFacts()
        with contextlib.suppress(Died):  # the trial of the suite says what is wrong with them
            stated = isolated(lambda: _written(subject, calls)) if calls else None
            facts.is_random |= bool(stated and stated.is_random)
    family = "module" if subject.is_module else "function"
    return replace(facts, imports=[subject.module], is_module=subject.is_module, family=family)
