"""A move can be written in a vendor's own spelling."""

import pytest

from support import snapshot, torchgraft, write

SOURCE = """
    import torch


    def test_a():
        layer = torch.nn.Linear(2, 2)
        leaf = torch.ones(2, requires_grad=True)
        layer(torch.ones(2) + leaf).sum().backward()
        assert leaf.grad is not None
"""
FOLDERS = ("--upstream", "up", "--patches", "p")


def added(patch):
    lines = patch.read_text().splitlines()
    return [line[1:].strip() for line in lines if line.startswith("+ ")]


@pytest.mark.parametrize(
    ("spelling", "module", "tensor"),
    [("npu", '.to("npu")', 'ones(2, device="npu")'), (".npu()", ".npu()", "ones(2).npu()")],
)
def test_the_flag_spells_each_move_and_lasts(tmp_path, spelling, module, tensor):
    write(tmp_path, {"up/test/test_a.py": SOURCE})
    torchgraft("adapt", "--move", "--spelling", spelling, *FOLDERS, cwd=tmp_path)
    patch = tmp_path / "p/test/test_a.py.patch"
    assert added(patch) == [
        f"layer = torch.nn.Linear(2, 2){module}",
        'leaf = torch.ones(2, requires_grad=True, device="npu")',
        f"layer(torch.{tensor} + leaf).sum().backward()",
    ]
    assert "device_type" not in patch.read_text()
    before = snapshot(tmp_path / "p")
    torchgraft("adapt", *FOLDERS, cwd=tmp_path)
    assert snapshot(tmp_path / "p") == before
    torchgraft("adapt", "--spelling", "neutral", *FOLDERS, cwd=tmp_path)
    assert "npu" not in patch.read_text()


def test_an_adapter_states_the_spelling_of_its_files(tmp_path):
    adapter = '[[adapt]]\ntests = ["test"]\nspelling = "{}"\n'
    files = {"torchgraft.toml": 'release = "r"', "upstream_tests/r/test/test_a.py": SOURCE}
    write(tmp_path, files | {"adapters/a.toml": adapter.format(".musa()")})
    torchgraft("adapt", "test/test_a.py", "--move", cwd=tmp_path)
    assert added(tmp_path / "patches/r/test/test_a.py.patch")[0].endswith(".musa()")
    said = torchgraft("adapt", "--spelling", "npu", cwd=tmp_path, status=2).stderr
    assert "a.toml" in said
    assert "would not last" in said
    write(tmp_path, {"adapters/b.toml": adapter.format("npu")})
    assert "Keep one" in torchgraft("adapt", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("spelling", ["npu()", ".npu", "cpu", ".to()", 'x"); exit("', ".if()", ""])
def test_other_text_is_no_spelling(tmp_path, spelling):
    write(tmp_path, {"up/test/test_a.py": SOURCE})
    done = torchgraft("adapt", "--spelling", spelling, *FOLDERS, cwd=tmp_path, status=2)
    assert "is no spelling of a move" in done.stderr
