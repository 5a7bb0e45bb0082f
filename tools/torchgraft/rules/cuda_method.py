import ast
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Function,
    Keeps,
    Left,
    Rewrites,
    Site,
    dotted,
    keyword,
    last_name,
    prepend_argument,
    replace,
    replace_attribute,
    rule,
)


def _given_values(variable: ast.Name, site: Site) -> Iterator[ast.AST]:
    """Yields the code from which a variable may get its value."""
    name, file = variable.id, site.file
    # A unit may be a class with a whole suite in it.
    functions = [each for each in file.ancestors(variable) if isinstance(each, Function)]
    for each in file.nodes(functions[-1] if functions else site.unit.node):
        if isinstance(each, ast.arguments):
            pairs = zip(each.args[::-1], each.defaults[::-1], strict=False)
            yield from (default for argument, default in pairs if argument.arg == name)
        elif isinstance(each, ast.Assign) and name in map(dotted, each.targets):
            yield each.value
        elif isinstance(each, ast.For) and dotted(each.target) == name:
            yield each.iter
        elif isinstance(each, ast.Call) and last_name(each) == "parametrize" and each.args:
            yield from each.args[1:2] if name in site.file.text(each.args[0]) else ()


def _may_be_none(node: ast.expr, site: Site) -> bool:
    values = _given_values(node, site) if isinstance(node, ast.Name) else [node]
    parts = (part for value in values for part in ast.walk(value) if part is not node)
    return isinstance(node, ast.Starred) or any(getattr(p, "value", 0) is None for p in parts)


def _is_compared_by_identity(call: ast.Call, site: Site) -> bool:
    parent = site.file.parents[call]
    if isinstance(parent, ast.Compare):
        return any(isinstance(op, ast.Is | ast.IsNot) for op in parent.ops)
    return isinstance(parent, ast.Call) and last_name(parent) in ("assertIs", "assertIsNot")


@rule("cuda-method", ast.Call, words="cuda")
def cuda_method(call: ast.Call, site: Site) -> Iterator[Finding]:
    """`.cuda()` names one vendor; `.to(device_type)` names whichever is present."""
    file, method = site.file, call.func
    if not (isinstance(method, ast.Attribute) and method.attr == "cuda"):
        return
    named = keyword(call, "device")
    index = call.args[0] if call.args else named.value if named else None
    splices = [replace_attribute(file, method, "to")]
    if file.receivers.may_be_no_tensor(method, site.unit):
        yield Left("what it calls `.cuda()` on may be no tensor or module")
    elif "storage" in file.text(method.value).lower() or keyword(call, None) or len(call.args) > 1:
        yield Left("this `.cuda()` takes other arguments than `.to()`")
    elif index is None and _is_compared_by_identity(call, site):
        # A packed sequence stays on its card with `.cuda()`, and goes to the current one with `.to()`.
        yield Left("it tests whether `.cuda()` copies, which `.to()` may decide otherwise")
    elif index is None:
        yield Edit([*splices, prepend_argument(file, call, site.device(call))])
    elif _may_be_none(index, site):
        yield Left("its device may be None, with which `.to()` would move nothing")
    elif isinstance(index, ast.Constant) and not isinstance(index.value, str):
        spelt = f"f{site.quoted(f'{{{DEVICE_TYPE}}}:{index.value!r}')}"
        yield Edit([*splices, replace(file, index, DEVICE_TYPE if index.value is None else spelt)])
    else:
        yield Edit(splices)  # torch takes a bare index to be the accelerator's


EXAMPLES = [
    Rewrites("x.cuda()", "x.to(device_type)"),
    Rewrites("x.cuda(non_blocking=True)", "x.to(device_type, non_blocking=True)"),
    Rewrites("x.cuda(1)", 'x.to(f"{device_type}:1")'),
    Rewrites("x.cuda(self.rank)", "x.to(self.rank)"),
    Rewrites(
        "@onlyCUDA\ndef test_a(self, device):\n    x.cuda()",
        "@onlyAccelerator\ndef test_a(self, device):\n    x.to(device)",
    ),
    Keeps("assert x.cuda() is x"),
    Keeps('"x.cuda()"'),
    Keeps("class Batch:\n    def cuda(self): ...\ndef test_a():\n    Batch().cuda()"),
    Keeps("@torch.jit.script\ndef helper(x):\n    return x.cuda()"),
]
