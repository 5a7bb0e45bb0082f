"""Runs the checks over inputs."""

import hashlib
import importlib
import os
import pkgutil
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from types import ModuleType

from torchgraft.backends.vocabulary import Vocabulary, built_in_vocabulary
from torchgraft.patching.diffs.header import is_rules_alone
from torchgraft.report.findings import SEVERITIES, Finding, Review
from torchgraft.review import checks
from torchgraft.review.check import Check, Remark
from torchgraft.review.inputs import Input
from torchgraft.review.reading import (
    NESTED_TOO_DEEPLY,
    ReadErrorKind,
    ReviewedFile,
    read_file,
    read_patch,
)
from torchgraft.review.wording import FindingBuilder, ignores
from torchgraft.source.source_tree import SourceTree
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.upstream_layout import is_under, test_folders

_TEST_CODE = re.compile(r"(?:^|/)(?:tests?/|testing/|test_[^/]*$|conftest\.py)|_test\.py$")
_PATCHED_PATH = re.compile(rb"\n\+\+\+ b/(\S+)")
_FIRST_DIFF = re.compile(rb"(?m)^(?:diff|---) ")


def check_modules() -> list[ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(checks.__path__))
    return [importlib.import_module(f"{checks.__name__}.{name}") for name in names]


@cache
def all_checks() -> list[Check]:
    return [
        each
        for module in check_modules()
        for each in vars(module).values()
        if isinstance(each, Check)
    ]


def _fingerprinted(findings: Sequence[Finding]) -> list[Finding]:
    """Gives each finding its fingerprint. Identical ones in a function differ by their order."""
    seen: Counter[str] = Counter()
    result = []
    for each in findings:
        key = ascii((each.check, each.path, each.test, each.code.split(), each.fingerprint))
        seen[key] += 1
        digest = hashlib.sha256(f"{key}{seen[key]}".encode()).hexdigest()
        result.append(replace(each, fingerprint=digest[:20]))
    return result


def read_input(given: Input, upstream: Path | None, vocabulary: Vocabulary) -> list[ReviewedFile]:
    try:
        if given.is_patch:
            files = read_patch(given.name, given.content, upstream, vocabulary, given.earlier)
            # quilt applies a series with `patch`, so what only git refuses is no fault there.
            is_for_quilt = given.patches and given.patches.series()
            return [
                file
                for file in files
                if not (
                    is_for_quilt
                    and file.problem
                    and file.problem.kind == ReadErrorKind.REFUSED_BY_GIT
                )
            ]
        return [read_file(given.name, given.content, given.before, vocabulary)]
    except (RecursionError, MemoryError):  # the parser raises either
        return [ReviewedFile(given.name, problem=NESTED_TOO_DEEPLY, new_to_patch={1: 1})]


def _is_test_code(path: str, upstream: Path | None) -> bool:
    return bool(_TEST_CODE.search(path) or (upstream and is_under(path, test_folders(upstream))))


def _remarks(
    file: ReviewedFile, is_library: bool, only: Collection[str] = ()
) -> Iterator[tuple[str, Remark]]:
    """Yields each remark with its check's name. A check that cannot finish sets `file.problem`."""
    if not (subject := file.subject):
        return
    for each in (each for each in all_checks() if not only or each.name in only):
        if (is_library and not each.for_any_code) or (each.needs_whole_file and not subject.whole):
            continue
        try:
            yield from ((each.name, remark) for remark in each.look(subject))
        except RecursionError:
            file.problem = file.problem or NESTED_TOO_DEEPLY


def _preamble(given: Input) -> str:
    """Returns the text above a patch's first diff."""
    if not given.is_patch:
        return ""
    return _FIRST_DIFF.split(given.content, maxsplit=1)[0].decode(errors="replace")


