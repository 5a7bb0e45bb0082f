"""Starts a host, or a fresh worker.

A script and not `python -c`: upstream's tests compare stacks, and drop only frames with source.
"""

import sys
from importlib import import_module

if __name__ == "__main__":
    # Before any other import, which a module of this folder could shadow.
    sys.path[0] = __file__.removesuffix("/torchgraft_target/worker/start.py")
    host = import_module("torchgraft_target.worker.host")
    {"host": host.main, "fresh": host.fresh}[sys.argv[1]]()
