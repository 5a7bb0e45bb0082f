"""Adapts one file. It writes nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torchgraft.adapt.freeing.freed_tests import freed_tests
from torchgraft.adapt.freeing.freer import Freeing, gate_names
from torchgraft.adapt.freeing.shared_helpers import SharedHelperEdits
from torchgraft.adapt.freeing.standalone import standalone_edits
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.judging.stage import LeftSite, Stage
from torchgraft.adapt.moving.mover import Moving
from torchgraft.adapt.settings.file_settings import FileSettings, Substitution
from torchgraft.adapt.sites.findings import RuleFailed, mentions
from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.adapt.sites.rule import DEVICE_TYPE, Rule
from torchgraft.adapt.writing.device_classes import (
    CLASSIFICATION,
    DeviceClasses,
    Form,
    per_device_obstacle,
)
from torchgraft.adapt.writing.preamble import PREAMBLE, with_preamble
from torchgraft.adapt.writing.prelude import Prelude
from torchgraft.backends.vocabulary import Vocabulary, built_in_vocabulary
from torchgraft.ids import join_name
from torchgraft.source.edits import Splice, edited, spans_of
from torchgraft.source.file import SourceFile
from torchgraft.source.outline import Outline
from torchgraft.source.parsing import TOO_DEEP, UnreadableSource
from torchgraft.source.soundness import compile_failure, damage
from torchgraft.source.units import Unit
from torchgraft.upstream.shared_helpers import HELPER_IMPORT, is_shared_helper
from torchgraft.workspace.limits import LARGEST_SOURCE

_HAS_TESTS = re.compile(rb"def test")


@dataclass(frozen=True)
class FileChanges:
    """What the rules did to a file's tests, each named `Class.test` by the class that defines it."""

    rules: list[str] = field(default_factory=list)
    freed: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    left: list[LeftSite] = field(default_factory=list)
    # For each test whose code changed, the ids within the file that run it.
    changed: dict[str, list[str]] = field(default_factory=dict)
    error: str = ""
    capabilities: dict[str, str] = field(default_factory=dict)  # of the freed tests that need one
    helpers: list[str] = field(default_factory=list)  # files whose patches its freed tests need
    doubts: dict[str, str] = field(default_factory=dict)  # of the tests that were moved in doubt


@dataclass(frozen=True)
class Adapted(FileChanges):
    """The changes, with the file's new content."""

    content: bytes | None = None  # None if it stays as it is


def substituted(content: bytes, substitutions: Sequence[Substitution]) -> bytes:
    text = content.decode(errors="surrogateescape")
    for each in substitutions:
        if each.regex:
            text = re.sub(each.find, each.replace, text, flags=re.MULTILINE)
        else:
            newline = "\r\n" if "\r\n" in text else "\n"
            text = text.replace(
                each.find.replace("\n", newline), each.replace.replace("\n", newline)
            )
    return text.encode(errors="surrogateescape")


def _substitutes_need(outline: Outline, settings: FileSettings) -> list[Splice]:
    """Returns splices that get `device_type` defined, if a substitution uses it as a rule does."""
    name = DEVICE_TYPE.strip("\0")
    is_defined = name in outline.globals or name in outline.file.imports
    if is_defined or not any(name in each.replace for each in settings.substitutions):
        return []
    reads = (n for unit in outline.units if name in unit.names for n in unit.nodes)
    nodes = [node for node in reads if getattr(node, "id", "") == name]
    return [Splice(outline.file.start(n), outline.file.end(n), DEVICE_TYPE) for n in nodes]


def _reserved_names(outline: Outline, settings: FileSettings) -> set[str]:
    """Returns the names that `import *` may bring into the file, or carry over another file's."""
    units = outline.units if outline.file.star_imports else ()
    substitutes = " ".join(each.replace for each in settings.substitutions)
    names = {*settings.exported, *(name for unit in units for name in unit.names)}
    return names.difference(re.findall(r"\w+", substitutes))


def _names(units: Sequence[Unit]) -> list[str]:
    return list(dict.fromkeys(unit.name for unit in units))


def _still_there(file: SourceFile, left: list[LeftSite], splices: list[Splice]) -> list[LeftSite]:
    deletions = (
        each
        for each in splices
        if not each.text and each.start == file.line_start(file.line_at(each.start))
    )
    gone = {
        n for each in deletions for n in range(file.line_at(each.start), file.line_at(each.end))
    }
    return [site for site in left if site.line not in gone]


