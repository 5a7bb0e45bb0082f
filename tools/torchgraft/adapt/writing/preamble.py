"""Adds the statements that adapters give to many files, such as the import of a vendor's package."""

import re

from torchgraft.adapt.settings.file_settings import Preamble
from torchgraft.source.logical_lines import (
    Line,
    first_lead,
    first_statement,
    opening_lines,
    top_statements,
)

# Stands among the rules of a patch that holds such statements.
PREAMBLE = "preamble"
_MODULE = re.compile(r"(?m)^[ \t]*(?:import|from)\s+([\w.]+)")


def imported_modules(code: str) -> list[str]:
    """Returns the module that each import in some code names first."""
    return _MODULE.findall(code)


def _places(opening: list[Line], preamble: Preamble) -> list[tuple[int, str]]:
    """Returns the statements in order, each with the number of the lines that stay above it."""
    first = last = end = first_statement(opening)
    ends: dict[str, int] = {}
    for lines in top_statements(opening[first:]):
        end += len(lines)
        last = end if lines[0].is_import else last
        imports = (line.code.decode(errors="replace") for line in lines if line.is_import)
        ends |= dict.fromkeys(imported_modules("".join(imports)), end)
    places = [
        *((first, text) for text in preamble.top),
        *((ends.get(module, last), text) for module, text in preamble.after_import_of),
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
