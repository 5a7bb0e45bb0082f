"""The simulated NPU, inside the interpreter that runs the tests.

`import torch` calls `autoload` through a `torch.backends` entry point.
"""


def autoload() -> None:
    # Imported late, so that importing this package first still lets torch load it once.
    from .registration import register_device

    register_device()
