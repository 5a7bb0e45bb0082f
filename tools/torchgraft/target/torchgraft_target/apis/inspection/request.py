"""Answers the tool's questions, which come in a file of JSON."""

import contextlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch

from .isolation import Died, isolated
from .subject import Absent, InspectedApi

_SECONDS = 600  # for all calls of one API


def _behaviour(api: str, request: dict[str, Any]) -> Any:
    """In a child of its own, so that the other questions of a batch do not change the answer."""
    from ..behaviour.learning import NOTHING, learn

    try:
        return isolated(lambda: learn(InspectedApi.named(api), request), _SECONDS, warms_up=False)
    except Died as death:
        return NOTHING | {"reason": f"the search for its calls broke off: {death}"}


def _answer(question: dict[str, Any]) -> Any:
    if "suite" in question:
        from .trial import failures_on_cpu, noticed_guttings

        subject, source = InspectedApi.named(question["api"]), question["suite"]
        failures = failures_on_cpu(source) if question["drops_tests"] else {}
        noticed = noticed_guttings(source, subject, failures, question["raises"])
        return {"failures": failures, "noticed": noticed}
    if "behaviour" in question:
        return _behaviour(question["api"], question["behaviour"])
    if "stated" in question:
        from .stated import refusal_of

        # A vendor's API is not here, and its reference stands for it.
        subject = InspectedApi.named("torch.clone" if question["is_vendors"] else question["api"])
        return {"refusal": refusal_of(subject, **question["stated"])}
    for module in question.get("imports", ()):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)
    try:
        subject = InspectedApi.named(question["api"])
    except Absent as absent:
        return {"absent": True, "near": absent.args}
    if "find_inputs" not in question:
        imports = sorted({subject.module, *question["imports"]})
        return {"imports": imports, "may_compute": subject.may_compute}
    from .facts import facts_of

    return facts_of(subject, question["find_inputs"], question["calls"])


def main() -> None:
    torch.set_num_threads(1)  # a fork after a parallel op hangs
    questions = json.loads(Path(sys.argv[1]).read_bytes())
    print("\n" + json.dumps({"answers": [_answer(question) for question in questions]}))
