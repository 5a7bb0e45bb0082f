import ast
from collections.abc import Iterator

from torchgraft.adapt.rule import Edit, Finding, Keeps, Left, Rewrites, Role, Site, rule
from torchgraft.source.edits import replace_attribute
from torchgraft.source.tensors import TensorNames


@rule("move-numpy", ast.Call, moves=True)
def move_numpy(call: ast.Call, site: Site) -> Iterator[Finding]:
    """NumPy reads CPU memory only, so a tensor comes back before it is converted."""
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
]
