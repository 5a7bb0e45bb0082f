"""Tells which tests need more than one device: by their source, or by why they skipped."""

import ast
import re

from torchgraft.report.results import Outcome, Result

_RANK_HELPERS = re.compile(
    r"(^|\.)(common_distributed|common_fsdp)$"
    r"|^torch\.testing\._internal\.distributed\.(?!fake_pg)"
    r"|^torch\.distributed\.(run|launch|launcher)$"
)
_LAUNCHERS = ("spawn", "start_processes", "elastic_launch")
_RENDEZVOUS = ("init_process_group", "init_rpc", "TCPStore")
# In a command line, or in the text of a script for a subprocess.
_IN_TEXT = re.compile(
    r"^torchrun\b|\btorch\.distributed\.(run|launch)\b|(?m:^\s*[\w.]*init_process_group\()"
)
_ANY_SIGN = re.compile(
    "|".join(["distributed", "fsdp", "torchrun", *_LAUNCHERS, *_RENDEZVOUS]).encode()
)

_COUNT = re.compile(
    r"multi|at least|(fewer|less|more) than|only (one|1)\b|single|enough|non-zero"
    r"|\b([2-9]|\d\d|two|three|four|eight)\b"
)
_DEVICE_WORDS = ("gpu", "device", "accelerator", "cuda", "card", "rank")


def _is_alone(call: ast.Call) -> bool:
    """Returns whether a call makes a group of one rank, or of ranks that are only pretended."""
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    spelt = {ast.unparse(each) for each in (*values, *call.keywords)}
    return not spelt.isdisjoint({"'fake'", "world_size=1"})


def _starts_ranks(node: ast.AST) -> bool:
    match node:
        case ast.Import(names=names):
            return any(_RANK_HELPERS.search(alias.name) for alias in names)
        case ast.ImportFrom(module=str(module), names=names):
            imported = [module, *(f"{module}.{alias.name}" for alias in names)]
            return any(map(_RANK_HELPERS.search, imported))
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name in _LAUNCHERS or (name in _RENDEZVOUS and not _is_alone(node))
        case ast.Constant(value=str(text)):
            return bool(_IN_TEXT.search(text))
    return False


def starts_ranks(source: bytes, tree: ast.Module) -> bool:
    return bool(_ANY_SIGN.search(source)) and any(map(_starts_ranks, ast.walk(tree)))


def lacked_devices(result: Result, device_type: str) -> bool:
    """Guesses whether a test skipped for want of devices. A wrong guess only costs a second try."""
    reason = result.message.lower()
    names_devices = any(word in reason for word in (device_type, *_DEVICE_WORDS))
    return result.outcome == Outcome.SKIPPED and names_devices and bool(_COUNT.search(reason))
