"""Lists the tests that an input changes, for `review --run`."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.engine import read_input
from torchgraft.review.inputs import Input
from torchgraft.review.simulated_device import device_of
from torchgraft.review.subject import Subject

_MOST_TESTS = 60
# A change to a file's imports touches no test, and can break them all.
_FOR_THE_IMPORT = 3
# A changed test may leave something behind, such as a default device, for those that follow it.
_MOST_BYSTANDERS = 5
_MAKES_MANY_TESTS = re.compile(r"@(\w*ops|modules|optims)\(")
_SKIP = re.compile(r"(?i)skip")
_SKIPS_WITHOUT_IT = re.compile(r"\bnot\b|Unless|IfNo[A-Z]|!=|<")
_TRITON_GATES = re.compile(rb"inductor_utils|triton")


@dataclass(frozen=True)
class TouchedTest:
    name: str  # as `Class.test`
    old_name: str
    line: int
    patch_line: int | None
    is_adapted: bool = False  # its own lines now name the accelerator
    used_cuda: bool = False
    may_need_triton: bool = False  # which its real device has, and the simulator lacks
    is_skipped_on_purpose: bool = False
    is_bystander: bool = False  # it is not touched, and only runs after those that are


@dataclass(frozen=True, eq=False)
class TouchedFile:
    path: str
    before: bytes | None
    after: bytes
    is_neutral: bool  # the change is for any accelerator, and not for one vendor's
    tests: list[TouchedTest]
    left_out: int
    device: Accelerator | str  # only its name, if no profile describes it


def _keys(subject: Subject) -> list[Key]:
    behaviour, machines = subject.behaviour, (subject.behaviour.cuda, subject.behaviour.target)
    now = [key for each in machines for key in behaviour.loaded(subject.new, each).cases]
    was = behaviour.loaded(subject.old, behaviour.cuda).cases if subject.old else {}
    gone = [key for key in was if key not in now and key.dotted not in subject.renamed]
    # A new line above a test can put it into another class.
    moved = [key for key in now if key.dotted in subject.renamed.values()]
    return list(dict.fromkeys([*gone, *moved, *(behaviour.keys or now[:_FOR_THE_IMPORT])]))


def _is_skipped_on_purpose(subject: Subject, name: str) -> bool:
    """Whether the change only adds lines to the test, and they skip it where the device is."""
    old, now = subject.old, subject.new.functions.get(name)
    if not (old and now and (was := old.functions.get(name))) or old.touches(was):
        return False
    added = subject.behaviour.changed_text(now)
    code = re.sub(r"""(["']).*?\1""", "", added)
    is_skip = bool(_SKIP.search(code)) and not _SKIPS_WITHOUT_IT.search(code)
    return is_skip and subject.behaviour.names_the_target(added)


def _bystanders(subject: Subject, touched: Sequence[Key]) -> list[Key]:
    """Returns some untouched tests that run after a touched one."""
    keys = list(subject.behaviour.loaded(subject.new, subject.behaviour.target).cases)
    owners = list(dict.fromkeys(key.owner for key in keys))
    keys.sort(key=lambda key: (owners.index(key.owner), key.owner and key.test))  # as pytest does
    later = dropwhile(lambda key: key not in touched, keys)
    functions = ((key, subject.new.functions.get(key.dotted)) for key in later)
    return [
        key
        for key, node in functions
        if node and key not in touched
        if not any(_MAKES_MANY_TESTS.match(f"@{ast.unparse(d)}") for d in node.decorator_list)
    ][:_MOST_BYSTANDERS]


def _is_adapted(subject: Subject, key: Key) -> bool:
    behaviour, node = subject.behaviour, subject.new.functions.get(key.dotted)
    if now := behaviour.after(behaviour.target, key) or behaviour.after(behaviour.cuda, key):
        return behaviour.is_adapted(now.case)
    return bool(node and behaviour.names_the_target(behaviour.changed_text(node)))


def touched_files(
    given: Input, upstream: Path | None, vocabulary: Vocabulary
) -> Iterator[TouchedFile]:
    """Yields the files of an input whose whole text is known, each with its touched tests."""
    for file in read_input(given, upstream, vocabulary):
        if not (subject := file.subject) or not subject.whole:
            continue
        behaviour, keys, tests = subject.behaviour, _keys(subject), []
        old_names = {new: old for old, new in subject.renamed.items()}
        has_triton = subject.targets[0].device_type == "xpu"
        may_need_triton = has_triton and bool(_TRITON_GATES.search(subject.file.content))
        for key in keys[:_MOST_TESTS]:
            name = key.dotted
            node = subject.new.functions.get(name) or subject.new.classes.get(key.owner)
            line = node.lineno if node else 1
            before = behaviour.before(behaviour.cuda, key)
            tests.append(
                TouchedTest(
                    name,
                    old_names.get(name, name),
                    line,
                    file.patch_line(line, old=False) if given.is_patch else None,
                    _is_adapted(subject, key),
                    bool(before and before.uses_device),
                    may_need_triton,
                    _is_skipped_on_purpose(subject, name),
                )
            )
        was, left_out = subject.old.file.content if subject.old else None, len(keys) - len(tests)
        for key in _bystanders(subject, keys) if was and tests else ():
            line = subject.new.functions[key.dotted].lineno
            at = tests[0].patch_line  # the test itself is not in the patch
            tests.append(TouchedTest(key.dotted, key.dotted, line, at, is_bystander=True))
        yield TouchedFile(
            file.path,
            was or None,
            subject.file.content,
            behaviour.is_neutral,
            tests,
            left_out,
            device_of(subject),
        )
