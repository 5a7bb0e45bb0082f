"""Keeps the ports of distributed tests from colliding."""

import os
import re
import socket

from filelock import FileLock, Timeout

from torchgraft.workspace.cache import cache_folder, cache_key

# The last two are torch's helpers that set a port.
_PORT = re.compile(
    rb"(?i)master.port|tcp://|TCPStore|rdzv|torchrun|distributed\.(run|launch)"
    rb"|_dist_per_rank_init|DynamoDistributed"
)


def may_name_a_port(source: bytes) -> bool:
    return bool(_PORT.search(source))


class PortLock:
    """Makes files that may spell out their port take turns, even with those of other runs."""

    def __init__(self) -> None:
        path = cache_folder("locks") / cache_key("ports", socket.gethostname())
        self._lock = FileLock(path, thread_local=False)

    def take(self, seconds: float) -> bool:
        try:
            self._lock.acquire(timeout=seconds)
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release(force=True)


def port_variables() -> dict[str, str]:
    """Names a free port for tests that read the environment. Other programs may hold the usual one."""
    if "MASTER_PORT" in os.environ:
        return {}
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return {"MASTER_PORT": str(listener.getsockname()[1])}
