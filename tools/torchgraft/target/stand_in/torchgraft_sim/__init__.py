"""The simulated NPU, inside the interpreter that runs the tests.

`import torch` calls `autoload` through a `torch.backends` entry point.
"""


def autoload() -> None:
    try:
        # Imported late, so that importing this package first still lets torch load it once.
        from .registration import load_vendor_package, register_device

        register_device()
        load_vendor_package()
    except Exception as error:
        from .import_hooks import fail_imports

        # torch cannot be imported twice: a second try would hide this error behind its own.
        fail_imports("torch", error)
        raise
