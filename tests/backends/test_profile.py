"""Reading profiles. Stored results name their backend by a hash of its profile."""

import pytest

from support import write
from torchgraft.backends.profile import load_profile
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.cache import cache_key

ACME = """
device_type = 'acme'
import = 'torch_acme'
missing_dtypes = 'float64'
[categories]
MEMORY = 'out of memory'
"""


def test_a_profile_keeps_the_hash_that_stored_results_hold(tmp_path):
    profile = load_profile("acme", write(tmp_path, {"acme.toml": ACME}))
    assert cache_key(profile) == "07a0120932e596c6"


@pytest.mark.parametrize("start", ['["import a", "a.b()"]', '"""\n  import a\n  a.b()\n"""'])
def test_a_start_is_a_list_or_an_indented_block(tmp_path, start):
    text = f'device_type = "acme"\n[calls]\nstart = {start}\n'.encode()
    assert (
        load_profile("acme", write(tmp_path, {"acme.toml": text})).calls.start == "import a\na.b()"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[calls]\nwait = "a b"', "line 3: wait is no Python expression"),
        ('[calls]\nreduced_precision = "tf32"', "'tf32' is no dotted name"),
        ('test_base = "base.py"', "line 2: test_base: there is no file"),
    ],
)
def test_a_bad_call_is_named_with_its_line(tmp_path, text, cause):
    with pytest.raises(TorchgraftError, match=cause):
        load_profile("acme", write(tmp_path, {"acme.toml": f'device_type = "acme"\n{text}\n'}))
