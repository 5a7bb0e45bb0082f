"""Finds tests that rely on a tensor and a NumPy array sharing their memory, as only the CPU's can."""

import ast
import re
from collections.abc import Iterator

from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import dotted, last_name, receiver
from torchgraft.source.units import Test, Unit

# These make a tensor on the memory of the array that they are given.
_WRAPS_AN_ARRAY = re.compile(r"torch\.(from_numpy|as_tensor|asarray|\w*Tensor)")
_COPIES = ("clone", "copy", "tolist", "item", "astype")
_READS_MEMORY = {
    *("shares_memory", "may_share_memory", "data_ptr", "ctypes", "base", "flags", "strides"),
}
_WRITES = re.compile(
    r"[a-z]\w*[a-z\d]_|__(setitem|i(add|sub|mul|truediv))__|fill(_diagonal)?|sort|put\w*|copyto"
    r"|place|resize|shuffle|itemset|at|step|backward|zero_grad|load_state_dict"
)


def _is_write(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.keyword):
        return node.arg in ("out", "inplace")
    is_method = isinstance(node, ast.Attribute) and _WRITES.fullmatch(node.attr)
    return isinstance(node, ast.AugAssign) or bool(is_method)


def _is_temporary(file: SourceFile, node: ast.expr) -> bool:
    """Tells whether the value is made on the spot, so that nothing else has its memory."""
    if isinstance(node, ast.Call) and last_name(node) not in _COPIES:
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        return all(file.qualified(each) in ("numpy", "torch") for each in names)
    return not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.IfExp | ast.Starred)


def _is_only_read(file: SourceFile, call: ast.Call) -> bool:
    """Tells whether the call's result is copied, computed with or asserted on at once."""
    parent = file.parents.get(call)
    if isinstance(parent, ast.Attribute):
        return parent.attr in _COPIES
    is_asserted = isinstance(parent, ast.Call) and last_name(parent).startswith("assert")
    return is_asserted or isinstance(parent, ast.BinOp | ast.Compare)


def _conversions(file: SourceFile, test: Test) -> Iterator[tuple[Unit, ast.Call]]:
    """Yields the calls after which a tensor and an array share memory, and both live on."""
    for unit in test.reach:
        for call in (node for node in unit.nodes if isinstance(node, ast.Call)):
            source = receiver(call) if last_name(call) == "numpy" else None
            if (
                call.args
                and dotted(call.func)
                and _WRAPS_AN_ARRAY.fullmatch(file.qualified(call.func))
            ):
                source = call.args[0]
            if source and not _is_temporary(file, source):
                yield unit, call


def _may_follow(file: SourceFile, write: ast.AST, call: ast.Call) -> bool:
    """Tells whether a write may run after a conversion in the same unit."""
    repeats = (each for each in file.ancestors(call) if isinstance(each, ast.For | ast.While))
    is_inner = file.function_of(write) is not file.function_of(call)
    return is_inner or any(repeats) or file.end(write) > file.start(call)


def relies_on_shared_memory(file: SourceFile, test: Test) -> bool:
    """Tells whether the test writes after a conversion, or looks at where the memory is."""
    words = test.words
    has_arrays = any(file.imports.get(word, "").startswith("numpy") for word in words)
    if not (has_arrays or words & {"numpy", "from_numpy"}):
        return False
    conversions = list(_conversions(file, test))
    if conversions and words & _READS_MEMORY:
        return True
    kept = [(unit, call) for unit, call in conversions if not _is_only_read(file, call)]
    writes = (
        (unit, n) for unit in (test.reach if kept else ()) for n in unit.nodes if _is_write(n)
    )
    return any(
        writer is not unit or _may_follow(file, write, call)
        for writer, write in writes
        for unit, call in kept
    )
