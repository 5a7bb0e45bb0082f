import subprocess
import sys

from support import write
from torchgraft.upstream.target import TARGET_CODE

CONFINED = """
import ctypes, os, signal, sys, time
from torchgraft_target.apis.inspection.isolation import Died, isolated

def hang():
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    time.sleep(60)

def in_c():
    libc = ctypes.CDLL(None)
    return libc.syscall(444, None, 0, 1) < 1 or libc.creat(os.fsencode(sys.argv[1] + "/c"), 0o600) < 0

outside = (lambda: open(sys.argv[1] + "/a", "w"), lambda: os.remove(sys.argv[1] + "/kept"))
for work in (lambda: open("own", "w").write("a"), *outside, hang, in_c):
    try:
        print(isolated(work, seconds=2))
    except Died as death:
        print(str(death).split()[-1])
"""


def test_a_call_writes_only_in_its_scratch_folder_and_is_stopped_in_time(tmp_path):
    write(tmp_path, {"kept": "a"})
    command = [sys.executable, "-c", CONFINED, tmp_path]
    said = subprocess.check_output(
        command, env={"PYTHONPATH": TARGET_CODE}, cwd=tmp_path, text=True
    )
    assert said.split() == ["1", "folder", "folder", "long", "True"]
    assert (tmp_path / "kept").exists()
    assert not {"own", "a"} & {path.name for path in tmp_path.iterdir()}
