import ast
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    TORCH,
    Edit,
    Finding,
    Keeps,
    Rewrites,
    Role,
    Site,
    append_argument,
    keyword,
    prepend_argument,
    replace,
    rule,
)

_DEVICE_FIRST = {
    "torch.cuda.amp.autocast": "autocast",
    "torch.cuda.amp.GradScaler": "amp.GradScaler",
    "torch.get_autocast_gpu_dtype": "get_autocast_dtype",
    "torch.set_autocast_gpu_dtype": "set_autocast_dtype",
}
_CUDA_BY_DEFAULT = ("torch.amp.GradScaler", "torch.GradScaler", "torch.is_autocast_enabled")
_DECORATORS = ("torch.cuda.amp.custom_fwd", "torch.cuda.amp.custom_bwd")


@rule("mixed-precision", ast.Call, ast.Attribute, words="autocast|gradscaler|custom_[fb]wd")
def mixed_precision(node: ast.Call | ast.Attribute, site: Site) -> Iterator[Finding]:
    """Autocast and GradScaler take the bare device type. Several calls mean CUDA if given none."""
    file = site.file
    if isinstance(node, ast.Attribute):
        if file.qualified(node) in _DECORATORS:
            splices = [replace(file, node, f"{TORCH}.amp.{node.attr}")]
            if call := file.call_of(node):
                yield Edit([*splices, *append_argument(file, call, f"device_type={DEVICE_TYPE}")])
            else:
                yield Edit(replace(file, node, f"{splices[0].text}(device_type={DEVICE_TYPE})"))
        return
    name = file.qualified(node.func)
    may_name_a_device = node.args or keyword(node, "device") or keyword(node, None)
    if name in _CUDA_BY_DEFAULT and not may_name_a_device:
        yield Edit(prepend_argument(file, node, DEVICE_TYPE), Role.MENTION)
    elif name in _DEVICE_FIRST and not (name.endswith(".autocast") and len(node.args) > 1):
        # The old autocast's first argument is `enabled`.
        shifts = name.endswith(".autocast") and node.args
        first = prepend_argument(file, node, DEVICE_TYPE)
        splices = [replace(file, node.func, f"{TORCH}.{_DEVICE_FIRST[name]}"), first]
        if shifts:
            splices.append(replace(file, node.args[0], f"enabled={file.text(node.args[0])}"))
        yield Edit(splices, Role.MENTION)


EXAMPLES = [
    Rewrites(
        "with torch.cuda.amp.autocast(False):\n    x.cuda()",
        "with torch.autocast(device_type, enabled=False):\n    x.to(device_type)",
    ),
    Rewrites(
        "x.cuda()\nscaler = torch.cuda.amp.GradScaler(init_scale=2.0)",
        "x.to(device_type)\nscaler = torch.amp.GradScaler(device_type, init_scale=2.0)",
    ),
    Rewrites(
        "x.cuda()\nscaler = torch.amp.GradScaler()",
        "x.to(device_type)\nscaler = torch.amp.GradScaler(device_type)",
    ),
    Keeps("self.assertFalse(torch.is_autocast_enabled())"),
]
