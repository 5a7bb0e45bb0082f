"""Finds what speaks against moving a test, beyond the single sites that the rules see."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import cache

from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.helpers.summary import Piece
from torchgraft.adapt.judging.torchscript import compiled_edits, is_scripting
from torchgraft.adapt.moving.shared_memory import relies_on_shared_memory
from torchgraft.adapt.sites.findings import Findings
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import dotted, is_test_function, last_name
from torchgraft.source.tensors import MAKER_NAME, class_of
from torchgraft.source.units import Test, Unit

_TRACING = re.compile(
    r"compile|optimize\w*|export\w*|\w*trace\w*|make_fx|aot_\w+|CompileCounter\w*"
)
_READS_TEXT = re.compile(r"assertExpected\w*|code|print_readable|\w*guard\w*|\w*WithHighlight")
_READS_GRAPH = re.compile(r"graphs?|nodes|FileCheck")
_COUNTS_OPS = re.compile(r"\w*op_count|num_\w*|expected_ops\w*")
_THREADS = {"Thread", "threading", "ThreadPoolExecutor"}
_STARTS_RANKS = re.compile(r"_spawn_(processes|threads)")
_SEEDING = {"manual_seed", "set_rng_seed"}
_PLAIN_BASES = re.compile(r"object|(NN|Jit|JitCommon|Inductor|NestedTensor)?TestCase|\w*Logging\w*")
_RECORDED_VALUE = re.compile(
    r"\d\.\d{4}|approx\(-?\d\.\d{3}|(randperm|randint|multinomial).*\[\d+, \d+, \d"
)
_is_tracing = cache(_TRACING.fullmatch)


def _would_see_another_graph(
    file: SourceFile, test: Test, words: set[str], findings: Mapping[Unit, Findings]
) -> bool:
    """Tells whether the test inspects a compiled graph that the edits would change.

    `device=` changes the text of a graph. `.to()` and `x.device` also add an op to it.
    """
    if not (any(map(_is_tracing, words)) or is_scripting(words)):
        return False
    added = [s.text for edit in compiled_edits(file, test, findings) for s in edit.splices]
    if not added:
        return False
    own = {
        word
        for u in file.outline.reach([test.function], test.owner)
        for word in (*u.names, *u.attributes)
    }
    if any(map(_READS_TEXT.fullmatch, own)):
        return True
    counts = any(_READS_GRAPH.fullmatch(word) or _COUNTS_OPS.fullmatch(word) for word in own)
    return counts and any("." in text for text in added)


def reliance_on_the_cpu(file: SourceFile, test: Test, findings: Mapping[Unit, Findings]) -> str:
    """Says how the test's own file shows that it relies on the CPU, or returns nothing."""
    words = test.words
    bound = (name for unit in test.reach for name in sorted(unit.bound))
    if name := next((each for each in bound if "cpu" in each.lower()), None):
        return f"it has a name {name}, so the CPU may be its point"
    if words & _SEEDING and _RECORDED_VALUE.search(file.text(test.function.node)):
        return "it expects the CPU's random numbers"
    if _would_see_another_graph(file, test, words, findings):
        return "code that it compiles makes tensors, and a device would change the graph"
    if words & _THREADS and words & {"backward", "grad"}:
        return "it runs backward in threads of its own, but a device has one thread for that"
    if relies_on_shared_memory(file, test):
        return "an array may share its memory with a tensor, as only the CPU's can"
    return ""


def _is_plain_inner_class(file: SourceFile, base: ast.expr, test: Test) -> bool:
    """Tells whether a base such as `Namespace.Base` is a test case whose helpers make no tensor."""
    if not (inner := class_of(base, file.outline, test.function)):
        return False
    helpers = (n for member in inner.body if not is_test_function(member) for n in ast.walk(member))
    is_plain = all(_PLAIN_BASES.fullmatch(last_name(each)) for each in inner.bases)
    return is_plain and not any(MAKER_NAME.fullmatch(last_name(node)) for node in helpers)


def obstacle_outside(
    file: SourceFile, test: Test, pieces: Sequence[Piece], outside: OutsideReach
) -> str:
    """Says what in another file keeps the test on the CPU, or returns nothing."""
    for base in (b for c in test.classes for b in c.node.bases):
        is_own = dotted(base) in file.outline.class_named or _is_plain_inner_class(file, base, test)
        is_known = is_own or _PLAIN_BASES.fullmatch(last_name(base))
        if not (is_known or outside.find(dotted(base))):
            return f"its base class {last_name(base)} may make CPU tensors"
    for piece in pieces:
        if _STARTS_RANKS.fullmatch(piece.name.rpartition(".")[2]):
            return "it starts ranks, whose collectives may be for the CPU"
        if piece.traits.is_for_the_cpu and not _PLAIN_BASES.fullmatch(piece.owner or ""):
            return f"{piece.name} in {piece.path} makes CPU tensors, or needs them"
    return ""
