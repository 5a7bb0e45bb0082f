"""Times how soon each verb reports a misspelt name or a missing file.

python benchmarks/mistakes.py UPSTREAM PYTHON [--only VERB]

UPSTREAM holds the tests of 2.8.0, and PYTHON has that torch. A mistake must end with status 2 and a
message that names it. That may take one second, or twice `import torch` where only torch can know.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from timing import IDENTITY, TORCHGRAFT, cost
from torchgraft import Project

FILE = "test/nn/test_dropout.py"
GIVE_UP_SECONDS = 40
# A verb may take a misspelt release for a new one, and try to download it.
NO_DOWNLOADS = {"GIT_ALLOW_PROTOCOL": "file", "PIP_NO_INDEX": "1"}

# The wrong word is in <>. The message must repeat it.
PLAIN = f"""
init new --source <conda-forg>
init new --source <./missing>
sync --release <2.8.O>
sync --backend <smi>
sync --python <missing/python>
sync --join <missing>
sync --fault add=<valeus>
fetch <2.8.O>
fetch --source <./missing>
fetch --python <missing/python>
adapt <test/nn/test_dropuot.py>
adapt {FILE}::<TestDropuotNN>
adapt --release <2.8.O>
adapt --upstream <missing> --patches out
adapt {FILE} --verify --backend <smi>
adapt --undo <test/nn/test_dropuot.py>
apply --release <2.8.O>
apply --patches <missing>
apply --upstream <missing> --patches patches/2.8.0 --out out
edit <test/nn/test_dropuot.py> --no-editor
edit {FILE} --no-editor --release <2.8.O>
refresh <test/nn/test_dropuot.py>
refresh --release <2.8.O>
refresh --place <missing.patch>:5=10
status --release <2.8.O>
status --patches <missing>
upgrade --from <2.8.O> --to 2.8.0
upgrade --to <2.8.O>
upgrade --from upstream_tests/2.8.0 --to upstream_tests/2.8.0 --patches <missing> --out out
upgrade --to 2.8.1 --expectations <missing.json>
pick <HAED>
pick HEAD --from <2.8.O>
pick HEAD --to <2.8.O>
pick HEAD --to 2.8.1 --patches <missing>
pick HEAD --from-patches <missing>
migrate <missing> --upstream upstream_tests/2.8.0 --out out
migrate patches/2.8.0 --upstream <missing> --out out
migrate patches/2.8.0 --upstream upstream_tests/2.8.0 --out out --series <missing>
migrate patches/2.8.0 --upstream upstream_tests/2.8.0 --out out --backend <smi>
migrate patches/2.8.0 --upstream upstream_tests/2.8.0 --out out --python <missing/python>
merge-driver <missing> missing missing patches/2.8.0/{FILE}.patch
review <missing.patch>
review --release <2.8.O>
review --backend <nup>
review --upstream <missing>
review --baseline <missing.json>
review --fail-on <hihg>
review --run --python <missing/python>
run <test/nn/test_dropuot.py>
run --release <2.8.O>
run --backend <smi>
run --tree <missing>
run --python <missing/python>
run --expectations <missing.json>
run --limits <missing.toml>
run --durations <missing.json>
run --repeat <missing.json>
run --ops <dropuot>
run --fault add=<valeus>
run --executor <rya>
report <missing.json>
report --release <2.8.O>
report --compare 2.8.0 <2.8.O>
report --format <hmtl>
history <missing>
history --add <missing.json>
history --release <2.8.O>
triage <missing.json>
triage --release <2.8.O>
triage --python <missing/python>
triage --tree <missing>
matrix floor --dtype <flaot32>
matrix floor --backend <smi>
matrix floor --release <2.8.O>
matrix --join <missing>
matrix --compare 2.8.0 <missing>
limits infer <missing.json>
limits infer build/2.8.0/matrix --backend <smi>
limits export <missing.toml> --out out.py
limits export --out out.py --backend <smi>
limits export --out out.json --using <missing>
doctor --backend <smi>
doctor --release <2.8.O>
doctor --python <missing/python>
exec --backend <smi> -- -c pass
exec --release <2.8.O> -- -c pass
exec --python <missing/python> -- -c pass
exec -- <missing.py>
api find torch.kthvalue --release <2.8.O>
api find torch.kthvalue --upstream <missing>
api find torch.kthvalue --confirm --backend <smi>
api generate torch.sin --backend <smi>
api generate torch.sin --header <missing.txt>
api generate torch.sin --specs <missing>
api replay <missing.pkl> --api torch.eye
api replay call.pkl --api torch.eye --backend <smi>
api validate --names <missing.txt>
api validate torch.sin --release <2.8.O>
api validate torch.sin --backend <smi>
"""
# Only torch knows its ops and APIs, and the tests that a file generates.
FOR_TORCH = f"""
sync --fault <flor>=values
run {FILE}::<TestDropuotNN>
run --fault <flor>=values
run --limits <flor>.toml
matrix <flor>
matrix floor --fault <flor>=values
exec --fault <flor>=values -- -c pass
api find <torch.kthvaleu>
api generate <torch.kthvaleu>
api generate torch.sin --compile <inductro>
api replay call.pkl --api <torch.eey>
api validate <torch.kthvaleu>
"""
# A file with a mistake in it, which is there only while its command runs.
IN_FILES = (
    (
        "adapt",
        "adapters/ours.toml",
        f'[[adapt]]\ntests = ["{FILE}"]\nwithout_rules = ["<cuda-metod>"]',
    ),
    ("run", "expectations/2.8.0.toml", f'[[expect]]\ntests = ["{FILE}"]\n<raeson> = "slow"'),
    ("run", "limits/sim.toml", '[[limit]]\nname = "a"\nkind = "<wrnog>"\nop = "add"\nreason = "a"'),
)


def make_workspace(folder: Path, upstream: Path, python: Path) -> None:
    """Makes a workspace with patches, a run, a matrix and limits. Its source is a local git repository."""
    source = folder / "pytorch.git"
    git = ["git", f"--git-dir={source}", f"--work-tree={upstream}", *IDENTITY]
    subprocess.run(["git", "init", "--quiet", "--bare", source], check=True)
    for step in ("add --force test", "commit --quiet -m tests", "tag v2.8.0", "tag v2.8.1"):
        subprocess.run([*git, *step.split()], cwd=upstream, check=True)
    settings = f'source = "{source.as_uri()}"\npython = "{python}"\n'
    (folder / "torchgraft.toml").write_text(
        f'release = "2.8.0"\n[run]\ntests = ["{FILE}"]\n'
        f'[releases."2.8.0"]\n{settings}[releases."2.8.1"]\n{settings}'
    )
    (folder / "adapters").mkdir()
    (folder / "adapters/tests.toml").write_text(f'[[adapt]]\ntests = ["{FILE}"]\n')
    (folder / "call.pkl").write_bytes(pickle.dumps({"call_param_args": [2]}))
    project = Project(folder)
    project.fetch("2.8.1")
    project.sync(triage_seconds=0)
    for step in ("init --quiet", "add patches", "commit --quiet -m patches"):
        subprocess.run(["git", *IDENTITY, *step.split()], cwd=folder, check=True)
    project.matrix("neg", dtypes="float32", samples=1, faults="neg=values")
    project.limits_infer(folder / "build/2.8.0/matrix")
    limits = (folder / "limits/sim.toml").read_text()
    (folder / "flor.toml").write_text(limits.replace('op = "neg"', 'op = "flor"'))


def unmarked(text: str) -> str:
    return text.replace("<", "").replace(">", "")


def judge(command: str, marked: str, folder: Path, limit: float) -> bool:
    """Runs the command, and prints its row. Returns whether the mistake was reported in time."""
    wrong = marked.partition("<")[2].partition(">")[0].removeprefix("./")
    start = time.perf_counter()
    # `timeout` stops the command's whole group of processes.
    words = ["timeout", str(GIVE_UP_SECONDS), *TORCHGRAFT, *unmarked(command).split()]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    seconds, output = time.perf_counter() - start, done.stdout + done.stderr
    if done.returncode != 2:
        miss = f"NOT REPORTED: status {done.returncode}"
    elif wrong not in output or "Traceback" in output:
        miss = f"NOT NAMED: {output.strip().splitlines()[-1][:100]}"
    else:
        miss = "SLOW" if seconds > limit else ""
    shown = unmarked(command) if marked == command else f"{command}, with {wrong} in a file"
    print(f"{seconds:5.2f} s of {limit:4.2f}  {shown}  {miss}".rstrip(), flush=True)
    return not miss


def judge_file(command: str, path: Path, text: str, folder: Path) -> bool:
    before = path.read_bytes() if path.exists() else None
    path.parent.mkdir(exist_ok=True)
    path.write_text(unmarked(text))
    is_met = judge(command, text, folder, limit=1)
    if before is None:
        path.unlink()
    else:
        path.write_bytes(before)
    return is_met


def main(upstream: Path, python: Path, only: str) -> int:
    os.environ.update(NO_DOWNLOADS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_workspace(folder, upstream.absolute(), python.absolute())
        importing = median(cost([python, "-c", "import torch"]).seconds for _ in range(3))
        print(f"import torch: {importing:.2f} s")
        met = [
            judge(command, command, folder, limit)
            for commands, limit in ((PLAIN, 1.0), (FOR_TORCH, 2 * importing))
            for command in commands.strip().splitlines()
            if command.startswith(only)
        ]
        met += [
            judge_file(command, folder / path, text, folder)
            for command, path, text in IN_FILES
            if command.startswith(only)
        ]
    print(f"{sum(met)} of {len(met)} mistakes are reported in time.")
    return not all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("--only", default="", metavar="VERB")
    sys.exit(main(**vars(parser.parse_args())))
