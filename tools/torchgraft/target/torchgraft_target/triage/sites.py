"""Finds the line and the layer of a script from which an op was called, also in the backward pass."""

from __future__ import annotations

import array
import functools
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..messages import Site

_NODES_KEPT = 262_139  # the latest of autograd's nodes; a prime, as each thread has its own range
_CALL_OF_A_MODULE = torch.nn.Module._call_impl.__code__
_START_OF_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_GENERATED_CODE = "<"


class _Place(NamedTuple):
    path: str = ""
    line: int = 0
    # Weak, so that a model is freed when the script drops it.
    model: weakref.ref[torch.nn.Module] | None = None
    layer: weakref.ref[torch.nn.Module] | None = None

    @property
    def layer_name(self) -> str:
        if not (self.model and self.layer) or (layer := self.layer()) is None:
            return ""
        model, kind = self.model(), type(layer).__name__
        modules = () if model is None else model.named_modules()
        name = next((name for name, module in modules if module is layer), "")
        return f"{name} ({kind})" if name else kind


_shared_place = functools.lru_cache(1 << 14)(_Place)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _folder_of(module: str) -> list[str]:
    file = getattr(sys.modules.get(module), "__file__", None)
    return [f"{Path(file).parent}/" if file.endswith("__init__.py") else file] if file else []


class Sites:
    """`running_node` returns the number of the node whose backward runs now, or -1."""

    def __init__(self, script: str, libraries: Iterable[str], running_node: Callable[[], int]):
        self._script, self._running_node, self._step = script, running_node, 1
        folders = (folder for name in ("torch", *libraries) for folder in _folder_of(name))
        own = f"{Path(__file__).parents[2]}/"
        self._libraries = (sysconfig.get_path("stdlib"), own, _GENERATED_CODE, *folders)
        self._numbers = array.array("q", [-1]) * _NODES_KEPT
        self._places = [_Place()] * _NODES_KEPT
        register_optimizer_step_post_hook(self._count_step)

    def _count_step(self, *of_optimizer: object) -> None:
        self._step += 1

    def _is_the_users(self, path: str) -> bool:
        return path == self._script or not (
            path.startswith(self._libraries) or "-packages/" in path
        )

    def _place_of(self, frame: FrameType | None, up_to: object = None) -> _Place:
        path, line, modules = "", 0, []
        while frame and (code := frame.f_code) is not up_to:
            if code is _CALL_OF_A_MODULE:
                modules.append(frame)
            elif not path and self._is_the_users(code.co_filename):
                path, line = code.co_filename, frame.f_lineno
            frame = frame.f_back
        ends = (weakref.ref(each.f_locals["self"]) for each in (*modules[-1:], *modules[:1]))
        return _shared_place(path, line, *ends)

    def _place_now(self) -> _Place:
        place = self._place_of(sys._getframe(1), up_to=_START_OF_BACKWARD)
        node = self._running_node()
        if node < 0 or self._numbers[node % _NODES_KEPT] != node:
            return place
        forward = self._places[node % _NODES_KEPT]
        # A hook, a checkpoint or a `Function` runs lines of its own in the backward pass.
        path, line = place[:2] if place.path else forward[:2]
        return _shared_place(path, line, forward.model or place.model, place.layer or forward.layer)

    def note_nodes(self, first: int, end: int) -> None:
        """Notes that the running line has made those nodes of autograd."""
        place = self._place_now()
        for number in range(max(first, end - _NODES_KEPT), end):
            self._numbers[number % _NODES_KEPT], self._places[number % _NODES_KEPT] = number, place

    def now(self) -> Site:
        """Returns where the running op was called. A backward op belongs to its forward op's line."""
        place, backward_at = self._place_now(), ""
        if self._running_node() >= 0:
            frames = sys._current_frames().values()
            starts = (
                each
                for frame in frames
                for each in _outwards(frame)
                if each.f_code is _START_OF_BACKWARD
            )
            caller = self._place_of(next(starts, None))
            backward_at = f"{caller.path}:{caller.line}" if caller.path else "an unknown line"
            place = place if place.path else place._replace(path=caller.path, line=caller.line)
        return Site(place.path, place.line, place.layer_name, self._step, backward_at)
