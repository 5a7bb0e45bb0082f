"""Graph capture, which the simulator does not have."""

from typing import NoReturn

from ..limits import limit

__all__ = ["NPUGraph", "graph", "is_current_stream_capturing", "make_graphed_callables"]


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise limit("graph capture and replay are not simulated")


def is_current_stream_capturing() -> bool:
    return False


class NPUGraph:
    __init__ = _refuse


graph = make_graphed_callables = _refuse
