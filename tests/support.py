"""What the tests share."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from forked_command import run_forked
from torchgraft.backends.profile import load_profile
from torchgraft.simulator.launch import Simulation, backend_variables
from torchgraft.upstream.confinement import sandbox_problem
from torchgraft.upstream.target import inspect_target

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "torchgraft"]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        content = text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
        (root / name).write_bytes(content)
    return root


def snapshot(root):
    files = (path for path in sorted(root.rglob("*")) if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def _telling(output):
    return "\n".join(line for line in output.splitlines() if '"outcome": "passed"' not in line)


def torchgraft(*arguments, cwd, status=0, env=None, fresh=False):
    """A `fresh` command starts in a new interpreter. Others are forked, which is much quicker."""
    arguments = [*map(str, arguments)]
    variables = os.environ | {"VISUAL": "", "EDITOR": ""} | (env or {})
    # An interpreter reads these as it starts.
    if fresh or any(name.startswith("PYTHON") for name in env or ()):
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=cwd, env=variables, capture_output=True, text=True
        )
    else:
        done = run_forked(arguments, cwd, variables)
    assert done.returncode == status, _telling(done.stdout) + done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_json(*arguments, **options):
    return json.loads(torchgraft(*arguments, "--format", "json", **options).stdout)


def copy_checkout(folder):
    """What a clone would hold if the working tree were committed."""
    listed = git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = (os.fsdecode(name) for name in listed.split(b"\0") if name)
    return write(
        folder, {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    )


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def need(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("TORCHGRAFT_TESTS_NEED_ALL") else pytest.skip)(
            f"needs {what}"
        )


def program(name):
    need(shutil.which(name), name)
    return shutil.which(name)


def sandbox_flags():
    """What `review --run` needs on this machine."""
    return ["--unconfined"] if sandbox_problem() else []


def outcomes(report):
    ids = [test["id"] for test in report["tests"]]
    assert len(ids) == len(set(ids))
    return {test["id"].rpartition("::")[2]: test["outcome"] for test in report["tests"]}


def posing_as_hardware(python, cards, *faults):
    """Variables with which the simulator is loaded as a vendor's package would be."""
    simulation = Simulation(devices=cards, faults=faults)
    variables = backend_variables(inspect_target(python), load_profile("sim"), simulation)
    return variables | {"ASCEND_RT_VISIBLE_DEVICES": ",".join(map(str, range(cards)))}


# Each rank takes the card of its number, and the port is spelt out, as many of upstream's are.
RANKS = """
    import os, pathlib, torch, torch.distributed as dist, torch.multiprocessing as mp

    def rank_of(rank, size):
        torch.npu.set_device(rank)
        dist.init_process_group("hccl", "tcp://127.0.0.1:PORT", rank=rank, world_size=size)
        total = torch.ones(1).npu()
        dist.all_reduce(total)
        assert total.item() == size
        dist.destroy_process_group()

    def test_ranks():
        pathlib.Path(os.environ["MARKS"], "ranks").write_text(os.environ["ASCEND_RT_VISIBLE_DEVICES"])
        mp.spawn(rank_of, (torch.npu.device_count(),), nprocs=torch.npu.device_count())
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def killed_at(step, work):
    """Runs `work` in a child that dies at its nth change to a folder. Returns whether it did."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    counter = itertools.count()

    def dying(real):
        return lambda *args, **options: (
            os._exit(9) if next(counter) == step else real(*args, **options)
        )

    os.replace, os.rename, os.unlink = map(dying, (os.replace, os.rename, os.unlink))
    try:
        work()
    finally:
        os._exit(0)
