"""Runs the command in a fork of a process that has imported it.

The tests start it about a thousand times, and most commands take less time than their imports.
"""

import atexit
import functools
import gc
import importlib
import itertools
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_PRELOADED = (
    "torchgraft.cli.main",
    "torchgraft.cli.review",
    "torchgraft.cli.sync",
    "torchgraft.cli.upgrade",
)
# They take turns, so output that depends on the order of a set still differs between commands.
_HASH_SEEDS = itertools.cycle(["1", "2"])


@functools.cache
def _server(hash_seed):
    server = subprocess.Popen(
        [sys.executable, "-P", __file__],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def run_forked(arguments, cwd, env):
    server = _server(next(_HASH_SEEDS))
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        request = json.dumps([arguments, cwd, env, streams], default=os.fspath)
        print(request, file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, streams))


def _become_the_command(arguments, cwd, env, streams):
    for number, path in enumerate([os.devnull, *streams]):
        with Path(path).open("ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    sys.path.insert(0, cwd)  # as `python -m` does
    runpy.run_module("torchgraft", run_name="__main__")


def _serve():
    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    for request in sys.stdin:
        if not (child := os.fork()):
            _become_the_command(*json.loads(request))
            return
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
