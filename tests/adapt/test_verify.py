from support import as_json, snapshot, torchgraft, write
from torchgraft.adapt.batch import RuleOutput
from torchgraft.adapt.patches import AdaptResult, AdaptStatus, FileOutcome
from torchgraft.adapt.verify import with_their_helpers

SOURCE = """
    import unittest

    import torch


    class TestA(unittest.TestCase):
        def test_holds(self):
            self.assertEqual(torch.ones(2).sum(), 2)

        def test_mixes(self):
            elsewhere = __import__("torch").ones(2)
            self.assertEqual((torch.ones(2) + elsewhere).sum(), 4)

        @unittest.skipUnless(torch.cuda.is_available(), "no")
        def test_limit(self):
            torch.batch_norm_stats(torch.ones(2, 2).cuda(), 1e-5)
"""


def test_what_fails_is_taken_back_and_a_plain_adapt_agrees(tmp_path, python):
    write(
        tmp_path,
        {"torchgraft.toml": 'release = "2.8.0"', "upstream_tests/2.8.0/test/test_a.py": SOURCE},
    )
    report = as_json("adapt", "--move", "--verify", "--python", python, cwd=tmp_path)
    decisions = {each["test"].rpartition("::")[2]: each for each in report["decisions"]}
    assert {name: each["decision"] for name, each in decisions.items()} == {
        "test_mixes": "taken back",
        "test_limit": "unverified",
    }
    assert "same device" in (tmp_path / "adapters/verified/2.8.0.toml").read_text()
    assert [each["test"] for each in report["moved"] + report["freed"]] == [
        "TestA.test_holds",
        "TestA.test_limit",
    ]
    before = snapshot(tmp_path / "patches")
    torchgraft("adapt", "--move", cwd=tmp_path)
    assert snapshot(tmp_path / "patches") == before


def test_a_trial_has_the_helpers_of_its_helpers():
    needs = {"test": ["helper"], "helper": ["module"], "module": [], "other": []}
    files = [FileOutcome(p, AdaptStatus.ADAPTED, RuleOutput(helpers=h)) for p, h in needs.items()]
    found = with_their_helpers(files[:1], AdaptResult(files, []))
    assert [each.path for each in found] == ["test", "helper", "module"]
