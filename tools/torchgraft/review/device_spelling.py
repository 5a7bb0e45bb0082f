"""Recognises how code spells a device. Where a value lives is a question for `Side.flow`."""

import ast
import re
from collections import Counter

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.backends.vocabulary import CUDA, Vocabulary
from torchgraft.source.syntax import argument, argument_values, dotted, last_name, string

_DEVICE_VARIABLE = re.compile(r"(self\.)?(device|\w+_type)")
_ANY_ACCELERATOR = re.compile(r"(?i)accelerator|except_for")
_ALLOWING = re.compile(r"allow_[a-z]{3}=True")
_DTYPE_VARIABLE = re.compile(r"dtype|data_")


def device_argument(call: ast.Call, *positional_in: str) -> ast.expr | None:
    """Returns the value of `device=`, or else the first argument if the call has one of the given names."""
    return argument(call, "device", 0 if last_name(call) in positional_in else None)


def puts_on_cuda(node: ast.AST) -> bool:
    """Whether the node is `x.cuda()`, `x.to("cuda")` or `f(device="cuda")`."""
    if not isinstance(node, ast.Call):
        return False
    return last_name(node) == CUDA or (string(device_argument(node, "to")) or "").startswith(CUDA)


def named_target(node: ast.AST, vocabulary: Vocabulary) -> Accelerator | None:
    """Returns the accelerator other than CUDA that a string, a method or a module is named after."""
    text = string(node) or last_name(node)
    return vocabulary.target_named(text) if text else None


def is_plain_move(node: ast.AST | None, vocabulary: Vocabulary) -> bool:
    """Whether the node moves its receiver to an accelerator, and changes nothing else."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    arguments = argument_values(node)
    if node.func.attr in vocabulary.move_methods:
        return not arguments
    if node.func.attr != "to" or len(arguments) != 1:
        return False
    if string(arguments[0]) in vocabulary.accelerators:
        return True
    name = dotted(arguments[0])
    return bool(_DEVICE_VARIABLE.fullmatch(name)) and not _DTYPE_VARIABLE.search(name)


def _mentions(text: str, target: Accelerator) -> Counter[str]:
    """Counts the mentions of a target.

    Each has the character before it, so that removing `skipIfXpu` does not cancel a new `.xpu()`.
    """
    matches = target.mention.finditer(text)
    return Counter(text[max(0, match.start() - 1) : match.end()] for match in matches)


def targets_of_change(added: str, removed: str, vocabulary: Vocabulary) -> list[Accelerator]:
    """Returns the accelerators whose names the change adds, the most frequent first.

    If it adds none, it is taken to be for the chosen backend.
    """
    if len(set(_ALLOWING.findall(added))) > 1:
        added = _ALLOWING.sub("accelerator", added)
    times_added = {
        each: (_mentions(added, each) - _mentions(removed, each)).total()
        for each in vocabulary.targets
    }
    # A change for any accelerator may mention one of torch's own in passing, as in `allow_xpu`.
    neutral = len(_ANY_ACCELERATOR.findall(added)) - len(_ANY_ACCELERATOR.findall(removed))
    named = [
        e for e, times in times_added.items() if times > (0 if e.package else max(0, neutral - 1))
    ]
    if not named and added.count(GPU_TYPE_VARIABLE) > removed.count(GPU_TYPE_VARIABLE):
        # Inductor's name for the device means only those that are built into torch.
        named = [each for each in vocabulary.targets if each.allow_argument][-1:]
    return sorted(named, key=lambda each: -times_added[each]) or [vocabulary.targets[0]]
