"""Finds tests that use a part of torch which serves only CUDA and the CPU, whatever its name."""

import ast
import re
from functools import cache

from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.source.file import SourceFile
from torchgraft.source.name_lists import name_lists, one_of
from torchgraft.source.syntax import decorators_of, dotted, last_name, string
from torchgraft.source.units import Test
from torchgraft.upstream.shared_helpers import HELPER_FOLDER

_NAMES = name_lists(__file__)
_PARTS = {part: one_of(*names) for part, names in _NAMES["parts"].items()}
_BASES = one_of(*_NAMES["bases"])
_OF_DATA_PARALLEL = set(_NAMES["data_parallel_functions"])
_OTHER_COLLECTIVES = re.compile(r"""["':]nccl["']|Backend\.NCCL|default_backend_for_device""")


@cache
def _part(word: str) -> str:
    return next((part for part, names in _PARTS.items() if names.fullmatch(word)), "")


def _runs_setup_script(file: SourceFile, test: Test) -> bool:
    units = (unit for unit in test.reach if "setup.py" in file.text(unit.node))  # spares a walk
    nodes = (node for unit in units for node in unit.nodes if type(node) is ast.Constant)
    naming = (node for node in nodes if "setup.py" in (string(node) or ""))
    return any(not isinstance(file.parents.get(node), ast.Expr) for node in naming)  # no docstring


def _unread_base(file: SourceFile, test: Test, outside: OutsideReach) -> str:
    serves_plugins = file.vocabulary.release_has("DTensorTestBase(PrivateUse1)")
    for base in (base for c in test.classes for base in c.node.bases):
        full = file.qualified(base)
        is_open = serves_plugins and ".common_dtensor." in full
        if _BASES.fullmatch(full) and not (is_open or outside.find(dotted(base))):
            return (
                f"its base class {dotted(base)} chooses between CUDA and the CPU itself, and the "
                f"upstream folder has no {HELPER_FOLDER} to patch"
            )
    return ""


def _uses_alone(library: str, file: SourceFile, test: Test, outside: OutsideReach) -> bool:
    """Tells whether this collective library is the only one that the test uses.

    A helper may serve several libraries, so the test's own word counts first.
    """
    if not file.has_text(library):
        return False
    decorators = decorators_of(test.function.node)
    is_gated = f"requires_{library}" in map(last_name, decorators)
    if is_gated and not any("nccl" in file.text(each) for each in decorators):
        return True
    if outside.has_choosing_base(test.owner):
        return False
    texts = " ".join(file.text(unit.node) for unit in test.reach)
    named = rf"""(?i)(ProcessGroup|Backend\.|requires_){library}|["']{library}["']"""
    return bool(re.search(named, texts)) and not _OTHER_COLLECTIVES.search(texts)


def _calls_data_parallel(file: SourceFile, test: Test) -> bool:
    if not file.has_text("nn.parallel") or not _OF_DATA_PARALLEL.intersection(test.words):
        return False
    calls = (node for unit in test.reach for node in unit.nodes if isinstance(node, ast.Call))
    names = (file.qualified(call.func).rpartition(".") for call in calls)
    return any(
        module == "torch.nn.parallel" and name in _OF_DATA_PARALLEL for module, _, name in names
    )


def closed_part(file: SourceFile, test: Test, outside: OutsideReach) -> str:
    """Says why the test can run on no other accelerator, or nothing."""

    if reason := _unread_base(file, test, outside):
        return reason
    for library in _NAMES["libraries"]:
        if _uses_alone(library, file, test, outside):
            return f"its collectives are {library}'s, which takes CUDA and CPU tensors only"
    words = sorted(test.words) + (["DataParallel"] if _calls_data_parallel(file, test) else [])
    if part := next(filter(None, map(_part, words)), ""):
        return f"it uses {part}, which torch has for CUDA and the CPU only"
    if _runs_setup_script(file, test):
        return "it builds an extension, whose kernels are for CUDA and the CPU only"
    decorators = decorators_of(test.function.node)
    if not {"expectedFailure", "xfail"}.isdisjoint(map(last_name, decorators)):
        return "it records a failure that was seen on CUDA"
    return ""
