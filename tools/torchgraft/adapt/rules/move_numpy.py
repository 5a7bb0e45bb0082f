import ast
from collections.abc import Iterator

from torchgraft.rules import (
    Edit,
    Finding,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    replace_attribute,
    rule,
)
from torchgraft.source.tensors import TensorNames


@rule("move-numpy", ast.Call, moves=True)
def move_numpy(call: ast.Call, site: Site) -> Iterator[Finding]:
    """NumPy reads CPU memory only, so a tensor comes back before it is converted.

    The array is then a copy. A test that may rely on the two sharing their memory stays.
    """
    file, function = site.file, call.func
    if isinstance(function, ast.Attribute) and function.attr == "numpy":
        yield Edit(replace_attribute(file, function, "cpu().numpy"), Role.MENTION)
    elif file.qualified(function).startswith(("numpy.", "scipy.")):
        tensors = TensorNames(file, site.unit)
        if any(tensors.may_be_tensor(each) for each in (*call.args, *call.keywords)):
            yield Left("it may hand a tensor to NumPy as it is")


EXAMPLES = [
    Rewrites(
        "x = torch.ones(2)\nexpected = np.sum(x.numpy())",
        "x = torch.ones(2, device=device_type)\nexpected = np.sum(x.cpu().numpy())",
    ),
    Keeps("x = torch.ones(2)\nexpected = np.sum(x)"),
    Keeps("x = torch.ones(2)\na = x.numpy()\na[0] = 5\nself.assertEqual(x[0], 5)"),
    Keeps("a = np.ones(2)\nx = torch.from_numpy(a)\nx.add_(1)\nself.assertEqual(a[0], 2)"),
]
