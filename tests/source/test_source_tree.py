"""Finding the file of an imported module."""

import pytest

from support import write
from torchgraft.source.source_tree import SourceTree

FSDP = "torch/testing/_internal/common_fsdp.py"
FILES = {
    "test/dist/sibling.py": "def near(): ...\n",
    "test/helpers/__init__.py": "",
    "test/helpers/mixins.py": "",
    "test/broken.py": "def thing(:\n",
    FSDP: "",
    "torch/nn/__init__.py": "",
}


@pytest.fixture
def tree(tmp_path):
    return SourceTree(write(tmp_path, FILES), without=["test/broken.py"])


@pytest.mark.parametrize(
    ("module", "path"),
    [
        ("sibling", "test/dist/sibling.py"),
        (".sibling", "test/dist/sibling.py"),
        ("helpers", "test/helpers/__init__.py"),
        ("..helpers.mixins", "test/helpers/mixins.py"),
        ("torch.testing._internal.common_fsdp", FSDP),
        (".helpers", None),
        ("torch.nn", None),
        ("broken", None),
        ("nowhere", None),
    ],
)
def test_a_module_leads_to_its_file(tree, module, path):
    assert tree.locate("test/dist/test_a.py", module) == path


@pytest.mark.parametrize("path", ["test/broken.py", "test/nowhere.py"])
def test_a_file_that_is_broken_or_missing_is_none(tmp_path, path):
    assert SourceTree(write(tmp_path, FILES)).file(path) is None


def test_a_file_is_read_when_it_is_first_needed_and_only_once(tree, tmp_path):
    write(tmp_path, {"test/dist/sibling.py": "def later(): ...\n"})
    assert list(tree.file("test/dist/sibling.py").definitions.functions) == ["later"]
    write(tmp_path, {"test/dist/sibling.py": ""})
    assert list(tree.file("test/dist/sibling.py").definitions.functions) == ["later"]
