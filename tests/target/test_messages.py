import pytest

from torchgraft.target.torchgraft_target.encoding import decode, encode
from torchgraft.target.torchgraft_target.messages import (
    Done,
    Evidence,
    FileReport,
    Finding,
    OpFault,
)


def test_a_message_comes_back_with_its_classes():
    evidence = Evidence("a\nscript \udcff", "1", "2", traits=["self has NaN"])
    fault = OpFault("add", "values", ["float32"], evidence, traits=["self has NaN"])
    line = encode(Finding("test_a", [fault]))
    assert "\n" not in line
    assert decode(line.encode()).blames == [fault]
    assert type(decode(encode(FileReport("error")))) is FileReport
    assert isinstance(decode(encode(Done())), Done)


@pytest.mark.parametrize("line", ["", encode(Done())[:-1], encode(Done()).replace("Done", "Path")])
def test_a_damaged_line_is_no_message(line):
    assert decode(line) is None
