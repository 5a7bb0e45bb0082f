"""Makes the suites that come from a family's template. Most compare the device with the CPU."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torchgraft.apis.inspection import answers_on_cpu
from torchgraft.apis.proof import Attempt, weakness
from torchgraft.apis.pruning import pruned, test_names
from torchgraft.apis.render import render
from torchgraft.apis.specs import COMPARING_FAMILIES, Spec
from torchgraft.apis.suites.drafts import Draft, draft_of, inspection_question, stated_question
from torchgraft.apis.values import left_out, unmatched_patterns
from torchgraft.target.torchgraft_target.questions import ApiFacts, Proof, ProveSuite
from torchgraft.upstream.target import Target

_OTHER_FAMILIES = ("config-patch", "batch-dim", "joint-export")


def _drafts(
    specs: Sequence[Spec], found: Mapping[str, ApiFacts], target: Target, vendors: Collection[str]
) -> dict[str, Draft]:
    questions = {spec.api: inspection_question(spec, spec.api in vendors) for spec in specs}
    facts = {**found, **answers_on_cpu(target, questions)}
    drafts = {spec.api: draft_of(spec, facts[spec.api], spec.api in vendors) for spec in specs}
    checked = answers_on_cpu(target, {api: stated_question(each) for api, each in drafts.items()})
    return drafts | {api: replace(drafts[api], reason=refusal) for api, refusal in checked.items()}


def _own_tests(draft: Draft, source: str) -> set[str]:
    """Returns the tests that a user's family adds. They may need the device, so no trial drops them."""
    if draft.spec.family in COMPARING_FAMILIES:
        return set()
    base = replace(draft.spec, family="module" if draft.context["is_module"] else "function")
    return set(test_names(source)) - set(test_names(render(base, draft.context)))


def _attempt(draft: Draft, source: str, proof: Proof) -> Attempt:
    spec, warnings, failures = draft.spec, [], proof.failures if draft.is_tried else {}
    if draft.context:
        names = test_names(source)
        warnings = unmatched_patterns(spec, names)
        own = _own_tests(draft, source)
        failures = {name: why for name, why in failures.items() if name not in own}
        failures |= dict.fromkeys(left_out(spec, names), "its spec leaves it out")
        telling = ("test_values", "test_same_seed", "test_compiled")
        if not any(name.startswith(telling) for name in set(names) - failures.keys()):
            reason = f"no test of its values holds on the CPU ({failures[names[0]]})"
            return Attempt(reason=reason, family=spec.family)
    noticed = proof.noticed
    return Attempt(
        pruned(source, failures) if draft.is_inferred else source,
        weakness(noticed) if noticed else proof.reason,
        spec.family,
        draft.inputs,
        failures,
        warnings,
        noticed,
        proof.grade,
        is_shallow=bool(draft.context.get("is_shallow")),
    )


def _proof_question(draft: Draft, source: str) -> ProveSuite | None:
    """Returns the request to try a suite on the CPU, unless it may need the device or a vendor's op."""
    if not (draft.is_tried or draft.spec.family in _OTHER_FAMILIES):
        return None
    suite = pruned(source, ()) if draft.is_tried else source
    return ProveSuite(draft.spec.api, suite)


def template_attempts(
    specs: Sequence[Spec], found: Mapping[str, ApiFacts], target: Target, vendors: Collection[str]
) -> dict[str, Attempt]:
    """Makes and tries a suite for each spec. `vendors` are the APIs that belong to the backend."""
    drafts = _drafts(specs, found, target, vendors)
    sources = {api: render(d.spec, d.context) for api, d in drafts.items() if not d.reason}
    proofs = answers_on_cpu(target, {a: _proof_question(drafts[a], s) for a, s in sources.items()})
    return {
        api: Attempt(reason=draft.reason, family=draft.spec.family)
        if draft.reason
        else _attempt(draft, sources[api], proofs.get(api, Proof()))
        for api, draft in drafts.items()
    }
