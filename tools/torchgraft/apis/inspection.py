"""Asks the target interpreter about APIs and suites."""

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from torchgraft.backends.profile import Profile, load_profile
from torchgraft.simulator.launch import backend_variables, with_python_path
from torchgraft.target.torchgraft_target.encoding import decode, encode
from torchgraft.target.torchgraft_target.questions import (
    Answer,
    LearnBehaviour,
    LookUp,
    Proof,
    ProveSuite,
    Question,
)
from torchgraft.upstream.builds import build_fingerprint
from torchgraft.upstream.confinement import Confinement
from torchgraft.upstream.target import TARGET_CODE, Target, ask
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.machine import cores

_SCRIPT = "from torchgraft_target.apis.answers import main; main()"
_BATCH = 16
# For one question. The target ends a single trial far sooner.
_SECONDS = 1800


@cache
def _code_key() -> str:
    files = sorted(TARGET_CODE.glob("torchgraft_target/**/*"))
    return cache_key([file.read_bytes() for file in files if file.suffix in (".py", ".toml")])


def _asked(
    target: Target, variables: Mapping[str, str], batch: Sequence[Question[Any]]
) -> list[str]:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(encode(batch))
        file.flush()
        env = with_python_path({"PYTHONHASHSEED": "0", **variables}, [TARGET_CODE])
        roots = [q.upstream for q in batch if isinstance(q, LearnBehaviour) and q.upstream]
        folders = [Path(q.folder) for q in batch if isinstance(q, ProveSuite) and q.folder]
        readable = (Path(file.name), *(Path(root, "test") for root in roots), *folders)
        # Looking a name up tries no call, and a vendor's module may need its driver.
        tries_calls = not all(isinstance(question, LookUp) for question in batch)
        confinement = replace(Confinement.where_possible(), readable=readable)
        answer = ask(
            target.python,
            _SCRIPT,
            file.name,
            env=env,
            seconds=_SECONDS * len(batch),
            confinement=confinement if tries_calls else None,
        )
        return list(answer["answers"])


def answers(
    target: Target, variables: Mapping[str, str], questions: Sequence[Question[Answer]]
) -> list[Answer]:
    """Asks the target. Answers on torch's or a vendor's APIs are cached until the target's code changes."""
    folder, build = cache_folder("apis"), build_fingerprint(target, None)
    files = [folder / cache_key(build, _code_key(), variables, encode(q)) for q in questions]
    found = {n: file.read_text() for n, file in enumerate(files) if file.is_file()}
    due = [number for number in range(len(questions)) if number not in found]
    count = max(-(-len(due) // _BATCH), min(cores(), len(due) // 2))
    batches = [due[start::count] for start in range(count)]

    def ask_batch(numbers: list[int]) -> None:
        batch = [questions[number] for number in numbers]
        for number, answer in zip(numbers, _asked(target, variables, batch), strict=True):
            found[number] = answer
            is_closed = not getattr(questions[number], "folder", "")  # its files may change
            if is_closed and questions[number].api.startswith(("torch.", "torch_")):
                write_file(files[number], answer)

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(ask_batch, batches))
    return [decode(found[number]) for number in range(len(questions))]


def answers_on_cpu(
    target: Target, questions: Mapping[str, Question[Answer] | None], hash_seed: int = 0
) -> dict[str, Answer]:
    """Asks about each API on the CPU. On the device, its faults would decide what is tested."""
    due = {api: each for api, each in questions.items() if each}
    variables = backend_variables(target, load_profile("cpu")) | {"PYTHONHASHSEED": str(hash_seed)}
    return dict(zip(due, answers(target, variables, list(due.values())), strict=True))


def graded(files: Sequence[tuple[str, Path]], target: Target, profile: Profile) -> list[Proof]:
    """Grades each file for its API: on the simulator, or else on the CPU, as a driver may not fork."""
    variables = backend_variables(target, profile if profile.simulated else load_profile("cpu"))
    texts = ((api, file.read_text(errors="replace"), str(file.parent)) for api, file in files)
    return answers(target, variables, [ProveSuite(a, text, folder=f) for a, text, f in texts])
