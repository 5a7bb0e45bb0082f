"""The one model of a file."""

import ast

import pytest

from torchgraft.source.assertions import expects_error, expects_warning
from torchgraft.source.file import SourceFile
from torchgraft.source.scopes import own_names, parameters
from torchgraft.source.syntax import last_name

SOURCE = b"""\
import torch

def helper(x, *rest, scale=2):
    y = x * scale
    return [item for item in y] + [missing]

def configure():
    prepare()

class Base:
    def test_base(self):
        self.size, self.rank = 1, 2

if torch.ready:
    class TestA(Base):
        @decorated
        def test_a(self):
            class Net:
                def forward(self): ...
            helper(Net())

        def test_b(self):
            "self.quoted = helper"

        def twice(self): ...
        def twice(self): ...

class Base(Base): ...
configure()
"""


@pytest.fixture
def file():
    return SourceFile("test/test_a.py", SOURCE)


def test_functions_and_classes_have_dotted_names(file):
    definitions = file.definitions
    functions = ["helper", "configure", "Base.test_base", "TestA.test_a", "TestA.test_b"]
    assert list(definitions.functions) == functions
    assert [each.name for each in definitions.tests] == functions[2:]
    assert list(definitions.classes) == ["Base", "TestA"]
    local = [each.name for each in definitions.everything if each not in definitions.outer]
    assert local == ["TestA.test_a.Net", "TestA.test_a.Net.forward"]
    assert definitions.class_of(definitions.functions["TestA.test_a"]).name == "TestA"
    assert definitions.class_of(definitions.functions["helper"]) is None


@pytest.mark.parametrize(
    ("line", "name"),
    [(1, None), (5, "helper"), (15, None), (16, "TestA.test_a"), (19, "TestA.test_a"), (21, None)],
)
def test_the_function_at_a_line(file, line, name):
    assert file.definitions.function_at(line) == name


def test_a_base_is_the_class_of_that_name_above(file):
    for name in ("TestA", "Base"):
        [base] = file.definitions.bases(file.definitions.classes[name])
        assert base.first_line == 10


def test_names_of_a_function(file):
    helper = file.definitions.functions["helper"]
    assert parameters(helper) == ["x", "rest", "scale"]
    assert [each.id for each in own_names(helper)] == ["y", "x", "scale", "missing"]
    assert file.scopes.names_in(helper).assigned == {"x", "rest", "scale", "y", "item"}
    assert file.scopes.undefined == {"missing", "prepare", "decorated"}


def test_words_in_a_string_are_no_use_of_a_name(file):
    assert file.scopes.callers({"helper"}) == ["TestA.test_a"]
    assert {"size", "rank"} <= file.outline.member_names
    assert "quoted" not in file.outline.member_names


def test_what_runs_on_import(file):
    calls = [last_name(node) for node in file.scopes.on_import() if isinstance(node, ast.Call)]
    assert calls == ["configure", "prepare"]


def test_each_part_is_worked_out_once_and_only_when_needed(file):
    assert file.definitions is file.definitions
    assert file.definitions.functions
    assert not file.parents, "no expression was visited"
    unit = next(unit for unit in file.outline.units if unit.name == "helper")
    assert unit.nodes is file.nodes(file.definitions.functions["helper"])


@pytest.mark.parametrize(
    ("code", "error", "warning"),
    [
        ("with self.assertRaisesRegex(E, 'x'): run()", True, False),
        ("with torch.no_grad(), pytest.raises(E): run()", True, False),
        ("self.assertRaises(E, lambda: run())", True, False),
        ("with self.assertWarns(W): run()", False, True),
        ("with torch.no_grad(): run()", False, False),
    ],
)
def test_expected_errors(code, error, warning):
    file = SourceFile("a.py", code.encode())
    call = next(node for node in file.nodes(file.tree) if last_name(node) == "run")
    assert (expects_error(file, call), expects_warning(file, call)) == (error, warning)
