"""Adds the statements that adapters give to many files, such as the import of a vendor's package."""

import re

from torchgraft.adapt.settings.file_settings import Preamble
from torchgraft.source.logical_lines import Line, first_lead, first_statement, opening_lines

# Stands among the rules of a patch that holds such statements.
PREAMBLE = "preamble"
_MODULE = re.compile(rb"(?:import|from)\s+([\w.]+)")


def imported_module(code: bytes) -> str:
    """Returns the module that an import names first, or nothing for any other line."""
    return found[1].decode() if (found := _MODULE.match(code)) else ""


def _places(opening: list[Line], preamble: Preamble) -> list[tuple[int, str]]:
    """Returns the statements in order, each with the number of the lines that stay above it."""
    first = first_statement(opening)
    ends = {
        imported_module(x.code): n + 1
        for n, x in enumerate(opening)
        if x.is_import and not x.indent
    }
    last = max((first, *ends.values()))
    places = [
        *((first, text) for text in preamble.top),
        *((max(first, ends.get(module, last)), text) for module, text in preamble.after_import_of),
        *((last, text) for text in preamble.after_imports),
        *((len(opening), text) for text in preamble.before_definitions),
    ]
    return sorted(places, key=lambda place: place[0])


def with_preamble(content: bytes, preamble: Preamble) -> bytes:
    """Returns the file with the statements. Raises UnreadableSource."""
    opening = opening_lines(content)
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    first = first_statement(opening)
    for number, statement in reversed(_places(opening, preamble)):
        offset = sum(len(line.text) for line in opening[:number])
        # The comments that open a file, such as its licence, stay on top.
        offset += len(first_lead(content[offset:])) if number == first else 0
        is_line_start = not offset or content[offset - 1] in b"\n\xbf"  # or after a byte order mark
        text = ("\n" * (not is_line_start) + f"{statement}\n").encode().replace(b"\n", newline)
        content = content[:offset] + text + content[offset:]
    return content
