"""The one judge of numbers: says whether a device's answer to a call is as good as the CPU's.

Generated tests hold a copy of these modules, so they import only torch and each other.
"""

from .inputs import leaves, with_gradients
from .reference import Reference
from .verdict import Answer, Flaw, Verdict

__all__ = ["Answer", "Flaw", "Reference", "Verdict", "leaves", "with_gradients"]
