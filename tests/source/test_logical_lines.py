import pytest

from torchgraft.source.logical_lines import logical_lines, owners
from torchgraft.source.parsing import UnreadableSource

SOURCE = b'''\xef\xbb\xbf# A comment with a " and a (
x = f(1,  # )
      "]")\r
class A:

    @mark(
        1)
    def test_a(self):
        def inner(): ...
        y = """
def no(): (
""" + \\
  '\\''
    z = 1
# the end'''


def test_lines_hold_every_byte_and_know_their_function():
    lines = logical_lines(SOURCE)
    assert b"".join(line.text for line in lines) == SOURCE
    assert [(line.code[:5], owner) for line, owner in zip(lines, owners(lines), strict=True)] == [
        (b"x = f", ""),
        (b"class", "A"),
        (b"@mark", "A.test_a"),
        (b"def t", "A.test_a"),
        (b"def i", "A.test_a"),
        (b'y = "', "A.test_a"),
        (b"z = 1", "A"),
        (b"", ""),
    ]


@pytest.mark.parametrize("source", [b"x = 1\nf(\n", b"x = 1\n'\n", b"x = 1\n)\n"])
def test_what_is_not_closed_is_refused(source):
    with pytest.raises(UnreadableSource) as raised:
        logical_lines(source)
    assert raised.value.line == 2
