"""A limits file is added to, and all that a person wrote there stays."""

from support import write
from torchgraft.diagnose.limits.writing import update_limits
from torchgraft.run.limits.model import Limit, LimitKind
from torchgraft.run.limits.reading import read_limits

TYPED = """\
# Each has guess = true until a run confirms it.
[[limit]]
name = "a"
kind = "wrong"
op = "mm"
reason = "It was found with guess = true."
guess = true  # from the vendor's list

[[limit]]
guess=true
name = "b"
kind = "wrong"
op = "add"
reason = "r"
"""


def test_only_the_confirmed_guess_changes(tmp_path):
    file = write(tmp_path, {"sim.toml": TYPED}) / "sim.toml"
    update_limits(file, [], ["a"])
    assert file.read_text() == TYPED.replace("true  # from", "false  # from")


def test_a_new_limit_is_read_as_it_was_written(tmp_path):
    ops = tuple(f"op_{number}" for number in range(30))
    limit = Limit("a", LimitKind.WRONG, '\x1b[31m "中"', ops=ops, dtypes=("int8", "int16"))
    update_limits(file := tmp_path / "sim.toml", [limit], [])
    assert read_limits([file]).limits == [limit]
    assert 'dtype = ["int8", "int16"]\n' in file.read_text()
