import pytest

from support import ROOT, as_json, write

OWN = """
    class Base:
        def clip(self, value):
            return value

    class Clipper(Base):
        __top = 10

        def clip(self, value, strict=False, *, floor=None):
            value = super().clip(value)
            if floor is not None:
                value = max(value, floor)
            while value > self.__top:
                if strict:
                    raise ValueError("too large")
                value -= 1
            return value
"""
SUITE = """
    import unittest
    from own import Clipper
    from neighbour import LARGE

    class TestClip(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.clipper = Clipper()

        def test_large(self):
            self.assertEqual(self.clipper.clip(LARGE), 10)

        def test_floor_is_given_but_idle(self):
            self.assertEqual(self.clipper.clip(3, floor=1), 3)
"""


@pytest.fixture(scope="module")
def graded(tmp_path_factory, python):
    files = {"lib/own.py": OWN, "t/test_clip.py": SUITE, "t/neighbour.py": "LARGE = 11\n"}
    folder = write(tmp_path_factory.mktemp("grading"), files)
    env = {"PYTHONPATH": f"{folder / 'lib'}:{ROOT / 'tools'}"}
    flags = ("--suite", "t/test_clip.py", "--python", python, "--backend", "cpu", "--out", "out")
    answer = as_json("api", "validate", "own.Clipper.clip", *flags, cwd=folder, env=env)
    return answer, (folder / "out/evidence.md").read_text()


def test_a_persons_file_is_told_the_branch_that_it_misses(graded):
    (api,) = graded[0]["apis"]
    assert api["branches"] == {"reached": 6, "total": 7}
    assert [name.partition(": ")[2] for name in api["missed"]["branches"]] == ["if strict"]
    assert graded[0]["specs"] == []


def test_an_argument_that_is_given_but_changes_nothing_is_named(graded):
    assert graded[0]["apis"][0]["missed"]["arguments"] == ["strict", "floor"]
    assert "`strict`, `floor`" in graded[1]


def test_mutants_that_fail_or_never_end_are_killed_and_the_others_named(graded):
    (api,) = graded[0]["apis"]
    assert [name.rpartition(": ")[2] for name in api["missed"]["mutants"]] == [
        "del strict",
        "del floor",
        "value = super().clip(value) -> pass",
        "value = max(value, floor) -> pass",
        "raise ValueError('too large') -> pass",
    ]
    assert api["mutants"] == {"reached": 7, "total": 12}
