"""An upstream that is not PyTorch: its paths, its pytest settings and its own package."""

import shutil

import pytest

from support import as_json, git, outcomes, sandbox_flags, snapshot, torchgraft, write
from torchgraft.upstream.fetch import fetch_tree
from torchgraft.upstream.trees import files_hash

TEST = """
    import pytest
    import torch

    from gauges import mean
    from .helpers import on_gpu


    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    def test_mean_on_gpu(values):
        assert mean(on_gpu(values)).item() == 2


    def test_mean(values):
        assert mean(values).item() == 2
"""
PACKAGE = {
    "pyproject.toml": '[project]\nname = "gauges"\n[tool.pytest.ini_options]\nxfail_strict = true\n',
    "version.txt": "0.3.0\n",
    "gauges/__init__.py": "def mean(values):\n    return values.mean()\n",
    "docs/large.txt": "",
}
TESTS = {
    "__init__.py": "",
    "conftest.py": "import pytest, torch\n@pytest.fixture\ndef values(): return torch.tensor([1., 3.])\n",
    "helpers.py": "import torch\n\n\ndef on_gpu(values):\n    return values.cuda()\n",
    "test_mean.py": TEST,
}


def project(root, folder="tests", **more):
    write(root / folder, TESTS | more)
    return write(root, PACKAGE)


def passes_on_device(report):
    assert set(outcomes(report).values()) == {"passed"}
    return [test["id"] for test in report["tests"] if test["used_device"]]


def test_plain_folders_go_through_every_verb(tmp_path, python):
    project(tmp_path / "old")
    folders = ("--upstream", "old", "--patches", "patches")
    freed = as_json("adapt", *folders, cwd=tmp_path)["freed"]
    assert freed == [{"path": "tests/test_mean.py", "test": "test_mean_on_gpu"}]
    patches = {"tests/helpers.py.patch", "tests/test_mean.py.patch"}
    assert snapshot(tmp_path / "patches").keys() == patches
    assert as_json("review", "patches", "--upstream", "old", cwd=tmp_path)["findings"] == []

    # One patch is run with the helper that its set has patched.
    flags = ("--upstream", "old", "--run", "--python", python, *sandbox_flags())
    alone = torchgraft("review", "patches/tests/test_mean.py.patch", *flags, cwd=tmp_path)
    assert "Touched tests that were run: 1." in alone.stdout and "No findings" in alone.stdout

    new = project(tmp_path / "new")
    (new / "tests/test_mean.py").rename(new / "tests/test_average.py")
    ends = ("--from", "old", "--to", "new")
    torchgraft("upgrade", *ends, "--patches", "patches", "--out", "carried", cwd=tmp_path)
    torchgraft("apply", "--upstream", "new", "--patches", "carried", "--out", "tree", cwd=tmp_path)
    report = as_json("run", "--tree", "tree", "--python", python, "-j", "1", cwd=tmp_path)
    assert passes_on_device(report) == ["tests/test_average.py::test_mean_on_gpu"]


def test_a_workspace_follows_a_repository_whose_tests_lie_in_its_package(tmp_path, python):
    remote = project(tmp_path / "gauges", "gauges/checks")
    git(remote, "init", "-b", "main")
    for tag in ("v0.3.0", "v0.4.0"):
        write(remote, {"version.txt": tag[1:]})
        git(remote, "add", ".")
        git(remote, "commit", "-m", tag)
        git(remote, "tag", tag)
    torchgraft("init", "ws", "--release", "0.3.0", "--source", remote.as_uri(), cwd=tmp_path)
    workspace = tmp_path / "ws"
    assert not (workspace / "adapters/apis").exists()
    assert "set `test_folders`" in torchgraft("fetch", cwd=workspace, status=2).stderr

    with (workspace / "torchgraft.toml").open("a") as config:
        config.write('test_folders = ["gauges/checks"]\nleave_out = ["docs"]\n')
    assert "0.3.0 is not PyTorch" in torchgraft("fetch", cwd=workspace, status=2).stderr
    report = as_json("sync", "--python", python, "-j", "1", cwd=workspace)
    assert passes_on_device(report) == ["gauges/checks/test_mean.py::test_mean_on_gpu"]
    assert report["fetch"]["warnings"] == []
    assert not (workspace / "build/0.3.0/docs").exists()
    assert not as_json("fetch", cwd=workspace)["changed"]

    # A release that the config does not name has the same repository and folders.
    torchgraft("fetch", "0.4.0", "--python", python, cwd=workspace)
    torchgraft("upgrade", "--from", "0.3.0", "--to", "0.4.0", cwd=workspace)
    assert (workspace / "patches/0.4.0/gauges/checks/test_mean.py.patch").is_file()


