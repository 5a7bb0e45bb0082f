"""Undoes what an editor does to a whole file when it saves."""

from codecs import BOM_UTF8


def saved_like(edited: bytes, original: bytes) -> bytes:
    """Removes a byte order mark or CRLF that the original lacks. CRLF would change every line."""
    if not original.startswith(BOM_UTF8):
        edited = edited.removeprefix(BOM_UTF8)
    all_crlf = edited.count(b"\r\n") == edited.count(b"\n")
    if all_crlf and b"\n" in original and b"\r\n" not in original:
        edited = edited.replace(b"\r\n", b"\n")
    return edited
