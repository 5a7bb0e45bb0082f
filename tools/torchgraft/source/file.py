"""The one model of a Python file, through which every analysis of it is reached."""

from functools import cached_property
from typing import TYPE_CHECKING

from torchgraft.source.parsed_file import ParsedFile

if TYPE_CHECKING:
    from torchgraft.backends.vocabulary import Vocabulary
    from torchgraft.source.cuda_conditions import Conditions
    from torchgraft.source.gate_definitions import ImportedGates
    from torchgraft.source.outline import Outline
    from torchgraft.source.receivers import Receivers
    from torchgraft.source.scopes import Scopes

_ANALYSES = ("scopes", "outline", "conditions", "receivers")


class SourceFile(ParsedFile):
    """A parsed file with its analyses. Each is imported, and worked out, on first use."""

    def __init__(
        self,
        path: str,
        content: bytes,
        vocabulary: "Vocabulary | None" = None,
        imported_gates: "ImportedGates | None" = None,
    ) -> None:
        super().__init__(path, content, vocabulary)
        self.imported_gates = imported_gates

    def discard(self) -> None:
        """Frees the tree now. Nothing of the file may be used afterwards.

        The analyses refer to each other, and the collector takes thrice as long to free them.
        """
        parts = [vars(self)[name] for name in _ANALYSES if name in vars(self)]
        if outline := vars(self).get("outline"):
            parts += [*outline.units, *outline.classes]
        for part in (*parts, self):
            vars(part).clear()

    @cached_property
    def scopes(self) -> "Scopes":
        """The names that each function binds and reads, and its direct callers."""
        from torchgraft.source.scopes import Scopes

        return Scopes(self)

    @cached_property
    def outline(self) -> "Outline":
        """Its tests, and all that each of them reaches. This reads every node of the file."""
        from torchgraft.source.outline import Outline

        return Outline(self, self.scopes)

    @cached_property
    def conditions(self) -> "Conditions":
        """Its gates, and the conditions that guard each node."""
        from torchgraft.source.cuda_conditions import Conditions

        return Conditions(self.outline, imported_gates=self.imported_gates)

    @cached_property
    def receivers(self) -> "Receivers":
        """Which of its objects may have a tensor's attributes without being one."""
        from torchgraft.source.receivers import Receivers

        return Receivers(self.outline)
