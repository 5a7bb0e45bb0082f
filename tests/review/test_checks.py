import pytest

from check_examples import PATH, examples, manual, patch_of, sides
from support import ROOT, write
from torchgraft.review.check import Flags
from torchgraft.review.engine import review_input
from torchgraft.review.inputs import Input

CASES = [
    pytest.param(check, case, id=f"{check.name}-{number}")
    for check, cases in examples()
    for number, case in enumerate(cases)
]


def reviewed(tmp_path, diff, lang="en", alone=False):
    before, patch = patch_of(diff)
    upstream = None if alone else write(tmp_path, {PATH: before})
    return review_input(
        Input("x.patch", patch), upstream, lang
    ).findings, patch.decode().splitlines()


@pytest.mark.parametrize(("check", "case"), CASES)
def test_example(tmp_path, check, case):
    findings, lines = reviewed(tmp_path, case.diff)
    expected = [(check.name, case.severity)] if isinstance(case, Flags) else []
    assert [(each.check, each.severity) for each in findings] == expected
    for finding in findings:
        assert finding.code in lines[finding.patch_line - 1]
        assert not case.fixed or finding.suggestion.removeprefix("+").strip() == case.fixed
        (chinese,), _ = reviewed(tmp_path, case.diff, "zh")
        assert not chinese.message.isascii()
        assert chinese.fingerprint == finding.fingerprint


def test_an_undefined_name_is_shown_where_no_local_has_it(tmp_path):
    diff = "+def first():\n+    size = 1\n+    return size\n+def second():\n+    return size"
    (finding,), _ = reviewed(tmp_path, diff)
    assert (finding.check, finding.test) == ("undefined-name", "second")


def test_manual_is_current():
    assert (ROOT / "docs/checks.md").read_text() == manual()


@pytest.mark.parametrize(
    "diff",
    [
        "-x = x.to(device)\n+x = x.to(device_type).to(device)",
        "-g = make_fx(f)(torch.ones(3))\n+g = make_fx(f)(torch.ones(3)).npu()",
        " y = run(x)\n-self.assertEqual(y, x)\n+# self.assertEqual(y, x)",
        " for _ in x:\n     if y:\n         y = 1\n         y = 2\n         y = 3\n"
        "     else:\n         y = 4\n+        print(y)\n run(\n     1,\n     2,\n     3,\n )",
    ],
)
def test_a_patch_alone_gives_the_same_finding(tmp_path, diff):
    whole, alone = (reviewed(tmp_path, diff, alone=alone)[0] for alone in (False, True))
    assert len(whole) == 1
    assert [(f.check, f.line, f.patch_line) for f in alone] == [
        (f.check, f.line, f.patch_line) for f in whole
    ]


@pytest.mark.parametrize(
    ("body", "mixes"),
    [
        ("self.model(torch.ones(2, device=device_type))", True),
        ("self.helper({'a': [torch.ones(2).npu()]}['a'][0])", True),
        (
            "def local(a):\n            return a + torch.ones(2)\n        local(torch.ones(2).npu())",
            True,
        ),
        (
            "self.model.to(device_type)\n        self.model(torch.ones(2, device=device_type))",
            False,
        ),
        ("run(self.model)\n        self.model(torch.ones(2, device=device_type))", False),
        (
            "with self.assertRaises(RuntimeError):\n            self.helper(torch.ones(2).npu())",
            False,
        ),
        (
            "a = torch.ones(2)\n        if x:\n            a = a.npu()\n        a + torch.ones(2).npu()",
            False,
        ),
        ("self.assertEqual(torch.ones(2).npu(), torch.ones(2))", False),
    ],
)
def test_a_plain_file_is_followed_through_set_up_and_helpers(body, mixes):
    source = sides("")[0].decode().partition("class TestB")[0] + (
        "class TestB(TestCase):\n    def setUp(self):\n        self.model = nn.Linear(2, 2)\n"
        f"    def helper(self, a):\n        return self.model(a)\n    def test_b(self):\n        {body}\n"
    )
    findings = review_input(Input(PATH, source.encode())).findings
    assert [each.check for each in findings] == (["mixed-devices"] if mixes else [])


def test_one_cause_is_one_finding(tmp_path):
    diff = " model = nn.Linear(2, 2)\n-x = torch.ones(2)\n+x = torch.ones(2).npu()\n model(x)\n model(x * 2)"
    assert len(reviewed(tmp_path, diff)[0]) == 1


@pytest.mark.parametrize(
    ("comment", "count"),
    [
        ("ignore[debug-output] shows the chip", 0),
        ("ignore[debug-output]", 1),
        ("ignore[lost-leaf] why", 1),
    ],
)
def test_a_suppression_needs_the_checks_name_and_a_reason(tmp_path, comment, count):
    assert len(reviewed(tmp_path, f"+print(x)  # torchgraft: {comment}")[0]) == count
