"""Finds what speaks against moving a test, beyond the single sites that the rules see."""

import re
from collections.abc import Mapping

from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.judging.torchscript import compiled_edits
from torchgraft.adapt.moving.shared_memory import relies_on_shared_memory
from torchgraft.adapt.sites.findings import Findings
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import dotted, last_name
from torchgraft.source.units import Test, Unit

_TRACING = re.compile(
    r"compile|optimize\w*|export\w*|\w*trace\w*|make_fx|aot_\w+|CompileCounter\w*|standard_test"
)
_READS_GRAPH = re.compile(r"graphs?|nodes|code|standard_test|\w*guard\w*")
_COUNTS_OPS = re.compile(r"\w*op_count|num_\w*|expected_ops\w*")
_THREADS = {"Thread", "threading", "ThreadPoolExecutor"}
_STARTS_RANKS = re.compile(r"_spawn_(processes|threads)")
_SEEDING = {"manual_seed", "set_rng_seed"}
_PLAIN_BASES = re.compile(r"object|(NN|Jit|JitCommon|Inductor|NestedTensor)?TestCase|\w*Logging\w*")
_RECORDED_VALUE = re.compile(
    r"\d\.\d{4}|approx\(-?\d\.\d{3}|(randperm|randint|multinomial).*\[\d+, \d+, \d"
)


def _would_see_another_graph(
    file: SourceFile, test: Test, findings: Mapping[Unit, Findings]
) -> bool:
    """Tells whether the test inspects a compiled graph that the edits would change.

    `device=` changes the text of a graph. `.to()` also adds an op to it.
    """
    words = test.words
    if not any(map(_TRACING.fullmatch, words)):
        return False
    edits = compiled_edits(file, test, findings)
    if any(map(_READS_GRAPH.fullmatch, words)):
        return any(edits)
    added = (splice.text for edit in edits for splice in edit.splices)
    return any(map(_COUNTS_OPS.fullmatch, words)) and any("(" in text for text in added)


def reliance_on_the_cpu(file: SourceFile, test: Test, findings: Mapping[Unit, Findings]) -> str:
    """Says how the test's own file shows that it relies on the CPU, or returns nothing."""
    words = test.words
    bound = (name for unit in test.reach for name in sorted(unit.bound))
    if name := next((each for each in bound if "cpu" in each.lower()), None):
        return f"it has a name {name}, so the CPU may be its point"
    if words & _SEEDING and _RECORDED_VALUE.search(file.text(test.function.node)):
        return "it expects the CPU's random numbers"
    if _would_see_another_graph(file, test, findings):
        return "code that it compiles makes tensors, and a device would change the graph"
    if words & _THREADS and words & {"backward", "grad"}:
        return "it runs backward in threads of its own, but a device has one thread for that"
    if relies_on_shared_memory(file, test):
        return "an array may share its memory with a tensor, as only the CPU's can"
    return ""


def obstacle_outside(file: SourceFile, test: Test, outside: OutsideReach) -> str:
    """Says what in another file keeps the test on the CPU, or returns nothing."""
    for base in (b for c in test.classes for b in c.node.bases):
        is_own = dotted(base) in file.outline.class_named
        is_known = is_own or _PLAIN_BASES.fullmatch(last_name(base))
        if not (is_known or outside.find(dotted(base))):
            return f"its base class {last_name(base)} may make CPU tensors"
    for piece in outside.of(test).pieces:
        if _STARTS_RANKS.fullmatch(piece.name.rpartition(".")[2]):
            return "it starts ranks, whose collectives may be for the CPU"
        if piece.traits.is_for_the_cpu and not _PLAIN_BASES.fullmatch(piece.owner or ""):
            return f"{piece.name} in {piece.path} makes CPU tensors, or needs them"
    return ""
