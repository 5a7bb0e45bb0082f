"""Tries the calls that a spec states, since a suite passes over a call that the CPU refuses."""

from dataclasses import replace

import torch

from .isolation import Died, isolated
from .subject import InspectedApi


def _refusal(subject: InspectedApi, reference: str, calls: list[str], dtypes: list[str]) -> str:
    if reference:
        subject = replace(subject, value=subject.evaluated(reference)[0][0])
    for text in calls:
        flaws = (subject.text_flaw(text, getattr(torch, name)) for name in dtypes)
        if (first := next(flaws)) and all(flaws):
            return f"the call `{text}` of its spec does not work on the CPU: {first}"
    return ""


def refusal_of(subject: InspectedApi, reference: str, calls: list[str], dtypes: list[str]) -> str:
    """What is wrong with the first call that works in none of the dtypes, or ""."""
    try:
        return str(isolated(lambda: _refusal(subject, reference, calls, dtypes)))
    except Died as death:
        return f"the reference or a call of its spec does not work on the CPU: {death}"