def test_a_workspace_may_lie_in_the_project_itself(tmp_path, python):
    project(tmp_path)
    torchgraft("init", "--release", "0.3.0", "--source", ".", cwd=tmp_path)
    for verb in (("fetch", "--python", python), ("adapt",), ("apply",)):
        torchgraft(*verb, cwd=tmp_path)
    assert not as_json("fetch", "--update", cwd=tmp_path)["changed"]
    assert "0.4.0 has no source" in torchgraft("fetch", "0.4.0", cwd=tmp_path, status=2).stderr

    with (tmp_path / "build/0.3.0/tests/test_mean.py").open("a") as file:
        file.write("# by hand\n")
    torchgraft("refresh", "tests/test_mean", "-m", "a note", cwd=tmp_path)
    assert "+# by hand" in (tmp_path / "patches/0.3.0/tests/test_mean.py.patch").read_text()


@pytest.mark.parametrize("folder", ["gauges", "src/gauges"])
def test_a_gate_in_the_projects_package_is_read(tmp_path, folder):
    cards = """
        import torch
        def has_card(): return torch.cuda.is_available()
        def _level(): return torch.cuda.get_device_capability() if has_card() else (0, 0)
        def is_new(): return _level() >= (9, 0)
    """
    test = """
        import pytest, torch
        from gauges import has_card, is_new
        @pytest.mark.skipif(not has_card(), reason="")
        def test_any(): assert torch.ones(1).cuda()
        @pytest.mark.skipif(not torch.cuda.is_available(), reason="")
        @pytest.mark.skipif(not is_new(), reason="")
        def test_new(): assert torch.ones(1).cuda()
        @pytest.mark.skipif(not torch.cuda.is_available() or is_new(), reason="")
        def test_old(): assert torch.ones(1).cuda()
    """
    write(
        tmp_path / "up" / folder,
        {"__init__.py": "from .cards import has_card, is_new", "cards.py": cards},
    )
    write(tmp_path / "up", {"tests/test_a.py": test})
    report = as_json("adapt", "--upstream", "up", "--patches", "patches", cwd=tmp_path)
    assert [each["test"] for each in report["freed"]] == ["test_any", "test_old"]
    reasons = {each["reason"] for each in report["left"]}
    assert reasons == {"is_new asks for CUDA, and is defined outside the tests"}
    assert snapshot(tmp_path / "patches").keys() == {"tests/test_a.py.patch"}


def test_a_helper_that_seeds_cuda_holds_no_test_back(tmp_path):
    seeds = "\n\ndef seed_all():\n    torch.cuda.manual_seed_all(1)\n"
    test = TEST.replace("import on_gpu", "import on_gpu, seed_all").replace(
        "(on_gpu(values))", "(on_gpu(seed_all() or values))"
    )
    project(tmp_path / "up", **{"helpers.py": TESTS["helpers.py"] + seeds, "test_mean.py": test})
    assert len(as_json("adapt", "--upstream", "up", "--patches", "p", cwd=tmp_path)["freed"]) == 1


def test_a_file_is_read_as_pytest_reads_it(tmp_path, python):
    test = """
        import colorsys
        def test_no_neighbour_hides_a_module(): colorsys.rgb_to_hsv
        def test_values(values): assert len(values) == 3
        def test_lacks_a_fixture(mocker): pass
    """
    project(tmp_path, **{"colorsys.py": "", "test_mean.py": test})
    write(tmp_path, {"tests/loose/test_loose.py": "def test_finds_its_project(): import gauges"})
    flags = ("--out", "out", "--python", python, "--backend", "cpu", "-j", "1")
    report = as_json("run", "--tree", ".", *flags, cwd=tmp_path, status=1)
    said = {
        t["id"].partition("::")[2]: t.get("message", "").partition("\n")[0] for t in report["tests"]
    }
    assert said == {
        "test_no_neighbour_hides_a_module": "",
        "test_finds_its_project": "",
        "test_values": "AssertionError: assert 2 == 3",
        "test_lacks_a_fixture": "FixtureLookupError: fixture 'mocker' not found",
    }


@pytest.mark.parametrize("folder", ["test", "tests"])
def test_a_fetch_takes_the_project_but_no_environment(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("TORCHGRAFT_CACHE", str(tmp_path / "cache"))
    wanted = snapshot(source := project(tmp_path / "gauges", folder))
    write(source, {"env/pyvenv.cfg": "", "build/lib/gauges.py": "", ".env": "secret"})
    assert snapshot(fetch_tree("0.3.0", str(source))) == wanted


def test_a_lock_that_was_made_of_fewer_files_still_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHGRAFT_CACHE", str(tmp_path / "cache"))
    source = write(project(tmp_path / "gauges", "test"), {"tools/sizes.py": ""})
    upstream = fetch_tree("0.3.0", str(source))
    lock = upstream.with_name("0.3.0.lock")
    others = lock.read_text().partition("extras =")[0]
    lock.write_text(stored := f'{others}extras = "{files_hash(source, ["tools/sizes.py"])}"\n')
    for folder in (upstream, tmp_path / "cache/trees"):
        shutil.rmtree(folder)
    assert "tools/sizes.py" in snapshot(fetch_tree("0.3.0", str(source)))
    assert lock.read_text() == stored