def _without_echoes(findings: list[Finding]) -> list[Finding]:
    """Drops each finding whose check yields to another one that has found the same mistake."""
    yielding = {each.name: each.yields_to for each in all_checks()}

    def marks(finding: Finding) -> list[int | str | None]:
        return [finding.line, *filter(None, (finding.test, finding.shown_by))]

    told = {(f.check, f.path, mark) for f in findings if f.reaches("medium") for mark in marks(f)}
    return [
        each
        for each in findings
        if told.isdisjoint(product(yielding.get(each.check, ()), [each.path], marks(each)))
    ]


def _review_content(
    given: Input,
    upstream: Path | None,
    lang: str,
    vocabulary: Vocabulary,
    tree: SourceTree | None = None,
    only: Collection[str] = (),
) -> Review:
    files, preamble = read_input(given, upstream, vocabulary), _preamble(given)
    findings: dict[tuple[object, ...], Finding] = {}
    suppressed = 0
    for file in files:
        builder = FindingBuilder(file, given.name if given.is_patch else None, lang)
        if file.subject:
            file.subject.is_by_rules = given.is_patch and is_rules_alone(given.content)
            file.subject.tree = tree
        # A patch to other code can break, but has no tests to weaken.
        is_library = given.is_patch and not _is_test_code(file.path, upstream)
        remarks = list(_remarks(file, is_library, only))
        findings |= {
            (broken.path, broken.check, broken.safe): broken for broken in builder.problem()
        }
        for name, remark in remarks:
            finding, is_ignored = builder.finding(name, remark)
            if is_ignored or ignores(preamble, name):
                suppressed += 1
            else:  # one finding for one cause
                key = (finding.path, name, remark.old, finding.patch_line, finding.line)
                findings.setdefault(key, finding)
    ordered = sorted(
        _without_echoes(list(findings.values())),
        key=lambda each: (each.file_line, SEVERITIES.index(each.severity)),
    )
    is_alone = any(file.subject and not file.subject.whole for file in files)
    return Review(_fingerprinted(ordered), 1, [given.name] if is_alone else [], suppressed)


def review_input(
    given: Input,
    upstream: Path | None = None,
    lang: str = "en",
    vocabulary: Vocabulary | None = None,
    tree: SourceTree | None = None,
    only: Collection[str] = (),
) -> Review:
    """Reviews one input. `tree` has the files that may be followed: by default, all of upstream's.

    `only` names the checks to make, in place of all.
    """
    vocabulary = vocabulary or built_in_vocabulary()
    tree = tree or (SourceTree(upstream) if upstream else None)
    review = _review_content(given, upstream, lang, vocabulary, tree, only)
    if not given.is_patch or given.before is None:
        return review
    earlier = _review_content(
        replace(given, content=given.before, before=None), upstream, lang, vocabulary, tree
    )
    known = {each.fingerprint for each in earlier.findings}
    fresh = [each for each in review.findings if each.fingerprint not in known]
    return replace(review, findings=fresh)


def review_inputs(
    inputs: Sequence[Input],
    upstream: Path | None = None,
    lang: str = "en",
    vocabulary: Vocabulary | None = None,
    installed: Path | None = None,
) -> Review:
    """Reviews inputs on all cores. Without `upstream`, each patch is judged by its hunks alone.

    Without `vocabulary`, the built-in backends are known and no others. `installed` holds the
    release's torch, for the helpers that `upstream` lacks.
    """
    all_checks()  # imported once, before the forks
    vocabulary = vocabulary or built_in_vocabulary()
    named = (path for each in inputs for path in _PATCHED_PATH.findall(each.content))
    changed = {*map(os.fsdecode, named), *(each.name for each in inputs)}
    # Upstream's version of a file that another input changes would mislead.
    tree = SourceTree(upstream, changed, installed) if upstream else None
    review_one = partial(
        review_input, upstream=upstream, lang=lang, vocabulary=vocabulary, tree=tree
    )
    reviews = on_all_cores(review_one, inputs)
    return Review(
        findings=[finding for review in reviews for finding in review.findings],
        files=len(inputs),
        alone=[name for review in reviews for name in review.alone],
        suppressed=sum(review.suppressed for review in reviews),
    )
