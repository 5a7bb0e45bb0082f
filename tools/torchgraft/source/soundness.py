"""Checks a Python file that torchgraft writes: it still compiles, and defines nothing twice."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from torchgraft.source.changed_code import Span, changed_code
from torchgraft.source.encoding import new_encoding_problem
from torchgraft.source.landmarks import Landmarks
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.source.syntax import DefinitionNode, keyword

# These decorators define a name again on purpose.
_REDEFINES = re.compile(r"\b(overload\w*|_overload\w*|setter|getter|deleter|register\w*)\b")
_DECORATOR = re.compile(rb"\n[ \t]*@([\w.]+)")


def compile_failure(source: bytes) -> Exception | None:
    """Returns the error of compiling a source, which finds more than parsing, such as a stray `return`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source.decode("utf-8-sig", "replace"), "<merged>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None


def _decorator_key(decorator: ast.expr) -> str:
    """Returns a key that is equal for decorators that must not repeat, like `parametrize("x", ...)`."""
    if isinstance(decorator, ast.Call) and decorator.args:
        callee = ast.unparse(decorator.func)
        if callee.endswith("parametrize"):
            return f"{callee}({ast.unparse(decorator.args[0])})"
        if callee.rpartition(".")[2].startswith(("dtypes", "ops", "modules", "optims")):
            device = keyword(decorator, "device_type")  # each device may have a list of its own
            return f"{callee}({ast.unparse(device)})" if device else callee
    return ast.unparse(decorator)


def _definitions(body: Sequence[ast.stmt], prefix: str = "") -> Iterator[str]:
    """Yields the definitions that must be unique. Under an `if` or in a function, they may override."""
    for node in (each for each in body if isinstance(each, DefinitionNode)):
        keys = [_decorator_key(each) for each in node.decorator_list]
        if node.name == "_" or any(_REDEFINES.search(key.partition("(")[0]) for key in keys):
            continue
        yield prefix + node.name
        yield from (f"@{key} of {prefix}{node.name}" for key in keys)
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node.body, f"{prefix}{node.name}.")


def _counted_definitions(source: bytes) -> Counter[str]:
    with warnings.catch_warnings(action="ignore"):
        return Counter(_definitions(ast.parse(source.decode("utf-8-sig", "replace")).body))


def _doubled(source: bytes) -> list[str]:
    return [name for name, count in _counted_definitions(source).items() if count > 1]


def _twice(before: bytes, after: bytes) -> str:
    doubled = _doubled(after)
    if not doubled or compile_failure(before):
        return ""
    known = _counted_definitions(before)
    return next((f"the result has {name} twice" for name in doubled if known[name] < 2), "")


def _names(content: bytes) -> Counter[str]:
    blocks = Landmarks(content.split(b"\n")).blocks
    return Counter(b.dotted for b in blocks if b.kind in (b"def", b"class") and not b.is_local)


def _is_plainly_sound(before: bytes, after: bytes, changed: Sequence[Span]) -> bool:
    """Checks only the changed pieces for `damage`. It is quick, but may doubt a sound file."""
    added = b"".join(after[start:end] for start, end in changed)
    decorators = set(_DECORATOR.findall(b"\n" + added))
    for piece in changed_code(after, changed):
        if compile_failure(piece):
            return False
        stacks = (_DECORATOR.findall(each) for each in piece.split(b"def ")) if decorators else ()
        is_repeated = any(
            stack.count(name) > 1 for stack in stacks for name in decorators & {*stack}
        )
        if is_repeated and _doubled(piece):
            return False
    if b"def " in added or b"class " in added or before.count(b"class ") > after.count(b"class "):
        doubled = Counter({name: count for name, count in _names(after).items() if count > 1})
        return not (doubled and doubled - _names(before))
    return True


def damage(path: str, before: bytes, after: bytes, changed: Sequence[Span] | None = None) -> str:
    """Says what `after` has broken that was sound in `before`, or returns nothing.

    It is much quicker if `changed` has the offsets in `after` at which the two differ.
    """
    if not path.endswith(".py") or before == after:
        return ""
    if changed is not None and _is_plainly_sound(before, after, changed):
        return ""
    if error := compile_failure(after):
        if compile_failure(before):
            return ""
        line = f"line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else error
        return f"the result does not compile: {line}"
    return _twice(before, after)


def edit_problem(path: str, before: bytes, after: bytes) -> str:
    """Says what is wrong with a Python file that a person has changed, or returns nothing."""
    if misencoded := new_encoding_problem(after, before):
        return misencoded.message
    try:
        parse(after)
    except UnreadableSource as error:
        return f"it is no valid Python: {error}"
    return damage(path, before, after)
