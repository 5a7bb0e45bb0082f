"""Intel's skip lists: Python files that define `skip_dict`. They are parsed, and never run."""

import ast
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchgraft.errors import TorchgraftError, did_you_mean
from torchgraft.run.lists.model import Expectation, Expected, Lists, NamedPath
from torchgraft.source.parsing import UnreadableSource, parse
from torchgraft.source.syntax import string
from torchgraft.workspace.limits import LARGEST_SOURCE, MB
from torchgraft.workspace.text import read_text

_NAME = "skip_dict"
_WRAPPER = "_xpu.py"
# Each `+` of two names can double a value.
_LONGEST_VALUE = MB // 10
_Value = str | tuple[str, ...] | None


@dataclass(frozen=True)
class SkipRow:
    key: str
    line: int
    fragments: tuple[str, ...]


def files_meant(key: str) -> tuple[str, ...]:
    """Returns the paths that a key stands for, upstream's own file first.

    Keys are relative to torch-xpu-ops' test/xpu, where `x_xpu.py` wraps or copies upstream's `x.py`.
    """
    path = posixpath.normpath(key.replace("\\", "/"))
    if path.startswith(("../", "/", "test/")):
        _, is_upstream, rest = f"/{path}".partition("/test/")
        return (f"test/{rest}" if is_upstream else path,)
    own = (f"test/{path}", f"test/xpu/{path}")
    is_wrapper = path.endswith(_WRAPPER) and posixpath.basename(path) != "test_xpu.py"
    return (f"test/{path.removesuffix(_WRAPPER)}.py", *own) if is_wrapper else own


class _SkipListReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[str, _Value] = {}
        self.rows: dict[str, SkipRow] | None = None
        self.warnings: list[str] = []

    def _refusal(self, node: ast.stmt | ast.expr, cause: str = "") -> TorchgraftError:
        cause = cause or "this cannot be read without running it. Write the plain value."
        return TorchgraftError(f"{self._path}: line {node.lineno}: {cause}")

    def _warn(self, node: ast.stmt | ast.expr, cause: str) -> None:
        self.warnings.append(f"{self._path}: line {node.lineno}: {cause}")

    def _text(self, node: ast.expr) -> str:
        if not isinstance(value := self._value(node), str):
            raise self._refusal(node, "expected text in quotes.")
        return value

    def _items(self, nodes: list[ast.expr]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self._fragments(node.value)
                continue
            if node.end_lineno != node.lineno:
                self._warn(node, "Python joins this text and the next. Is a comma missing?")
            yield self._text(node)

    def _sum(self, node: ast.BinOp) -> _Value:
        left, right = self._value(node.left), self._value(node.right)
        if isinstance(left, str) and isinstance(right, str):
            return left + right
        if isinstance(left, tuple) and isinstance(right, tuple):
            return left + right
        raise self._refusal(node, "only two texts, or two tuples, can be added.")

    def _evaluated(self, node: ast.expr) -> _Value:
        match node:
            case ast.Constant(value=str() | None as value):
                return value
            case ast.Name(id=name) if name in self._names:
                return self._names[name]
            case ast.JoinedStr(values=parts):
                return "".join(map(self._text, parts))
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self._text(inner)
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                return tuple(self._items(items))
            case ast.BinOp(op=ast.Add()):
                return self._sum(node)
        raise self._refusal(node)

    def _value(self, node: ast.expr) -> _Value:
        value = self._evaluated(node)
        if len(value or ()) > _LONGEST_VALUE:
            raise self._refusal(node, f"this value is over the limit of {_LONGEST_VALUE:,} items.")
        return value

    def _fragments(self, node: ast.expr) -> tuple[str, ...]:
        """Reads a tuple of name parts. `("test_x")` lacks its comma, and counts as a tuple of one."""
        value = self._value(node) or ()
        given = (value,) if isinstance(value, str) else value
        fragments = tuple(filter(None, map(str.strip, given)))
        if spaced := next((each for each in fragments if " " in each), None):
            raise self._refusal(node, f"{spaced!r} is no part of a name. List each part by itself.")
        return fragments

    def _read_rows(self, table: ast.Dict) -> None:
        self.rows = {}
        for key, value in zip(table.keys, table.values, strict=True):
            if key is None:
                raise self._refusal(value)
            row = SkipRow(self._text(key).strip(), key.lineno, self._fragments(value))
            if earlier := self.rows.get(row.key):
                self._warn(key, f"{row.key!r} comes twice, so line {earlier.line} is not read.")
            self.rows[row.key] = row

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if not isinstance(target, ast.Name):
            raise self._refusal(target)
        if target.id != _NAME and isinstance(value, ast.Dict):
            hint = did_you_mean(target.id, [_NAME])
            raise self._refusal(target, f"only {_NAME} is read, and this is {target.id}.{hint}")
        if not isinstance(value, ast.Dict):
            self._names[target.id] = self._value(value)
            return
        if self.rows is not None:
            self._warn(target, f"{_NAME} is defined again, so the earlier one is not read.")
        self._read_rows(value)

    def read(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value)
            case ast.Expr(value=value) if string(value) is not None:
                pass
            case ast.Import() | ast.ImportFrom(module="__future__" | "typing"):
                pass  # a use of what they bind is refused
            case _:
                raise self._refusal(node)


def skip_rows(path: Path) -> tuple[list[SkipRow], list[str]]:
    """Returns the entries of `skip_dict`, and warnings."""
    reader = _SkipListReader(path)
    try:
        for node in parse(read_text(path, LARGEST_SOURCE).encode()).body:
            reader.read(node)
    except UnreadableSource as error:
        raise TorchgraftError(f"{path}: not valid Python: {error}.") from error
    except RecursionError as error:
        raise TorchgraftError(f"{path}: line {node.lineno} is nested too deeply.") from error
    if reader.rows is None:
        raise TorchgraftError(f"{path}: it defines no {_NAME} = {{...}}, so it is no skip list.")
    return list(reader.rows.values()), reader.warnings


def read_skip_dict(path: Path, lists: Lists) -> None:
    rows, warnings = skip_rows(path)
    lists.warnings += warnings
    reason = f"listed in {path.name}"
    for row in rows:
        files = files_meant(row.key)
        lists.whitelist += files
        lists.named_paths.append(NamedPath(files, path, row.line))
        # `x.py::` stands for the whole file, and so does a part of the file's own name.
        parts = (posixpath.basename(row.key) if f.endswith(".py::") else f for f in row.fragments)
        lists.entries += (
            Expectation(row.key, Expected.SKIP, reason, path.name, fragment=p) for p in parts
        )
