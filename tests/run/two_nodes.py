"""Starts a Ray cluster of two nodes, runs a command, and kills one node while its tests run.

It runs in a network namespace that has only loopback.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

marks = Path(os.environ["MARKS"])
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
    os.environ["RAY_TMPDIR"] = scratch
    node = {"num_cpus": 0, "resources": {"NPU": 1}, "object_store_memory": 100 << 20}
    cluster = Cluster(
        initialize_head=True,
        head_node_args={**node, "include_dashboard": False},
    )
    doomed = cluster.add_node(**node)
    try:
        command = subprocess.Popen(sys.argv[1:], env=os.environ | {"RAY_ADDRESS": cluster.address})
        while len(list(marks.glob(f"{doomed.node_id}-*"))) < 3 and command.poll() is None:
            time.sleep(0.05)
        cluster.remove_node(doomed, allow_graceful=False)
        (marks / "killed").write_text(doomed.node_id)
        status = command.wait()
    finally:
        ray.shutdown()
        cluster.shutdown()
sys.exit(status)
