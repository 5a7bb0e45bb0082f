"""A call, with the values of its arguments."""

from dataclasses import dataclass, field
from typing import Any

from torchgraft.review.behaviour.values import UNKNOWN, Tensor, tensors_in
from torchgraft.source.syntax import last_name

ABSENT = object()


@dataclass(slots=True)
class Call:
    node: Any  # an `ast.Call`, or the definition of a function that is called implicitly
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    hides_arguments: bool = False  # behind `*`
    hides_options: bool = False  # behind `**`

    @property
    def name(self) -> str:
        return last_name(self.node)

    @property
    def is_open(self) -> bool:
        return self.hides_arguments or self.hides_options

    def get(self, position: int | None, *names: str, default: Any = ABSENT) -> Any:
        """Returns the argument that has one of these names, or else this position."""
        for name in names:
            if name in self.options:
                return self.options[name]
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return UNKNOWN if self.is_open else default

    @property
    def values(self) -> list[Any]:
        return [*self.arguments, *self.options.values()]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in(self.values)
