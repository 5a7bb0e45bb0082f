"""Stored results name their backend by a hash of its profile."""

from support import write
from torchgraft.backends.profile import load_profile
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
