"""Confirms or withdraws what reading found, and adds what only a run shows."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.patchset import PatchedTree
from torchgraft.report.findings import Finding, Review
from torchgraft.review.engine import all_checks
from torchgraft.review.inputs import Input
from torchgraft.review.proof.outcomes import BeforeAndAfter, Compared, Versions
from torchgraft.review.proof.verdicts import Verdict, verdict_on
from torchgraft.review.simulated_device import runner_for, why_not_run
from torchgraft.review.touched_tests import TouchedFile, TouchedTest, touched_files
from torchgraft.run.selection import is_test_file
from torchgraft.run.trials import TrialRunner

_TRIGGERS = {"en": "It was seen in a run.", "zh": "已在实际运行中观察到。"}
# Some of what these find lets a test pass: a comparison that is always false, a count of CUDA's
# memory, a gate for too few cards, or a move that makes a tensor dense.
_MAY_PASS = ("device-comparison", "gate-mismatch", "misplaced-move")


def _new_finding(
    given: Input, file: TouchedFile, test: TouchedTest, verdict: Verdict, lang: str
) -> Finding:
    identity = ascii((verdict.check, file.path, test.name)).encode()
    return Finding(
        check=verdict.check,
        severity=verdict.severity,
        path=file.path,
        line=test.line,
        test=test.name,
        patch=given.name if given.is_patch else None,
        patch_line=test.patch_line,
        message=verdict.text(lang),
        trigger=_TRIGGERS[lang],
        fingerprint=hashlib.sha256(identity).hexdigest()[:20],
        confirmed=True,
        machine="cpu" if verdict.backend == "cpu" else "sim",
    )


def _is_refuted(finding: Finding, sim: BeforeAndAfter, cpu: BeforeAndAfter | None) -> bool:
    """Whether the finding says that the test fails or misses the device, and it passed there."""
    foretelling = {each.name for each in all_checks() if each.fails_when_run} - set(_MAY_PASS)
    if finding.check not in foretelling or finding.machine == "cuda":
        return False
    if finding.machine == "cpu":
        return bool(cpu and cpu.after.passes)
    return sim.after.passes and not sim.after.stays_on_the_cpu


class _Proof:
    def __init__(self, review: Review, lang: str) -> None:
        self.findings, self.lang, self.withdrawn = list(review.findings), lang, 0

    def add(self, given: Input, compared: Compared) -> None:
        file, test, sim, cpu = compared
        verdict = verdict_on(test, sim, cpu)
        own = [
            each
            for each in self.findings
            if (each.file, each.path) == (given.name, file.path)
            and test.name in (each.test, each.shown_by)
        ]
        for each in own:
            if _is_refuted(each, sim, cpu):
                self.findings.remove(each)
                self.withdrawn += 1
            elif verdict and each.reaches("medium"):
                self.findings[self.findings.index(each)] = replace(
                    each, confirmed=True, seen=verdict.text(self.lang)
                )
        is_told = any(each.reaches("medium") and not _is_refuted(each, sim, cpu) for each in own)
        # A skip with its reason is noted already.
        has_reason = any(each.check == "silent-skip" for each in own)
        is_skip = verdict and (verdict.check, verdict.backend) == ("test-is-skipped", "sim")
        if verdict and not (is_told or (has_reason and is_skip)):
            self.findings.append(_new_finding(given, file, test, verdict, self.lang))


def _set_around(given: Input, file: TouchedFile) -> PatchSet | None:
    """Returns the set of a patch. One that is named after its file lies at that path in its folder."""
    folder = given.name.removesuffix(f"{file.path}.patch")
    return given.patches or (PatchSet(Path(folder)) if folder != given.name else None)


def _patched_helpers(due: Sequence[tuple[Input, TouchedFile]], upstream: Path) -> dict[str, bytes]:
    """Returns the helpers as the sets around these patches leave them, since the tests rely on that."""
    tree = PatchedTree(upstream)
    for patches in dict.fromkeys(filter(None, starmap(_set_around, due))):
        for name in patches.names():
            if not all(map(is_test_file, patches.paths(name))):
                tree.apply_named(patches, name)
    return {path: text for path, text in tree.files.items() if text and not is_test_file(path)}


def proven(
    review: Review,
    inputs: Sequence[Input],
    upstream: Path | None,
    vocabulary: Vocabulary,
    simulator: TrialRunner,
    lang: str,
) -> Review:
    """Executes the touched tests on the simulator, and corrects the review by their outcomes."""
    files = [(each, file) for each in inputs for file in touched_files(each, upstream, vocabulary)]
    helpers = {file.path: file.after for _, file in files if not is_test_file(file.path)}
    devices = dict.fromkeys(file.device for _, file in files if file.tests)
    runners = {each: runner for each in devices if (runner := runner_for(each, simulator))}
    due = [(given, file) for given, file in files if file.tests and file.device in runners]
    patched = _patched_helpers(due, upstream) if upstream else {}
    standing = {path: text for path, text in patched.items() if path not in helpers}
    proof = _Proof(review, lang)
    with tempfile.TemporaryDirectory() as scratch:
        versions = Versions(Path(scratch), upstream, helpers if upstream else {}, standing)
        given_for = {file: given for given, file in due}
        for device, runner in runners.items():
            for batch in versions.batches([file for file in given_for if file.device == device]):
                for compared in versions.compared(batch, runner):
                    proof.add(given_for[compared.file], compared)
    ran = sum(not test.is_bystander for _, file in due for test in file.tests)
    left = sum(file.left_out for _, file in due)
    notes = [
        f"Touched tests that were run: {ran:,}. Findings that the runs withdrew: {proof.withdrawn}."
    ]
    notes += [why_not_run(each) for each in devices if each not in runners]
    if left:
        notes.append(f"{left:,} more touched tests were not run, as their files have so many.")
    if review.alone:
        notes.append("A patch is not run without its upstream file.")
    return replace(review, findings=proof.findings, notes=[*review.notes, *notes])
