"""Past a limit, the refusal comes under a cap on memory and on processor time."""

import os
import resource
import subprocess

import pytest

from support import COMMAND, write

PATCH = "--- a/test/test_a.py\n+++ b/test/test_a.py\n@@ -1 +1,2 @@\n x = 1\n"
ALIASES = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
HUGE, PIPE = object(), object()
APPLY = "apply --upstream up --patches p --out out"
UPGRADE = "upgrade --from up --to up --patches p --out out --expectations"
CASES = [
    ("torchgraft.toml", HUGE, "status", "limit of 16 MB"),
    ("torchgraft.toml", "a = " + "[" * 200_000, "status", "line 1 is nested over the limit"),
    (
        "torchgraft.toml",
        "\n" + "a." * 200_000 + "a = 1",
        "status",
        "line 2 is nested over the limit",
    ),
    ("torchgraft.toml", "a = " + "9" * 100_000, "status", "not valid TOML"),
    ("torchgraft.toml", "[." * 70 + '"\\' * 400_000, "status", "line 1"),
    ("list.json", HUGE, f"{UPGRADE} list.json", "limit of 64 MB"),
    ("list.json", PIPE, f"{UPGRADE} list.json", "no ordinary file"),
    ("list.json", "[" * 200_000, f"{UPGRADE} list.json", "nested over the limit"),
    ("list.yml", "- " * 200_000, f"{UPGRADE} list.yml", "nest"),
    ("list.yml", ALIASES, f"{UPGRADE} list.yml", "limit of 20 aliases"),
    ("results.json", HUGE, "report results.json", "limit of 1,024 MB"),
    ("results.json", "[" * 200_000, "report results.json", "not a results file"),
    ("p/a.patch", HUGE, APPLY, "limit of 64 MB"),
    ("p/a.patch", PIPE, APPLY, "no ordinary file"),
    ("p/a.patch", PATCH + "+\n" * 5_000_000, APPLY, "limit of 1,000,000 lines"),
    ("up/test/test_b.py", HUGE, "adapt --upstream up --patches p", "limit of 8 MB"),
    ("up/test/test_b.py", HUGE, "review up/test/test_b.py", "limit of"),
    (
        "up/test/test_b.py",
        "x.cuda()" + ".a" * 200_000,
        "adapt --upstream up --patches p",
        "too deeply",
    ),
    ("up/test/test_b.py", "x = " + "(" * 200_000, "review up/test/test_b.py", "nested"),
]


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(("name", "content", "command", "said"), CASES, ids=range(len(CASES)))
def test_an_input_past_its_limit_is_refused_by_name(tmp_path, name, content, command, said):
    write(tmp_path, {"up/test/test_a.py": "x = 1\n", "p/notes.txt": ""})
    if content is PIPE:
        os.mkfifo(tmp_path / name)
    else:
        (tmp_path / name).write_text("" if content is HUGE else content)
        if content is HUGE:
            os.truncate(tmp_path / name, 4 << 30)  # sparse
    done = subprocess.run(
        [*COMMAND, *command.split()],
        cwd=tmp_path,
        preexec_fn=capped,
        capture_output=True,
        text=True,
        check=False,
    )
    output = done.stdout + done.stderr
    assert said in output
    assert name.rpartition("/")[2] in output
    assert "Traceback" not in output
