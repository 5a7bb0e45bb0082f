"""Validates one API: finds and adapts its tests or generates some, then runs and reviews them."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from torchgraft.adapt.patches import AdaptStatus, adapt_patches
from torchgraft.adapt.plan import Plan, own_patch
from torchgraft.apis.confirming import observed_in, selectors_for, watched_run
from torchgraft.apis.find import Hit, find_tests
from torchgraft.apis.inspection import graded
from torchgraft.apis.specs import Spec, plain_spec
from torchgraft.apis.suites.generate import (
    SuiteStatus,
    chosen_specs,
    generate_suites,
    look_up,
    with_compile_backends,
)
from torchgraft.apis.validate.choosing import choose_tests, store_choice, stored_choice, why_not
from torchgraft.apis.validate.evidence import Evidence, Verdict
from torchgraft.apis.validate.sensitivity import doubt_about
from torchgraft.apis.validate.sites import ValidationSite, in_repository
from torchgraft.backends.vocabulary import vocabulary_or_built_in
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId, file_of
from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.report.findings import Finding
from torchgraft.report.results import Result, Run
from torchgraft.review.engine import review_inputs
from torchgraft.review.inputs import Input
from torchgraft.run.current_tree import check_whole
from torchgraft.run.trials import TrialRunner, without_cpu_copies
from torchgraft.simulator.stand_in_names import STAND_INS
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.upstream.applying import apply_places
from torchgraft.upstream.target import Target, ask
from torchgraft.version import __version__
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.places import Places
from torchgraft.workspace.releases import folder_name

_VERSIONS = """
import importlib.metadata, json, platform, sys
found = {"Python": platform.python_version()}
for name in sys.argv[1:]:
    try:
        found[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print(json.dumps(found))
"""


@cache
def _versions(target: Target, vendor: str | None) -> dict[str, str]:
    return {"torch": target.torch_version, **ask(target.python, _VERSIONS, *filter(None, [vendor]))}


def _reached_sources(tree: Path, tests: Sequence[str]) -> Iterator[str]:
    """Yields the code that these tests reach in their files, and what the files import of the vendor."""
    for path in dict.fromkeys(map(file_of, tests)):
        with contextlib.suppress(UnreadableSource):
            file = SourceFile(path, source_bytes(tree / path))
            vendors = file.vocabulary.vendor_packages
            yield from (name for name in file.imports.values() if name.startswith(vendors))
            for test in file.outline.tests:
                if str(TestId(path, tuple(test.names))) in tests:
                    yield from (file.text(unit.node) for unit in test.reach)


class _Validation:
    def __init__(
        self, spec: Spec, site: ValidationSite, runner: TrialRunner, lang: str, start: Evidence
    ) -> None:
        self.api, self.spec, self.site, self.runner, self.lang = start.api, spec, site, runner, lang
        self.evidence, self.doubt = start, ""
        self.vocabulary, _ = vocabulary_or_built_in(None, site.profiles)
        self.results = site.tree / ".torchgraft/validated" / spec.stem

    def _shown(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.site.root)).as_posix()

    def _findings(self, files: Sequence[Path], upstream: Path | None) -> list[Finding]:
        inputs = [Input(self._shown(file), file.read_bytes()) for file in files]
        return review_inputs(inputs, upstream, self.lang, self.vocabulary).findings

    def _add_run(self, run: Run, tests: Iterable[Result], sources: Iterable[str]) -> None:
        """Adds tests to the evidence, and the stand-ins that their `sources` name."""
        evidence, texts = self.evidence, [self.api, *sources]
        evidence.setting = run.setting
        evidence.tests += tests
        for name, sign in STAND_INS.items() if self.runner.is_simulated else ():
            if name not in evidence.stand_ins and any(re.search(sign, text) for text in texts):
                evidence.stand_ins.append(name)

    def _refusal(self, cause: str) -> TorchgraftError:
        return TorchgraftError(f"{self.api} cannot be validated on {self.site.name}: {cause}")

    def _refuse_edits(self, tests: Sequence[str]) -> None:
        tree = AdaptedTree(self.site.tree)
        for path in dict.fromkeys(map(file_of, tests)):
            if path in tree.written and tree.is_edited(path):
                raise self._refusal(
                    f"{path} has an edit that no patch holds. Try: torchgraft refresh"
                )

    def _chosen(self, places: Places, count: int) -> tuple[list[str], bool]:
        """Returns the tests that stand for the API, and whether they are to be adapted."""
        assert places.adapters
        api, site, evidence = self.api, self.site, self.evidence
        adapter = places.adapters / f"{self.spec.stem}-{folder_name(places.name)}.toml"
        if adapter.exists():
            evidence.notes.append(
                f"Its upstream tests are those that {self._shown(adapter)} names."
            )
            self._refuse_edits(chosen := stored_choice(adapter))
            return chosen, True
        found = find_tests(api, places.upstream, vocabulary=self.vocabulary, suggests=False).tests
        hits = [hit for hit in found if hit.path not in site.unusable]
        choose = partial(choose_tests, api, places=places, runner=self.runner, count=count)
        theirs = site.vendor.touched() if site.vendor else ()
        chosen, aside = choose([hit for hit in hits if hit.path in theirs], move=False)
        if is_due := not chosen:  # the vendor's patches may have done it already
            chosen, aside = choose(hits, move=True)
        unfit = "the repository's patch of this file does not apply"
        evidence.set_aside = aside | {hit.path: unfit for hit in found if hit.path in site.unusable}
        if chosen and is_due:
            self._refuse_edits(chosen)  # before the workspace gets a file
            store_choice(adapter, api, chosen, places)
        return chosen, is_due

    def _patches(self, places: Places, paths: Sequence[str]) -> list[Path]:
        """Returns the patches to review, where they stay, and names them in the evidence."""
        plan, vendor = Plan(places), self.site.vendor
        ours = [path for path in paths if path in plan.ours]
        if not vendor:
            patches = [own_patch(places, path) for path in ours]
            patches += [plan.patches.file(n) for path in paths for n in plan.foreign.get(path, ())]
            self.evidence.patches = list(map(self._shown, patches))
            return patches
        patches = [vendor.patches.file(n) for n in vendor.added() if plan.patches.file(n).exists()]
        patches += [vendor.add(path, plan.ours[path]) for path in ours]
        self.evidence.patches = [self._shown(vendor.patches.file(n)) for n in vendor.added()]
        return patches

    def run_upstream_tests(self, places: Places, count: int) -> None:
        chosen, is_due = self._chosen(places, count)
        if not chosen:
            return
        files = adapt_patches(places, chosen, move=True).files if is_due else []
        applied, paths = apply_places(places), [file.path for file in files]
        if failed := next((f for f in files if f.status == AdaptStatus.FAILED), None):
            raise self._refusal(f"{failed.path}: {failed.reason}")
        check_whole(applied)
        hits = [Hit(test, "method", "") for test in chosen]
        tree, evidence = self.site.tree, self.evidence
        selectors = selectors_for(self.api, hits)
        run = watched_run(self.api, selectors, tree, self.results / "upstream", self.runner)
        tests: dict[str, Result] = {}
        for each in observed_in(run, self.api, hits, tree):
            if why := why_not(each, self.runner):  # an adapter may be old, or written by hand
                evidence.set_aside[each.hit.id] = why
            else:
                tests |= {test.id: test for test in without_cpu_copies(each.results)}
        names = {None, *(TestId.parse(test).dotted for test in chosen)}
        self._add_run(run, tests.values(), _reached_sources(self.site.tree, chosen))
        findings = self._findings(self._patches(places, paths), places.upstream)
        self.evidence.findings = [each for each in findings if each.test in names]
        if self.evidence.verdict == Verdict.PASSED and not self.spec.file.exists():
            self.doubt = doubt_about(
                self.api, chosen, self.site.tree, self.results / "faulty", self.runner
            )
            self.evidence.notes.extend(filter(None, [self.doubt]))

    def _grade(self, file: Path) -> None:
        (proof,) = graded([(self.api, file)], self.runner.target, self.runner.profile)
        self.evidence.grade, self.evidence.gutted = proof.grade, proof.noticed
        if proof.reason:
            self.evidence.notes.append(f"The suite could not be graded: {proof.reason}")
        elif proof.failures:
            names = ", ".join(proof.failures)
            self.evidence.notes.append(f"The grade leaves out tests that failed in it: {names}")

    def _run_file(self, file: Path, tree: Path) -> None:
        selectors = [file.relative_to(tree).as_posix()]
        run = watched_run(self.api, selectors, tree, self.results / "suite", self.runner)
        self.evidence.suite = self._shown(file)
        self.evidence.findings += self._findings([file], None)
        self._add_run(run, run.tests, [file.read_text(errors="replace")])

    def run_given_suite(self, file: Path) -> None:
        self._run_file(file, file.parent)
        self._grade(file)

    def run_suite(self, upstream: Path | None, header: Path | None) -> None:
        site, runner, evidence = self.site, self.runner, self.evidence
        (suite,) = generate_suites(
            [self.spec],
            runner.target,
            runner.profile,
            site.suites,
            header,
            upstream=upstream,
            repository=site.repository,
        )
        if not suite.path:
            evidence.notes.append(f"No suite, as {suite.reason}.")
            evidence.spec = self._shown(suite.spec) if suite.spec else ""
            return
        evidence.gutted, evidence.grade = suite.gutted, suite.grade
        evidence.device_independent = not (suite.uses_device or evidence.tests)
        if suite.status == SuiteStatus.KEPT:
            evidence.notes.append("The suite was changed by hand.")
            self._grade(suite.path)
        self._run_file(suite.path, site.repository or site.tree)


def validate_api(
    api: str,
    site: ValidationSite,
    runner: TrialRunner,
    *,
    tests: int,
    lang: str = "en",
    compile_with: Sequence[str] = (),
    suite: Path | None = None,
    header: Path | None = None,
    repository: Path | None = None,
) -> Evidence:
    """Validates an API on one release, and returns the evidence.

    Up to `tests` of upstream's are adapted and moved. Their patches and their adapter stay.
    A suite is generated if they do not reach the device or miss wrong values, or if it has a spec.
    It is also generated to compare eager code with the backends of `compile_with`.
    A `suite` that is given stands for all of these. A vendor's `repository` gets the patches and the suite.
    """
    (spec,) = chosen_specs([api], site.specs)
    spec = with_compile_backends(spec, compile_with)
    versions = _versions(site.target, runner.profile.vendor_import) | {"torchgraft": __version__}
    evidence = Evidence(api, site.name, versions, faults=runner.simulation.faults)
    if absence := look_up([api], site.target, runner.profile)[1].get(api):
        evidence.absent = not absence.is_unknown
        evidence.notes.append(f"{absence.reason}.{absence.hint}")
        return evidence
    upstream = site.places.upstream if site.places else None
    with (
        in_repository(site, repository, api) if repository else contextlib.nullcontext(site) as site
    ):
        validation = _Validation(spec, site, runner, lang, evidence)
        if suite:
            validation.run_given_suite(suite)
            return evidence
        evidence.notes += site.notes
        if site.places:
            validation.run_upstream_tests(site.places, tests)
        if spec.file.exists() or compile_with or validation.doubt or not evidence.device_passes:
            validation.run_suite(upstream, header)
    return evidence


def keep_specs(
    found: Sequence[Evidence], folder: Path, compile_with: Sequence[str] = ()
) -> list[Path]:
    """Writes a spec for each suite that has none. Suites are not committed, so `sync` needs it.

    A run with faults is an experiment, and leaves none.
    """
    apis = list(dict.fromkeys(each.api for each in found if each.suite and not each.faults))
    written = []
    for spec in chosen_specs(apis, folder) if apis else ():
        if not spec.file.exists():
            write_file(spec.file, plain_spec(spec.api, compile_with))
            written.append(spec.file)
    return written
