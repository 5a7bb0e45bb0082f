"""A setting either works as it was meant, or gets a message."""

import re

import pytest

from support import write
from torchgraft.adapt.patches import adapt_patches
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.run import expectation_files
from torchgraft.workspace.config import read_config
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.places import release_places
from torchgraft.workspace.records import read_json

SOURCE = """
import torch

class TestA(TestCase):
    def test_first(self):
        torch.ones(1).cuda()

class TestB(TestCase):
    def test_second(self):
        torch.ones(1).cuda()
"""


def release(root, files):
    tests = {"upstream_tests/s1/test/test_a.py": SOURCE, "upstream_tests/s1/test/test_b.py": ""}
    write(root, {"torchgraft.toml": "[releases.s1]\n[releases.s11]", **tests, **files})
    return Workspace.require(root).release()


def adapted(root, line, name="adapters/a.toml"):
    adapter = f"[[adapt]]\ntests = 'test/test_a.py'\n{line}"
    return adapt_patches(release_places(release(root, {name: adapter})), write=False)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("exclude = ['test/test_a.py::TestA::test_frist']", "no test. .* TestA::test_first"),
        ("exclude = ['test/test_a.py::TestA::test_second']", "no test. .* TestB::test_second"),
        ("exclude = ['test/test_a.py::test_first']", "no test. .* TestA::test_first"),
        ("exclude = ['test/*.py::*::test_third*']", "no test"),
        ("exclude = ['test/test_b.py']", "is not among this adapter's tests"),
        ("releases = ['s-1']", "no release 's-1' here. Did you mean s1"),
        ("substitutions = [{find = 'zeros', replace = ''}]", "'zeros' is in none"),
    ],
)
def test_an_idle_part_of_an_adapter_is_named_with_its_line(tmp_path, line, said):
    (warning,) = adapted(tmp_path, line).warnings
    assert re.search(f"a.toml: .*line 3: .*{said}", warning)


def test_case_and_spaces_do_not_count_in_an_adapter(tmp_path):
    lines = (
        "releases = ['S1 ']\nexclude = ['test/test_a.py :: TestB']\nwithout_rules = [' wording']"
    )
    result = adapted(tmp_path, lines)
    assert [test["test"] for test in result.tests("freed")] == ["TestA.test_first"]
    assert not result.warnings


@pytest.mark.parametrize("name", ["a.toml.txt", "a.yml", "apis/a.tml", "api/a.toml", "nn/a.toml"])
def test_an_adapter_that_is_not_read_is_named(tmp_path, name):
    (warning,) = adapted(tmp_path, "", f"adapters/{name}").warnings
    assert f"adapters/{name.partition('/')[0]}" in warning


def test_expectations_are_found_in_any_letter_case_or_named(tmp_path):
    names = ("S1.TOML", "s1.json", "s-1.toml", "s1.toml.txt", "s11.toml", "notes.md")
    own = release(tmp_path, {f"expectations/{name}": "" for name in names})
    assert own.expectations.name == "S1.TOML"
    unread = expectation_files.unread_lists(own, [own.expectations])
    assert [re.search(r"expectations/(\S+)", each)[1] for each in unread] == sorted(names[1:4])


def config(tmp_path, text):
    return read_config(write(tmp_path, {"torchgraft.toml": text}) / "torchgraft.toml")


def test_case_and_spaces_do_not_count_in_the_config(tmp_path):
    typed = "release = 'S1'\nrun.expectations = ['a.json ']\nreleases.s1.source = ' Conda-Forge'"
    clean = "release = 's1'\nrun.expectations = ['a.json']\nreleases.s1.source = 'conda-forge'"
    assert config(tmp_path, typed) == config(tmp_path, clean)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[releases.'2.8.0']\n[releases.'v2.8.0']", "line 2: 2.8.0 comes twice"),
        ("release = '2.8.0'\n[releases.'2.8']", "line 1: .* Did you mean 2.8"),
        ("[releases.a]\nsource = 'here'\nbuild = 'x'", "line 3: build has no effect"),
        ("[releases.a]\npython = 'x'\npython_from = 'b'", "line 3: python_from has no effect"),
    ],
)
def test_an_idle_part_of_the_config_is_named_with_its_line(tmp_path, text, said):
    (warning,) = config(tmp_path, text).warnings
    assert re.search(f"torchgraft.toml: .*{said}", warning)


def test_case_and_spaces_do_not_count_in_a_profile(tmp_path):
    text = "device_type = 'MLU '\nvisible_devices = ' MLU_IDS'\n[chips]\nM5 = ['MLU5 ']"
    profile = load_profile("mlu", write(tmp_path, {"mlu.toml": text}))
    assert (profile.device_type, profile.visible_devices) == ("mlu", "MLU_IDS")
    assert "M5" in profile.chip_names("MLU590")


def test_two_values_for_one_key_are_refused_in_any_json(tmp_path):
    write(tmp_path, {"a.json": '{"a": {"b": "}",\n"b": 2}}', "b.json": '{"a": 1, "a": 1}'})
    with pytest.raises(TorchgraftError, match=r"a\.json: line 2: 'b' comes twice"):
        read_json(tmp_path / "a.json", dict)
    assert read_json(tmp_path / "b.json", dict) == {"a": 1}
