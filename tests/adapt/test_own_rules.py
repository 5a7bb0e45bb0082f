"""A user's own rule, from `torchgraft.rules` and from the imports of the first release."""

import ast
import re
import subprocess
import sys

import pytest

from support import ROOT, torchgraft, write
from torchgraft import rules
from torchgraft.rules import Edit, Keeps, Rewrites, adapt_example, check_examples, replace, rule

MANUAL = (ROOT / "docs/adapting.md").read_text()
SLEEPS = """
import torch

def test_waits():
    x = torch.ones(2).cuda()
    torch.cuda._sleep(100)
"""


def workspace(root, files):
    config = 'release = "r"\n[releases.r]\nsource = "upstream_tests/r"\n'
    return write(
        root, {"torchgraft.toml": config, "upstream_tests/r/test/test_a.py": SLEEPS, **files}
    )


def rule_of_the_manual():
    return re.search(r"(?s)```python\n(# adapters/rules/sleep\.py\n.*?)```", MANUAL)[1]


def test_an_own_rule_frees_a_test(tmp_path):
    root = workspace(tmp_path, {})
    assert torchgraft("adapt", "--diff", cwd=root).stdout == ""
    write(root, {"adapters/rules/sleep.py": rule_of_the_manual()})
    assert "+    device_module._sleep(100)" in torchgraft("adapt", "--diff", cwd=root).stdout


def test_the_manuals_rule_checks_itself(tmp_path):
    file = write(tmp_path, {"sleep.py": rule_of_the_manual()}) / "sleep.py"
    assert subprocess.check_output([sys.executable, file], text=True).strip() in MANUAL


def test_the_manual_lists_all_that_the_module_offers():
    assert [name for name in rules.__all__ if not re.search(rf"`{name}\b", MANUAL)] == []


def test_importing_it_does_not_load_the_engine():
    script = "import sys, torchgraft.rules; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torchgraft.adapt.engine", "torchgraft.backends.vocabulary"} & set(loaded)


@rule("no-doubles", ast.Attribute, words="float64")
def no_doubles(node, site):
    if node.attr == "float64":
        yield Edit(replace(site.file, node, "torch.float32"))


def test_an_example_that_is_wrong_says_what_came_out_and_why():
    assert adapt_example(no_doubles, "x.cuda(torch.float64)") == "x.to(torch.float32)"
    check_examples(no_doubles, [Keeps("x.to(torch.float16)")])
    blocked = Rewrites("x = torch.float64\ntorch.cuda.CUDAGraph()", "x = torch.float32")
    with pytest.raises(AssertionError, match=r"(?s)but gives.*float64.*CUDAGraph is CUDA's alone"):
        check_examples(no_doubles, [blocked])


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        (lambda node, site: ["text"], "x.y", "must yield Edit, Left or Harmless, not str"),
        (lambda node, site: [Edit(replace(site.file, node, "z.y"))], "x.y", "A second pass"),
        (lambda node, site: node.nope, "x.y", r"faulty failed at \S*test_own_rules.py: line \d+"),
        (lambda node, site: None, "x.y", "faulty must give its answers with `yield`"),
        (lambda node, site: [Edit(replace(site.file, node, "y ="))], "x.y", r"faulty.*: y =\n"),
        (lambda node, site: [], "x.y(", "not valid Python"),
    ],
)
def test_a_faulty_rule_or_example_is_named(answer, code, message):
    with pytest.raises(AssertionError, match=message):
        adapt_example(rule("faulty", ast.Attribute)(answer), code)


def test_a_gate_that_a_profile_adds_is_opened(tmp_path):
    gated = "import torch\nfrom helpers import needs_card\n\n@needs_card\ndef test_a(): ...\n"
    root = workspace(tmp_path, {"upstream_tests/r/test/test_a.py": gated})
    assert torchgraft("adapt", "--diff", cwd=root).stdout == ""
    profile = 'version = 1\nextends = "cuda"\n[gate_decorators]\nneeds_card = 1\n'
    write(root, {"backends/ours.toml": profile})
    assert "+@requires_accelerator" in torchgraft("adapt", "--diff", cwd=root).stdout


def test_a_backend_without_a_profile_is_a_warning(tmp_path):
    config = 'release = "r"\nbackend = "mlu"\n[releases.r]\nsource = "upstream_tests/r"\n'
    done = torchgraft("adapt", cwd=workspace(tmp_path, {"torchgraft.toml": config}))
    assert "There is no backend 'mlu'" in done.stderr


def test_a_rule_that_would_never_be_used_is_named(tmp_path):
    root = workspace(tmp_path, {"adapters/rules/sleep.py": rule_of_the_manual()})
    assert "are not used" in torchgraft("adapt", "--upstream", "upstream_tests/r", cwd=root).stderr
    write(root, {"adapters/rules/sleep.py": rule_of_the_manual().replace("ast.Attribute, w", "w")})
    assert "sleep names no type of node" in torchgraft("adapt", cwd=root, status=2).stderr
