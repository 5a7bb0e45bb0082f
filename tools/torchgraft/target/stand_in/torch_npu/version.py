"""The vendor numbers its releases after torch's."""

import torch

__version__ = torch.__version__.partition("+")[0] + "+simulated"
git_version = "Unknown"