def _adapt_helper(file: SourceFile, settings: FileSettings, rules: Sequence[Rule]) -> Adapted:
    rules = [each for each in rules if not (each.moves or each.standalone)]
    helper = SharedHelperEdits(file, rules, settings)
    edits = [edit for of_unit in helper.edits.values() for edit in of_unit]
    if not (splices := [splice for edit in reversed(edits) for splice in edit.splices]):
        return Adapted()
    # Any test may import any of its names.
    kept = [*file.imports, "*"]
    everything = Prelude(file, settings, splices).splices(kept)
    content = edited(file, everything)
    adapted = Adapted(sorted({edit.rule for edit in edits}), content=content)
    return _checked(file, adapted, everything)


def _adapt(
    file: SourceFile, settings: FileSettings, rules: Sequence[Rule], index: HelperIndex | None
) -> Adapted:
    if is_shared_helper(file.path):
        return _adapt_helper(file, settings, rules)
    judged = [each for each in rules if not each.standalone]
    freeing = Freeing(file, [each for each in judged if not each.moves], settings, index)
    stages = [freeing.stage()]
    freed = freed_tests(freeing, stages[0])
    left = [*stages[0].left_sites(file), *freed.idle]
    moved, moving = [], None
    if settings.moved:
        moving = Moving(freeing, [each for each in judged if each.moves])
        stages.append(moving.stage())
        moved = [case for case in stages[1].cases if case.rewritten]
        left += moving.left(stages[1])
    left.sort(key=lambda site: site.line)
    rewritten = [case for stage in stages for case in stage.cases if case.rewritten]
    adapted = Adapted(
        freed=_names(list(freed.tests)),
        moved=_names([c.test.function for c in moved if moving and moving.uses_what_moves(c.test)]),
        doubts={case.test.function.name: case.doubt for case in moved if case.doubt},
        left=left,
        capabilities={unit.name: str(need) for unit, need in freed.tests.items() if need},
        helpers=sorted({path for case in rewritten for path in case.outside.patched_files}),
    )
    for case in rewritten:
        adapted.changed.setdefault(case.test.function.name, []).append(join_name(case.test.names))

    adapted = _edited(adapted, freeing, stages, [each for each in rules if each.standalone])
    if not (settings.keeps_cpu or file.vocabulary.release_has(CLASSIFICATION)):
        return adapted
    forms = {
        c.test.function.name: _freed_form(freeing, c)
        for c in stages[0].cases
        if c.test.function in freed.tests
    }
    for case in moved:
        assert moving
        is_due = moving.keeps_cpu(case.test) or file.vocabulary.release_has(CLASSIFICATION)
        stays = not is_due or moving.device_class_obstacle(case.test)
        forms[case.test.function.name] = Form.AS_IT_IS if stays else Form.EVERY_DEVICE
    return _in_device_classes(adapted, file, settings, forms)


def _edited(
    adapted: Adapted, freeing: Freeing, stages: Sequence[Stage], standalone: Sequence[Rule]
) -> Adapted:
    outline, file, settings = freeing.outline, freeing.file, freeing.settings
    edits = [edit for stage in stages for edit in stage.edits()]
    edits += standalone_edits(freeing, standalone)
    splices = [splice for stage in stages for splice in stage.extra]
    # Where two edits end at one place, the inner one's text comes first.
    splices += [splice for edit in reversed(edits) for splice in edit.splices]
    if not any(DEVICE_TYPE in splice.text for splice in splices):
        splices += _substitutes_need(outline, settings)
    if not splices:
        return adapted
    prelude = Prelude(file, settings, splices, reserved=_reserved_names(outline, settings))
    everything = prelude.splices(settings.exported)
    adapted = replace(
        adapted,
        content=edited(file, everything),
        rules=sorted({edit.rule for edit in edits}),
        left=_still_there(file, adapted.left, everything),
    )
    return _checked(file, adapted, everything)


def _freed_form(freeing: Freeing, case: Case) -> Form:
    is_due = freeing.file.vocabulary.release_has(CLASSIFICATION) and case.is_gated
    # Ranks find their test by its name, in a class that they import anew.
    is_plain = not (freeing.settings.drop_gates or freeing.outside.bases(case.test.owner))
    if (
        is_due
        and is_plain
        and not per_device_obstacle(freeing.outline, case.test, freeing.settings)
    ):
        return Form.ACCELERATOR
    return Form.AS_IT_IS


def _in_device_classes(
    adapted: Adapted, file: SourceFile, settings: FileSettings, forms: dict[str, Form]
) -> Adapted:
    if not (adapted.content and forms):
        return adapted
    classes = DeviceClasses(
        SourceFile(file.path, adapted.content, file.vocabulary), settings, forms
    )
    if not (content := classes.content()):
        return adapted
    renamed = {t: [join_name((c, t.rpartition(".")[2]))] for t, c in classes.renamed.items()}
    rules = sorted([*adapted.rules, "device-class"])
    adapted = replace(adapted, content=content, rules=rules, changed=adapted.changed | renamed)
    return _checked(file, adapted)


