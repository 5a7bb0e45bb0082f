"""Chooses a suite's family, and what its template needs, from a spec and the inspection of its API."""

import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from torchgraft.apis.render import TEMPLATES
from torchgraft.apis.specs import Spec
from torchgraft.apis.spellings import canonical
from torchgraft.apis.values import Values, read_values
from torchgraft.backends.profile import load_profile, profile_files
from torchgraft.target.torchgraft_target.questions import ApiFacts, CheckCalls, FindInputs

_FLOATS = ["float32", "float16", "bfloat16"]
_ALL = [*_FLOATS, "complex64", "int64", "bool"]
_LOADED_WITH_TORCH = {"torch", "torch.nn", "torch.nn.functional", "torch.linalg", "torch.func"}


@dataclass(frozen=True)
class Draft:
    spec: Spec  # with its family chosen
    context: dict[str, Any] = field(default_factory=dict)
    inputs: str = ""  # where they come from
    reason: str = ""  # why no suite can be made

    @property
    def is_inferred(self) -> bool:
        """Whether inspection shaped it. If its template alone decides, its text is left as it is."""
        return bool(self.context) or self.inputs != "spec"

    @property
    def is_tried(self) -> bool:
        """Whether the CPU can tell which of its tests apply."""
        return bool(self.context.get("is_tried"))


@cache
def _programs() -> dict[str, dict[str, str]]:
    listed = tomllib.loads((TEMPLATES / "programs.toml").read_text(encoding="utf-8"))["program"]
    return {name: program for program in listed for name in program["names"]}


def is_transform(api: str) -> bool:
    return canonical(api) in _programs()


def inspection_question(spec: Spec, is_vendors: bool) -> FindInputs | None:
    """Returns what to ask about the API on the CPU, if anything."""
    if is_vendors or spec.family == "vendor-op" or not spec.compares:
        return None
    values = read_values(spec)
    find_inputs = values.infer and not is_transform(spec.api)
    return FindInputs(spec.api, find_inputs, values.calls)


def stated_question(draft: Draft) -> CheckCalls | None:
    """Returns the question whether the calls in the draft's spec are valid, if it has any."""
    if not draft.context or draft.spec.family == "transform":
        return None
    values = read_values(draft.spec)
    is_vendors, dtypes = draft.spec.family == "vendor-op", draft.context["dtypes"]
    question = CheckCalls(draft.spec.api, is_vendors, values.reference, values.calls, dtypes)
    return question if values.calls else None


def _context(spec: Spec, values: Values, facts: ApiFacts) -> dict[str, Any]:
    family = spec.family
    usual = _FLOATS if facts.is_module or family in ("transform", "vendor-op") else _ALL
    return vars(facts) | {
        "imports": [module for module in facts.imports if module not in _LOADED_WITH_TORCH],
        "calls": [*values.calls, *facts.calls],
        "dtypes": values.dtypes or list(dict.fromkeys([facts.main_dtype, *usual])),
        "reference": values.reference,
        "backends": values.backends,
        "chips": values.chips,
        "gradient": values.gradient,
        "magnitudes": values.magnitudes,
        "switches": [
            # With its full name, a switch would read as the suite's use of a vendor's module.
            switch.removeprefix("torch.")
            for path in profile_files(None)
            for switch in load_profile(path).calls.reduced_precision
        ],
        "is_tried": family != "vendor-op",
        "program": _programs().get(canonical(spec.api)),
    }


def draft_of(spec: Spec, facts: ApiFacts, is_vendors: bool) -> Draft:
    if not spec.compares:
        return Draft(spec, inputs="spec")
    if not spec.family and facts.family == "config-patch":
        keys = dict(zip(("key", "other_key"), facts.keys, strict=False))
        reason = "" if keys else "its config has no setting"
        return Draft(replace(spec, family="config-patch", values=keys), {}, "its config", reason)
    values = read_values(spec)
    if is_transform(spec.api):
        calls = ["make(3, 4), make(4, 2)", "make(1, 5), make(5, 5)"] if values.infer else []
        facts = replace(facts, family="transform", source="template", reason="", calls=calls)
    chosen = replace(spec, family=spec.family or ("vendor-op" if is_vendors else facts.family))
    context = _context(chosen, values, facts)
    sources = ["spec"] if values.calls else []
    if facts.source and not facts.reason:
        sources.append(facts.source)
    if chosen.family == "vendor-op" and not (values.calls and values.reference):
        needs = {"calls": values.calls, "a reference": values.reference}
        lacking = [need for need, given in needs.items() if not given]
        return Draft(chosen, reason=f"a vendor's API needs {' and '.join(lacking)} from a spec")
    if not (context["calls"] or context["op_entries"] or context["module_entry"]):
        return Draft(chosen, reason=facts.reason or "its spec has no calls")
    return Draft(chosen, context, " and ".join(sources))
