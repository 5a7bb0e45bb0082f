"""Test files whose tests differ only in a name and one line, and patches that mark one of them."""

import ast
import difflib

from support import write
from torchgraft.patching.diffs.writer import make_diffs

PATH, OTHER, MARK = "test/test_a.py", "test/test_b.py", "on_device"
BODY = [
    "dtype = torch.{}",
    "size = 3",
    "scale = 2",
    "x = torch.ones(size, dtype=dtype)",
    "y = x * scale",
    "self.assertEqual(y, x + x)",
    "self.assertEqual(y.dim(), 1)",
    "self.assertTrue(y.all())",
]
CHANGED = BODY[4]


def method(name, body=None, dtype=None):
    lines = (f"        {line.format(dtype or name)}\n" for line in body or BODY)
    return f"    def test_{name}(self):\n{''.join(lines)}"


def suite(*methods, owner="TestA"):
    """A method is its text, or just its name."""
    texts = (each if "\n" in each else method(each) for each in methods)
    return f"class {owner}(TestCase):\n" + "\n".join(texts)


def module(*suites):
    return "import torch\nfrom helpers import TestCase, skip\n\n\n" + "\n\n".join(suites)


def twins(*methods):
    return module(suite(*methods))


OLD = twins("half", "float", "double")


def marked(text, test="float", line=CHANGED):
    top, name, rest = text.partition(f"def test_{test}(")
    assert name
    return top + name + rest.replace(line, f"{line} or '{MARK}'", 1)


def skipped(text, test="float"):
    return text.replace(f"    def test_{test}(", f"    @skip('{MARK}')\n    def test_{test}(")


def git_diff(old, new, path=PATH):
    return make_diffs({path: (old.encode(), new.encode())})[path]


def plain_diff(old, new, path=PATH):
    """With no `index` line, and nothing after its `@@`."""
    lines = (text.splitlines(keepends=True) for text in (old, new))
    return "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}")).encode()


def marks(*texts):
    """The functions and classes that have the mark."""
    found = []
    for node in (each for text in texts for each in ast.parse(text).body):
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            found += [f"{node.name}.{member.name}"] * (MARK in ast.unparse(member))
        decorators = getattr(node, "decorator_list", ())
        found += [node.name for each in decorators if MARK in ast.unparse(each)]
    return found


def release(folder, text, other=None):
    return write(folder, {PATH: text.encode()} | ({OTHER: other.encode()} if other else {}))