def vocabulary_of(settings: FileSettings) -> Vocabulary:
    known = settings.vocabulary or built_in_vocabulary(settings.version)
    return known if known.version == settings.version else replace(known, version=settings.version)


def _is_worth_parsing(content: bytes, settings: FileSettings, rules: Sequence[Rule]) -> bool:
    # A file that is too large, or UTF-16, cannot be searched. Parsing it says what is wrong.
    if len(content) > LARGEST_SOURCE or b"\0" in content[:4]:
        return True
    if settings.moved and _HAS_TESTS.search(content):
        return True
    gates = gate_names(vocabulary_of(settings))
    return mentions(content, [each for each in rules if not each.moves], gates)


def _has_choosing_helper(path: str, content: bytes, index: HelperIndex | None) -> bool:
    """Tells whether an imported helper picks the device, so that tests need CUDA without naming it."""
    modules = (name.decode() for name in HELPER_IMPORT.findall(content))
    summaries = (index.module(path, name) for name in modules) if index else ()
    return any(each and each.chooses_device for each in summaries)


def with_names_for(code: bytes, path: str, content: bytes, settings: FileSettings) -> bytes:
    """Returns the file with an import of each name of the added module that `code` needs."""
    words = {word.decode() for word in re.findall(rb"(?<![.\w])\w+\b(?!=)", code)}
    try:
        file = SourceFile(path, content, vocabulary_of(settings))
    except UnreadableSource:
        return content
    lacking = words - {*file.imports, *file.outline.globals}
    return edited(file, Prelude(file, settings, ()).supplying(lacking))


def _checked(file: SourceFile, adapted: Adapted, splices: Sequence[Splice] = ()) -> Adapted:
    """Raises if the new content is damaged. With the splices that made it, less must be compiled."""
    spans = spans_of(splices) if splices and file.data == file.content else None
    if adapted.content and (problem := damage(file.path, file.content, adapted.content, spans)):
        line = getattr(compile_failure(adapted.content), "lineno", None) or 0
        text = b"".join(adapted.content.splitlines()[line - 1 : line]).decode(errors="replace")
        cause = ": ".join(filter(None, (problem, text.strip())))
        raise RuleFailed(f"the rules ({', '.join(adapted.rules)}) wrote invalid Python: {cause}")
    return adapted


def _by_rules(
    path: str,
    content: bytes,
    settings: FileSettings,
    rules: Sequence[Rule],
    index: HelperIndex | None,
) -> Adapted:
    start = substituted(content, settings.substitutions)
    is_due = start != content or _is_worth_parsing(content, settings, rules)
    if not (is_due or _has_choosing_helper(path, content, index)):
        return Adapted()
    try:
        file = SourceFile(path, start, vocabulary_of(settings), index.gates if index else None)
    except UnreadableSource as error:
        if start != content:
            return Adapted(error=f"after an adapter's substitutions it does not parse: {error}")
        kind = ReasonKind.NEWER_SYNTAX if error.may_be_newer else ReasonKind.NOT_PARSED
        return Adapted(left=[LeftSite(error.line, None, Reason(kind, str(error)))])
    try:
        adapted = _adapt(file, settings, rules, index)
    except RuleFailed as error:
        return Adapted(error=str(error))
    except RecursionError:
        return Adapted(error=f"{TOO_DEEP}. Exclude the file in an adapter")
    except Exception as error:  # as when two rules edit the same bytes
        return Adapted(error=f"the rules failed on it: {type(error).__name__}: {error}")
    file.discard()
    if (module := settings.module_for(path)).is_imported_in(adapted.content or b""):
        adapted = replace(adapted, helpers=[*adapted.helpers, module.path])
    if start == content:
        return adapted
    if problem := damage(path, content, adapted.content or start):
        return Adapted(error=f"after an adapter's substitutions {problem}")
    names = sorted([*adapted.rules, "substitution"])
    return replace(adapted, content=adapted.content or start, rules=names)


def adapt_source(
    path: str,
    content: bytes,
    settings: FileSettings,
    rules: Sequence[Rule],
    index: HelperIndex | None = None,
) -> Adapted:
    """Runs the rules over one file's content.

    A result that would not compile, or defines something twice, is an error, and is never returned.
    With no `index`, nothing is known of other files.
    """
    adapted = _by_rules(path, content, settings, rules, index)
    if adapted.error or not any(settings.preamble):
        return adapted
    # It comes last, as the rules must not take what it does to CUDA's names for the test's own code.
    try:
        whole = with_preamble(adapted.content or content, settings.preamble)
    except UnreadableSource as error:
        return Adapted(error=f"it cannot take the preamble: line {error.line}: {error}")
    if whole == content:
        return adapted
    return replace(adapted, content=whole, rules=sorted([*adapted.rules, PREAMBLE]))
