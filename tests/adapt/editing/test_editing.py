import sys

import pytest

from support import as_json, snapshot, torchgraft, write

FILE = "test/test_scaling.py"
GAIN = "test/nn/test_gain.py"


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def rebuilt(sample, path=FILE, release="sample-1"):
    torchgraft("apply", "--release", release, "--out", "fresh", cwd=sample)
    return (sample / "fresh" / path).read_text()


@pytest.fixture
def tree(sample):
    torchgraft("adapt", cwd=sample)
    torchgraft("apply", cwd=sample)
    return sample / "build/sample-1"


def test_an_edit_is_kept_until_it_is_refreshed_and_then_survives(sample, tree):
    change(tree / FILE, "ramp(3) * 2", "2 * ramp(3)")
    assert as_json("apply", cwd=sample)["kept_edits"] == [FILE]
    assert [file["status"] for file in as_json("status", cwd=sample)["files"]] == ["modified"]
    torchgraft("refresh", "-m", "the chip wants the scalar first", cwd=sample)
    (sample / f"patches/sample-1/{FILE}.patch").unlink()
    torchgraft("adapt", cwd=sample)
    torchgraft("upgrade", "--to", "sample-2", cwd=sample)
    assert "2 * ramp(3)" in rebuilt(sample)
    carried = rebuilt(sample, release="sample-2")
    assert "2 * ramp(3)" in carried
    assert '"cuda"' not in carried
    assert (
        "wants the scalar first" in torchgraft("status", "--release", "sample-2", cwd=sample).stdout
    )
    torchgraft("adapt", "--check", "--release", "sample-2", cwd=sample)


def test_an_edit_survives_new_rules_even_before_it_is_refreshed(sample, tree):
    change(tree / GAIN, "[3.0, 3.0]", "[3.0] * 2")
    torchgraft("refresh", "-m", "shorter", cwd=sample)
    change(tree / GAIN, "def test_forward", "def test_values")
    change(sample / "adapters/sample.toml", "move = true", "move = false")
    for verb in ("adapt", "apply", "refresh"):
        torchgraft(verb, cwd=sample)
    text = rebuilt(sample, GAIN)
    assert "x.grad.numpy().tolist(), [3.0] * 2" in text
    assert "def test_values" in text
    assert "device_type" not in text


def test_a_conflict_with_new_rules_leaves_the_patch_and_is_resolved_in_the_tree(sample, tree):
    change(
        tree / GAIN,
        "torch.ones(2, device=device_type)",
        "torch.ones(2, device=torch.device(device_type))",
    )
    torchgraft("refresh", "-m", "a device object", cwd=sample)
    before = snapshot(sample / "patches")
    change(sample / "adapters/sample.toml", "move = true", "move = false")
    assert "a device object" in torchgraft("adapt", cwd=sample, status=1).stdout
    assert snapshot(sample / "patches") == before
    torchgraft("edit", GAIN, cwd=sample)
    assert "<<<<<<<" in (tree / GAIN).read_text()
    torchgraft("refresh", cwd=sample, status=1)
    resolved = (sample / "upstream_tests/sample-1" / GAIN).read_text() + "# resolved\n"
    (tree / GAIN).write_text(resolved)
    torchgraft("refresh", cwd=sample)
    torchgraft("adapt", "--check", cwd=sample)
    assert rebuilt(sample, GAIN) == resolved


def test_edit_runs_the_editor_and_refreshes(sample, tree):
    write(sample, {"editor.py": "import sys\nopen(sys.argv[1], 'a').write('# by hand\\n')"})
    torchgraft(
        "edit", FILE, "-m", "a note", cwd=sample, env={"EDITOR": f"{sys.executable} editor.py"}
    )
    assert rebuilt(sample).endswith("# by hand\n")


def test_a_patch_that_was_changed_directly_is_not_overwritten(sample, tree):
    change(sample / f"patches/sample-1/{FILE}.patch", '"accelerator not available"', '"no chip"')
    assert "edited directly" in torchgraft("adapt", cwd=sample).stdout
    torchgraft("refresh", "-m", "wording", cwd=sample)
    torchgraft("adapt", "--check", cwd=sample)
    assert '"no chip"' in rebuilt(sample)


def test_undoing_an_edit_withdraws_it(sample, tree):
    before = snapshot(sample / "patches")
    for old, new in (("* 2", "* 3"), ("* 3", "* 2")):
        change(tree / FILE, old, new)
        torchgraft("refresh", tree / FILE, cwd=sample)
    assert snapshot(sample / "patches") == before
    assert snapshot(sample / "adapters/edits") == {}


def test_an_edit_of_a_tree_from_other_patches_needs_them_named(sample, tree):
    (sample / "patches/sample-1").rename(sample / "ours")
    torchgraft("apply", "--patches", "ours", cwd=sample)
    change(tree / FILE, "* 2", "* 3")
    for verb in (["refresh"], ["edit", GAIN]):
        assert "Pass that as --patches" in torchgraft(*verb, cwd=sample, status=2).stderr
    torchgraft("refresh", "--patches", "ours", cwd=sample)
    assert "* 3" in (sample / f"ours/{FILE}.patch").read_text()
