import pytest

from rule_examples import adapted, as_file, examples, manual
from support import ROOT
from torchgraft.adapt.rule import Rewrites

CASES = [
    pytest.param(rule, case, id=f"{rule.name}-{number}")
    for rule, cases in examples()
    for number, case in enumerate(cases)
]


@pytest.mark.parametrize(("rule", "case"), CASES)
def test_example(rule, case):
    before, after = (case.before, case.after) if isinstance(case, Rewrites) else (case.code,) * 2
    _, code = adapted(as_file(before), moved=("",) if rule.moves else ())
    assert code == as_file(after)


def test_manual_is_current():
    assert (ROOT / "docs/rules.md").read_text() == manual()
