"""Learns the tests of each API in the target, and proves them there."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchgraft.apis.behaviour.cases import read_cases
from torchgraft.apis.behaviour.layout import Learnt, named_tests, suite_source
from torchgraft.apis.find import Via, find_tests
from torchgraft.apis.inspection import answers_on_cpu
from torchgraft.apis.proof import Attempt, weakness
from torchgraft.apis.specs import BEHAVIOUR, Spec
from torchgraft.apis.values import left_out, read_values, unmatched_patterns
from torchgraft.ids import TestId
from torchgraft.target.torchgraft_target.questions import (
    Behaviour,
    Grade,
    LearnBehaviour,
    Proof,
    ProveSuite,
)
from torchgraft.upstream.target import Target

_MOST_FILES, _MOST_TESTS = 2, 4
_LARGEST_FILE = 300_000  # to import a larger one takes longer than all the rest


def _upstream_tests(api: str, upstream: Path) -> dict[str, list[str]]:
    by_file: dict[str, list[str]] = {}
    for hit in find_tests(api, upstream, suggests=False).tests:
        is_light = (upstream / hit.path).stat().st_size < _LARGEST_FILE
        starts_processes = hit.path.startswith(("test/distributed/", "test/inductor/"))
        runs_here = hit.runs_on != "cuda-gated" and is_light and not starts_processes
        if hit.via in (Via.DIRECT, Via.METHOD) and runs_here:
            by_file.setdefault(hit.path, []).append(TestId.parse(hit.id).name)
    return {path: by_file[path][:_MOST_TESTS] for path in list(by_file)[:_MOST_FILES]}


def _question(spec: Spec, upstream: Path | None) -> LearnBehaviour:
    values, cases = read_values(spec), read_cases(spec)
    tests = _upstream_tests(spec.api, upstream) if upstream and values.infer else {}
    root = str(upstream.absolute()) if upstream and tests else ""
    return LearnBehaviour(spec.api, values.calls, cases, values.infer, root, tests)


def _single_specs(spec: Spec) -> list[Spec]:
    """Returns a spec for each of the APIs that share this spec's file."""
    others = spec.companions if spec.family == BEHAVIOUR else ()
    return [spec, *(replace(spec, api=name, companions=(), values={}) for name in others)]


def _proven(learnt: Learnt, proof: Proof) -> tuple[Learnt, Attempt]:
    failures = proof.failures
    wrong = [test.name for test in learnt.tests if test.origin == "spec" and test.name in failures]
    reason = proof.reason or weakness(proof.noticed)
    if failures and not proof.noticed:
        reason = f"its tests do not hold in a new process: {next(iter(failures.values()))}"
    if wrong:
        reason = f"{wrong[0]} of its spec fails on the CPU: {failures[wrong[0]]}"
    tests = [test for test in learnt.tests if test.name not in failures]
    attempt = Attempt(
        reason=reason,
        inputs=" and ".join(sorted({test.origin for test in tests})),
        left_out=failures,
        gutted=proof.noticed,
        grade=proof.grade,
        uses_device=any(test.uses_device for test in tests),
    )
    return replace(learnt, tests=tests), attempt


def _learnt(spec: Spec, answer: Behaviour) -> Learnt:
    tests = named_tests(answer.tests)
    unwanted = left_out(spec, [test.name for test in tests])
    return Learnt(spec, [test for test in tests if test.name not in unwanted], answer.modules)


def _joined(grades: dict[str, Grade]) -> Grade:
    joined = Grade()
    for api, grade in grades.items():
        prefix = f"{api} " * (len(grades) > 1)
        for kind, found in vars(grade).items():
            vars(joined)[kind] |= {prefix + name: is_met for name, is_met in found.items()}
    return joined


def _in_one_file(parts: Sequence[tuple[Learnt, Attempt]]) -> Attempt:
    good = [(learnt, attempt) for learnt, attempt in parts if not attempt.reason]
    if not good:
        return parts[0][1]
    ways = dict.fromkeys(way for _, each in good for way in each.gutted)
    return Attempt(
        suite_source([learnt for learnt, _ in good]),
        inputs=" and ".join(sorted({t.origin for learnt, _ in good for t in learnt.tests})),
        left_out={name: why for _, each in good for name, why in each.left_out.items()},
        warnings=[f"{of.spec.api} is left out, as {a.reason}" for of, a in parts if a.reason],
        gutted={way: all(each.gutted.get(way, True) for _, each in good) for way in ways},
        grade=_joined({learnt.spec.api: each.grade for learnt, each in good}),
        uses_device=any(each.uses_device for _, each in good),
    )


def behaviour_attempts(
    specs: Sequence[Spec], target: Target, upstream: Path | None
) -> dict[str, Attempt]:
    """Learns and proves a suite for each spec. Tests in `upstream` add to the calls that torch shows."""
    single = {each.api: each for spec in specs for each in _single_specs(spec)}
    found = answers_on_cpu(target, {api: _question(s, upstream) for api, s in single.items()})
    learnt = {api: _learnt(spec, found[api]) for api, spec in single.items()}
    questions = {
        api: ProveSuite(api, suite_source([each]), raises=found[api].raises)
        for api, each in learnt.items()
        if each.tests
    }
    # With another seed, a test fails that rests on the order of a set.
    proofs = answers_on_cpu(target, questions, hash_seed=1)

    def part(api: str) -> tuple[Learnt, Attempt]:
        if api in proofs:
            return _proven(learnt[api], proofs[api])
        return learnt[api], Attempt(reason=found[api].reason or "its spec leaves out every test")

    attempts = {}
    for spec in specs:
        made = _in_one_file([part(each.api) for each in _single_specs(spec)])
        names = [test.name for test in named_tests(found[spec.api].tests)]
        warnings = [*made.warnings, *unmatched_patterns(spec, names)]
        attempts[spec.api] = replace(
            made, family=BEHAVIOUR, calls=found[spec.api].calls, warnings=warnings
        )
    return attempts
