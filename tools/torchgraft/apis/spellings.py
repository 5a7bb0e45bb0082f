"""Relates the several names under which torch offers one API."""

import re

_REEXPORTS = [
    (re.compile(pattern), spelling)
    for pattern, spelling in {
        r"torch\.nn\.(?:modules(?:\.[a-z_]+)?|parameter)\.([A-Z].*)": r"torch.nn.\1",
        r"torch\.(optim|distributions)\.(?!lr_|swa_)[a-z_]+\.([A-Z].*)": r"torch.\1.\2",
        r"torch\.autograd\.(?:grad_mode\.)?(\w*_grad|set_grad_enabled|inference_mode)": r"torch.\1",
        r"torch\.(?:functional|random|serialization)\.(\w+)": r"torch.\1",
        r"(?:functorch|torch\._functorch\.(?:apis|eager_transforms|vmap))\.([a-z_]+)": r"torch.func.\1",
        r"torch\.vmap": "torch.func.vmap",
    }.items()
]


def canonical(name: str) -> str:
    """Returns one spelling for all names of an API. It is only a key, and torch need not have it."""
    for pattern, spelling in _REEXPORTS:
        if match := pattern.fullmatch(name):
            return match.expand(spelling)
    return name


def op_name(api: str) -> str:
    """Returns the name by which OpInfo knows an API: `add` for `torch.add` and `torch.Tensor.add`."""
    return re.sub(r"^torch\.(Tensor\.)?", "", api)


def owning_class(api: str) -> str:
    """Returns the name of the class if the API is a method, or else nothing."""
    owner = api.split(".")[-2]
    return owner if owner.lstrip("_")[:1].isupper() and owner != "_C" else ""
