"""Answers the tool's questions, which come in a file of JSON."""

import contextlib
import importlib
import json
import sys
from pathlib import Path

import torch

from ..encoding import decode, encode
from ..questions import (
    ApiFacts,
    Behaviour,
    CheckCalls,
    FindInputs,
    LearnBehaviour,
    LookUp,
    ProveSuite,
)
from .grading.trial import prove
from .inspection.facts import facts_of
from .inspection.isolation import Died, isolated
from .inspection.stated import refusal_of
from .inspection.subject import Absent, InspectedApi

_SECONDS = 600  # for all calls of one API


def _behaviour(question: LearnBehaviour) -> Behaviour:
    """Learns in a child, so that the other questions of a batch do not change the answer."""
    from .behaviour.learning import learn

    try:
        return isolated(lambda: learn(question), _SECONDS, warms_up=False)
    except Died as death:
        return Behaviour(reason=f"the search for its calls broke off: {death}")


def _looked_up(question: LookUp) -> ApiFacts:
    for module in question.imports:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)
    try:
        subject = InspectedApi.named(question.api)
    except Absent as absent:
        return ApiFacts(near=list(absent.args))
    imports = sorted({subject.module, *question.imports})
    return ApiFacts(
        imports=imports, may_compute=subject.may_compute, is_plain_code=subject.is_plain_code
    )


def _answer(question: LookUp | FindInputs | CheckCalls | ProveSuite | LearnBehaviour) -> object:
    match question:
        case LookUp():
            return _looked_up(question)
        case FindInputs():
            return facts_of(question)
        case CheckCalls():
            return refusal_of(question)
        case ProveSuite():
            return prove(question)
        case LearnBehaviour():
            return _behaviour(question)


def main() -> None:
    torch.set_num_threads(1)  # a fork after a parallel op hangs
    questions = decode(Path(sys.argv[1]).read_bytes())
    # Nearly every child would import these.
    if any(isinstance(each, ProveSuite | LearnBehaviour) for each in questions):
        importlib.import_module("torch._dynamo")
    if any(isinstance(each, ProveSuite) for each in questions):
        importlib.import_module("torch.testing._internal.common_utils")
    print("\n" + json.dumps({"answers": [encode(_answer(question)) for question in questions]}))
