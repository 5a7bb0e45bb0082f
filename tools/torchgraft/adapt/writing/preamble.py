"""Adds the statements that adapters give to many files, such as the import of a vendor's package."""

from collections.abc import Sequence

from torchgraft.adapt.settings.file_settings import Preamble
from torchgraft.source.logical_lines import Line, first_lead, first_statement, opening_lines
from torchgraft.upstream.added_modules import USUAL_MODULES

# Stands among the rules of a patch that holds such statements.
PREAMBLE = "preamble"


def end_of_imports(opening: list[Line]) -> int:
    """Returns the number of the lines up to the last import at the margin.

    That of the added module does not count: it asks for the device, which a preamble may bring.
    """
    imports = ((n, line) for n, line in enumerate(opening) if line.is_import and not line.indent)
    ends = (n + 1 for n, line in imports if not USUAL_MODULES[0].is_imported_in(line.text))
    return max((first_statement(opening), *ends))


def _end(lines: Sequence[Line]) -> int:
    return sum(len(line.text) for line in lines)


def with_preamble(content: bytes, preamble: Preamble) -> bytes:
    """Returns the file with the statements. Raises UnreadableSource."""
    opening = opening_lines(content)
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    first, last = first_statement(opening), end_of_imports(opening)
    # The comments that open a file, such as its licence, stay on top.
    top = _end(opening[:first])
    top += len(first_lead(content[top:]))
    places = ((max(top, _end(opening[:last])), preamble.after_imports), (top, preamble.top))
    for offset, statements in places:
        text = "".join(f"{each}\n" for each in statements).encode().replace(b"\n", newline)
        if text and offset and content[offset - 1 : offset] not in b"\n\xbf":
            text = newline + text
        content = content[:offset] + text + content[offset:]
    return content
