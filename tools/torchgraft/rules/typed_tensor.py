import ast
import re
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    TORCH,
    Edit,
    Finding,
    Keeps,
    Rewrites,
    Site,
    insert,
    replace,
    replace_attribute,
    rule,
)
from torchgraft.source.tensors import CONSTRUCTOR_DTYPES

_TYPE = re.compile(rf"torch\.cuda\.({'|'.join(CONSTRUCTOR_DTYPES)})Tensor")


@rule("typed-tensor", ast.Call, words="cuda")
def typed_tensor(call: ast.Call, site: Site) -> Iterator[Finding]:
    """Only CUDA has constructors such as `torch.cuda.FloatTensor`."""
    file, function = site.file, call.func
    if (made := _TYPE.fullmatch(file.qualified(function))) and not call.keywords:
        cpu = replace(file, function, f"{TORCH}.{made[1]}Tensor")
        yield Edit([cpu, insert(file.end(call), f".to({DEVICE_TYPE})")])
        return
    cast = _TYPE.fullmatch(file.qualified(call.args[0])) if len(call.args) == 1 else None
    if cast and isinstance(function, ast.Attribute) and function.attr == "type":
        target = replace(
            file, call.args[0], f"{DEVICE_TYPE}, {TORCH}.{CONSTRUCTOR_DTYPES[cast[1]]}"
        )
        yield Edit([replace_attribute(file, function, "to"), target])


EXAMPLES = [
    Rewrites("x = torch.cuda.LongTensor([1])", "x = torch.LongTensor([1]).to(device_type)"),
    Rewrites("x = x.type(torch.cuda.HalfTensor)", "x = x.to(device_type, torch.float16)"),
    Keeps("self.assertIsInstance(x.cuda(), torch.cuda.FloatTensor)"),
]
