"""Tries the calls that a spec states, since a suite passes over a call that the CPU refuses."""

from dataclasses import replace

import torch

from ...questions import CheckCalls
from .isolation import Died, isolated
from .subject import InspectedApi


def _refusal(subject: InspectedApi, question: CheckCalls) -> str:
    if question.reference:
        subject = replace(subject, value=subject.evaluated(question.reference)[0][0])
    for text in question.calls:
        flaws = (subject.text_flaw(text, getattr(torch, name)) for name in question.dtypes)
        if (first := next(flaws)) and all(flaws):
            return f"the call `{text}` of its spec does not work on the CPU: {first}"
    return ""


def refusal_of(question: CheckCalls) -> str:
    # A vendor's API is not here, and its reference stands for it.
    subject = InspectedApi.named("torch.clone" if question.is_vendors else question.api)
    try:
        return isolated(lambda: _refusal(subject, question))
    except Died as death:
        return f"the reference or a call of its spec does not work on the CPU: {death}"
