"""A full disk, a read-only folder, a kill and a second command lose nothing."""

import errno
import json
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, need, snapshot, torchgraft, write
from torchgraft.adapt.editing import refresh as editing  # noqa: F401 (before the forks)
from torchgraft.cli.main import main
from torchgraft.upgrade import ends, patches  # noqa: F401 (before the forks)

EDITED = "build/sample-1/test/test_scaling.py"
# Each stands for a piece of somebody's work, which must end up in the patches of sample-2.
STEPS = ["refresh -m why", "adapt", "apply", "upgrade --to sample-2"]


def breaking(how, writes):
    """Ends the process, or fails the call, after so many changes to files of the workspace."""
    left, root = [writes], os.getcwd()  # noqa: PTH109

    def hook(event, arguments):
        opens = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        path = arguments[0] if opens or event in ("os.rename", "os.remove") else None
        if isinstance(path, str | Path) and str(Path(path).absolute()).startswith(root):
            left[0] -= 1
            if left[0] < 0 and how == "kill":
                os._exit(137)
            if left[0] < 0 and opens:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    return hook


def forked(root, step, *breakage):
    """The command's status and messages. A fork saves the start of Python, hundreds of times."""
    log = root.with_name("log")

    def command():
        os.chdir(root)
        sys.stdout = sys.stderr = log.open("w", buffering=1)
        sys.argv = ["torchgraft", *step.split()]
        if breakage:
            sys.addaudithook(breaking(*breakage))
        main()

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    process.join()
    return process.exitcode, log.read_text()


def stored(root):
    """What users commit, less the drafts that a kill leaves."""
    files = snapshot(root).items()
    kept = ("patches/", "adapters/", "ours/")
    return {
        n: data
        for n, data in files
        if n.startswith(kept) and not n.endswith(".tmp") and "/.upgrade/" not in n
    }


@pytest.fixture
def edited(sample):
    finished(sample, ("fetch", "fetch sample-2", "adapt", "apply"))
    (sample / EDITED).write_text((sample / EDITED).read_text() + "# my work\n")
    return sample


def finished(root, steps=STEPS):
    for step in steps:
        status, said = forked(root, step)
        assert status == 0, said
    return stored(root)


def broken_at_each_write(start, step, how):
    """Copies of the workspace, each after the step was stopped one write later."""
    for writes in range(200):
        root = shutil.copytree(start, start.with_name(f"{step.split()[0]}-{writes}"))
        status, said = forked(root, step, how, writes)
        if status == 0:
            assert writes > 1
            return
        if how == "full":
            assert status == 2
            assert "No space left" in said
            assert ".tmp" not in said
        yield root


@pytest.mark.parametrize("how", ["kill", "full"])
def test_a_hand_edit_survives_a_stop_at_any_write(edited, how):
    expected = finished(shutil.copytree(edited, edited.with_name("whole")), STEPS[:2])
    assert b"+# my work" in expected["patches/sample-1/test/test_scaling.py.patch"]
    for root in broken_at_each_write(edited, STEPS[0], how):
        assert finished(root, STEPS[:2]) == expected


def test_an_upgrade_in_place_can_be_repeated_after_a_kill_at_any_write(edited):
    torchgraft("refresh", cwd=edited)
    name = "test/test_scaling.py.patch"
    patch = (edited / "patches/sample-1" / name).read_bytes()
    write(edited, {f"ours/{name}": patch[patch.index(b"diff --git") :], "ours/readme.md": "stays"})
    write(edited, {"ours/skips.json": json.dumps(["test/test_rounding.py"])})
    step = "upgrade --to sample-2 --patches ours --in-place --expectations ours/skips.json"
    expected = finished(shutil.copytree(edited, edited.with_name("whole")), [step])
    assert b"test_rounding_modes" in expected["ours/skips.json"]
    assert [n for n in expected if n.startswith("ours")] == [
        "ours/readme.md",
        "ours/skips.json",
        f"ours/{name}",
    ]
    for root in broken_at_each_write(edited, step, "kill"):
        assert finished(root, [step]) == expected


def test_commands_at_once_give_what_they_give_in_turn(edited):
    expected = finished(shutil.copytree(edited, edited.with_name("whole")), STEPS[:3])
    steps = [*STEPS[:3], "fetch", "status"] * 2
    running = [
        subprocess.Popen([*COMMAND, *s.split()], cwd=edited, stdout=subprocess.DEVNULL)
        for s in steps
    ]
    assert [process.wait() for process in running] == [0] * len(steps)
    assert stored(edited) == expected


@pytest.mark.slow
def test_two_syncs_at_once_both_end_well(sample):
    running = [
        subprocess.Popen([*COMMAND, "sync"], cwd=sample, stdout=subprocess.DEVNULL) for _ in "ab"
    ]
    assert [process.wait() for process in running] == [0, 0]
    assert "passed on the device" in torchgraft("report", cwd=sample).stdout


@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("! cat /dev/zero > filler 2> /dev/null", "rm filler", "No space left"),
        ("mount -o remount,ro .", "mount -o remount,rw .", "Read-only file system"),
    ],
)
def test_a_real_disk_that_takes_nothing_leaves_the_workspace_usable(
    edited, tmp_path, spoil, mend, cause
):
    (disk := tmp_path / "disk").mkdir()
    isolated = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    mount = f"mount -t tmpfs -o size=4m none {shlex.quote(str(disk))}"
    need(shutil.which("unshare") and not subprocess.call([*isolated, mount]), "a mount namespace")
    tool = shlex.join(COMMAND)
    script = [mount, f"cp -r . {disk}/w", f"cd {disk}", spoil, "cd w"]
    script += [f"{tool} {step} || test $? = 2" for step in STEPS]
    script += [
        "cd ..",
        mend,
        "cd w",
        *(f"{tool} {step}" for step in STEPS),
        f"cp -r . {tmp_path}/after",
    ]
    done = subprocess.run(
        [*isolated, "\n".join(script)], cwd=edited, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert cause in done.stderr
    assert "unexpected" not in done.stderr
    assert stored(tmp_path / "after") == finished(edited)
