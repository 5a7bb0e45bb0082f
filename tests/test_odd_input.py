"""Code that is too deep stops no verb, and control characters reach no report."""

import re
from types import SimpleNamespace

import pytest

from support import write
from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.engine import adapt_source
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.apis.find import find_tests
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.report import markdown
from torchgraft.report.findings import Finding
from torchgraft.review import posting
from torchgraft.review.engine import review_input
from torchgraft.review.inputs import Input

HEAD = "import torch\nclass TestA(TestCase):\n    def test_a(self):\n        x = torch.ones(1).cuda()\n"
CHAINS = {
    "calls": lambda n: "        self.assertEqual(x" + ".add(1)" * n + ", 1)\n",
    "sum": lambda n: "        y = x" + " + x" * n + "\n",
    "elif": lambda n: "        if x: pass\n" + "        elif x.is_cuda: x = 1\n" * n,
}


@pytest.mark.parametrize("length", [600, 7_000])
@pytest.mark.parametrize("kind", CHAINS)
def test_a_long_chain_is_reviewed_or_named(tmp_path, kind, length):
    before, after = HEAD.encode(), (HEAD + CHAINS[kind](length)).encode()
    patch = make_diffs({"test/a.py": (before, after)})["test/a.py"]
    write(tmp_path, {"test/a.py": before})
    cases = [(Input("a.py", after), None), (Input("a.patch", patch), tmp_path)]
    for given, upstream in (*cases, (Input("a.patch", patch), None)):
        found = review_input(given, upstream).findings
        assert all(each.file == given.name for each in found)
        if upstream or not given.is_patch:
            assert length == 600 or "nested too deeply" in found[0].message


def test_the_other_checks_still_speak_about_a_deep_file():
    before = HEAD + CHAINS["calls"](600)
    found = review_input(
        Input("a.py", f"{before}        x = undefined\n".encode(), before.encode())
    ).findings
    assert "undefined-name" in [each.check for each in found]
    assert any("nested too deeply" in each.message for each in found)


def test_a_list_that_holds_itself_is_not_taken_for_deep_code():
    body = "        a = []\n        a.append([a])\n        torch.cat(a)\n        x.numpy()\n"
    found = review_input(Input("a.py", (HEAD + body).encode())).findings
    assert [each.check for each in found] == ["numpy-on-device"]


def test_adapt_and_api_find_name_the_cause(tmp_path):
    chain = "        y = x" + " + x" * 20_000 + "\n"
    write(tmp_path, {"test/test_a.py": HEAD + chain, "test/test_b.py": HEAD})
    found = find_tests("torch.ones", tmp_path)
    assert [hit.path for hit in found.tests] == ["test/test_b.py"]
    assert re.match("test/test_a.py .* nested too deeply", found.warnings[0])
    result = adapt_source("a.py", (HEAD + chain).encode(), FileSettings(), all_rules())
    assert "nested too deeply" in result.left[0].reason


def test_markdown_spells_control_characters_out():
    text = "a\x1b[31m\0\x9b\u202e\udc80b"
    finding = Finding("c", "low", "a.py", 1, None, None, None, text, f"`{text}`", suggestion=text)
    comment = posting._body(finding, SimpleNamespace(has_suggestions=True), "en")
    assert markdown.code(text) == r"`a\x1b[31m\x00\x9b\u202e\udc80b`"
    assert (markdown.plain(text) + comment).replace("\n", "").isprintable()
    assert "```suggestion" not in comment
