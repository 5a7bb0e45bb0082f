import ast
import re
from collections.abc import Iterator

from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Function,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    Splice,
    dotted,
    keyword,
    last_name,
    replace,
    rule,
    string,
)
from torchgraft.rules.device_module import neutral_function
from torchgraft.source.name_lists import name_lists
from torchgraft.source.syntax import is_assigned_to

_LITERAL = re.compile(r"""([a-zA-Z]{0,2})(["'])cuda(:[^"'\n]*)?\2""")
_F_STRING = re.compile(r"""[fF](["'])cuda:[^\n]*\1""")
_TEMPLATES = re.compile(r"cuda:(%[ds]|\{\w*\})?")
_NAMES = name_lists(__file__)
_NOT_A_DEVICE: dict[str, str] = {
    name: why for why, names in _NAMES["not_a_device"].items() for name in names
}
_MAKES_CASES = re.compile("parametri|fixture")
_REGISTERS = re.compile("autocast|register|custom_op|impl")
_DEVICE_NAME = re.compile(
    r"(?i).*(dev|device|devices|device_type|map_location|location)\d*|.*device_.*"
)


def _consumer(node: ast.AST, site: Site) -> tuple[ast.AST, ast.AST | None]:
    """Returns the whole expression for the device, and what takes it."""
    for parent in site.file.ancestors(node):
        wraps = isinstance(parent, ast.Call) and site.file.qualified(parent.func) == "torch.device"
        formats = last_name(parent) == "format" or isinstance(parent, ast.BinOp)
        if not (wraps or formats or isinstance(parent, ast.List | ast.Tuple | ast.Set | ast.IfExp)):
            return node, parent
        node = parent
    return node, None


def _is_used_through(names: list[str], site: Site) -> bool:
    """Tells whether the unit puts something on the device that these variables hold."""
    reads = (
        node
        for node in site.unit.nodes
        if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load)
    )
    consumers = (_consumer(node, site)[1] for node in reads)
    return any(_is_use(each, site) for each in consumers if not isinstance(each, ast.Assign))


def _is_use(consumer: ast.AST | None, site: Site) -> bool:
    """Tells whether what takes the device's name puts something on the device."""
    if isinstance(consumer, ast.keyword):
        registers = _REGISTERS.search(last_name(site.file.parents[consumer]))
        return not registers and bool(_DEVICE_NAME.fullmatch(consumer.arg or ""))
    if isinstance(consumer, ast.Assign):
        names = [last_name(target) for target in consumer.targets]
        return any(map(_DEVICE_NAME.fullmatch, names)) or _is_used_through(names, site)
    if isinstance(consumer, ast.For | ast.comprehension | ast.AnnAssign):
        return bool(_DEVICE_NAME.fullmatch(last_name(consumer.target)))
    if isinstance(consumer, ast.Call):
        name = last_name(consumer)
        is_local = name in site.outline.globals or name in site.unit.bound
        is_method = dotted(consumer.func).startswith("self.") and not name.startswith("assert")
        return is_local or is_method or name in (*_NAMES["placing"], "parametrize")
    return isinstance(consumer, ast.withitem | ast.arguments | ast.Return)


def _role(consumer: ast.AST | None, site: Site) -> Role:
    return Role.USE if _is_use(consumer, site) else Role.MENTION


def _spelling(node: ast.AST, site: Site) -> Splice | str | None:
    """Returns the edit, or the reason that there is none."""
    file, text = site.file, site.file.text(node)
    if site.conditions.names_cuda(node) and not isinstance(node, ast.Constant):
        return replace(file, node, DEVICE_TYPE)
    if isinstance(node, ast.JoinedStr):
        if "{GPU_TYPE}" in text and "cuda" not in text.lower():
            return replace(file, node, text.replace("{GPU_TYPE}", f"{{{DEVICE_TYPE}}}"))
        if not _F_STRING.fullmatch(text):
            return None
        for name in re.findall(r"torch\.cuda\.(\w+)", text):
            text = text.replace(f"torch.cuda.{name}", neutral_function(name, node, site) or "cuda")
        if "cuda" in text[6:].lower():
            return "its device's index is CUDA's alone"
        return replace(file, node, f"{text[:2]}{{{DEVICE_TYPE}}}{text[6:]}")
    value, literal = string(node) or "", _LITERAL.fullmatch(text)
    if not literal or not (site.conditions.names_cuda(node) or _TEMPLATES.fullmatch(value)):
        return None
    quote, rest = literal[2], value[4:].replace("{", "{{").replace("}", "}}")
    return replace(file, node, f"f{quote}{{{DEVICE_TYPE}}}{rest}{quote}" if rest else DEVICE_TYPE)


def _parametrization(node: ast.AST, site: Site) -> ast.AST | None:
    function = site.unit.node
    decorators = function.decorator_list if isinstance(function, Function) else [function]
    above = (each for each in site.file.ancestors(node) if each in decorators)
    return next((each for each in above if _MAKES_CASES.search(site.file.text(each)[:40])), None)


def _is_shared_pair(whole: ast.AST, consumer: ast.AST | None, site: Site) -> bool:
    """Tells whether it is a list of the CPU and CUDA that is also used with no accelerator."""
    listed = whole.elts if isinstance(whole, ast.List | ast.Tuple) else []
    names = sorted(string(each) or "" for each in listed)
    if names != ["cpu", "cuda"] or site.on_accelerator(whole):
        return False
    if isinstance(consumer, ast.For | ast.comprehension):
        return consumer.iter is whole and not (site.needs_device or site.unit.runs_on_import)
    if not isinstance(consumer, ast.Assign):
        return False
    is_unpacked = any(isinstance(target, ast.List | ast.Tuple) for target in consumer.targets)
    return site.unit.runs_on_import and not is_unpacked


def _is_read_by_position(node: ast.AST, site: Site) -> bool:
    """Tells whether the name's value is indexed, unpacked or paired with another's."""
    parent = site.file.parents.get(node)
    if isinstance(parent, ast.Assign):
        return any(isinstance(target, ast.List | ast.Tuple) for target in parent.targets)
    return isinstance(parent, ast.Subscript) or last_name(parent) == "zip"


def _shared_pair(pair: ast.AST, role: Role, site: Site) -> Finding:
    """Rewrites a list of the CPU and CUDA, so that it names the CPU once with no accelerator."""
    shared = site.unit.bound if site.unit.runs_on_import else set()
    readers = [u for u in site.outline.units if shared & u.names or shared & u.own_attributes]
    if any(isinstance(unit.node, ast.For) for unit in readers):
        return Left("code that runs on import makes tests for exactly these devices")
    reads = (node for unit in readers for node in unit.nodes if last_name(node) in shared)
    if any(_is_read_by_position(node, site) for node in reads):
        return Left("its list of devices is read by position, and would be shorter on the CPU")
    names = site.cpu_and_device
    if isinstance(pair, ast.Tuple) and shared:
        names = f"tuple({names})"
    return Edit(replace(site.file, pair, names), role)


def _taker_name(consumer: ast.AST | None, site: Site) -> str:
    """Returns the name of the function that gets the device, by position or by keyword."""
    call = site.file.parents.get(consumer) if isinstance(consumer, ast.keyword) else consumer
    return last_name(call) if isinstance(call, ast.Call) else ""


def _not_a_device(node: ast.AST, taker: str, site: Site) -> str | None:
    """Says why the name is something else than a device here."""
    if taker in _NOT_A_DEVICE:
        return _NOT_A_DEVICE[taker]
    parent = site.file.parents.get(node)
    if isinstance(parent, ast.Dict | ast.Subscript) and node not in getattr(parent, "values", ()):
        return "the device's name is the key of a table"
    bases = site.unit.owner.node.bases if site.unit.owner and site.unit.runs_on_import else []
    if any(last_name(base).endswith("Enum") for base in bases):
        return "the device's name is the value of an enum, which the CPU's would repeat"
    return None


def _both_devices(node: ast.AST, whole: ast.AST, decorator: ast.AST, site: Site) -> Finding:
    """Rewrites a parametrization over the CPU and CUDA.

    Without an accelerator both cases would be the CPU's, and two tests of one name are an error.
    """
    file, parent = site.file, site.file.parents[node]
    wrapper = parent if isinstance(parent, ast.Call) and parent.args == [node] else None
    pair = whole.elts if isinstance(whole, ast.List | ast.Tuple) else []
    is_plain = len(pair) == 2 and (wrapper or node) in pair and ":" not in file.text(node)
    given = decorator.args if isinstance(decorator, ast.Call) else []
    is_one_argument = whole in given and "," not in (string(given[0]) or ",")
    is_fixtures = getattr(file.parents[whole], "arg", "") == "params"
    has_names = isinstance(decorator, ast.Call) and keyword(decorator, "ids")
    if has_names or not (is_plain and (is_one_argument or is_fixtures)):
        return Left("its cases for the CPU and for the device would get one name")
    names = site.cpu_and_device
    devices = f"list(map({file.text(wrapper.func)}, {names}))" if wrapper else names
    return Edit(replace(file, whole, devices))


def _takes_indexed_device(node: ast.AST, site: Site) -> bool:
    """Tells whether what takes the device's name would also take a device with an index."""
    parent = site.file.parents.get(node)
    if isinstance(parent, ast.keyword):
        maker = site.file.parents[parent]
        is_torchs = site.file.qualified(getattr(maker, "func", None)).startswith("torch.")
        return (
            parent.arg == "device" and is_torchs and not re.search("amp|Scaler", last_name(maker))
        )
    return last_name(parent) == "to"


@rule("device-string", ast.Constant, ast.JoinedStr, ast.Name, ast.Attribute, words="cuda|gpu_type")
def device_string(node: ast.expr, site: Site) -> Iterator[Finding]:
    """The device's name, with or without an index, becomes `device_type`."""
    is_target = is_assigned_to(node)
    if is_target or dotted(node) in site.outline.globals or not (spelling := _spelling(node, site)):
        return
    whole, consumer = _consumer(node, site)
    taker = _taker_name(consumer, site)
    listed = _parametrization(node, site) if not site.on_accelerator(node) else None
    if taker in _NAMES["upstream_notes"]:
        yield Harmless("it is upstream's note on CUDA's own results")
    elif taker in _NAMES["skips"] and whole is node:
        yield Harmless("it is the reason for a skip")
    elif isinstance(spelling, str):
        yield Left(spelling)
    elif reason := _not_a_device(node, taker, site):
        yield Left(reason)
    elif isinstance(consumer, ast.Compare) and whole is not node and not site.needs_device:
        yield Harmless("it branches on CUDA's own behaviour")
    elif listed and re.search("""["']cpu["']""", site.file.text(listed)):
        yield _both_devices(node, whole, listed, site)
    elif _is_shared_pair(whole, consumer, site):
        yield _shared_pair(whole, _role(consumer, site), site)
    elif spelling.text == DEVICE_TYPE and _takes_indexed_device(node, site):
        yield Edit(replace(site.file, node, site.device(node)), _role(consumer, site))
    else:
        yield Edit(spelling, _role(consumer, site))


EXAMPLES = [
    Rewrites(
        '@unittest.skipIf(IS_WINDOWS, "cuda")\ndef test_a():\n    x.cuda()',
        '@unittest.skipIf(IS_WINDOWS, "cuda")\ndef test_a():\n    x.to(device_type)',
    ),
    Rewrites('x = torch.ones(2, device="cuda")', "x = torch.ones(2, device=device_type)"),
    Rewrites("x = x.to('cuda:1')", "x = x.to(f'{device_type}:1')"),
    Rewrites('device = torch.device("cuda", 0)', "device = torch.device(device_type, 0)"),
    Rewrites('x = x.to(f"cuda:{rank}")', 'x = x.to(f"{device_type}:{rank}")'),
    Rewrites('x = x.to("cuda:{}".format(rank))', 'x = x.to(f"{device_type}:{{}}".format(rank))'),
    Rewrites('torch.load(file, map_location="cuda")', "torch.load(file, map_location=device_type)"),
    Rewrites("x = torch.ones(2, device=GPU_TYPE)", "x = torch.ones(2, device=device_type)"),
    Rewrites(
        '@parametrize("device", ["cpu", "cuda"])\ndef test_a(device): ...',
        '@parametrize("device", sorted({"cpu", device_type}))\ndef test_a(device): ...',
    ),
    Rewrites(
        '@parametrize("device", [torch.device("cpu"), torch.device("cuda")])\ndef test_a(device): ...',
        '@parametrize("device", list(map(torch.device, sorted({"cpu", device_type}))))\n'
        "def test_a(device): ...",
    ),
    Rewrites(
        'class TestA(TestCase):\n    devices = ("cpu", "cuda")\n'
        "    @requires_cuda\n    def test_a(self):\n        run(self.devices)",
        'class TestA(TestCase):\n    devices = tuple(sorted({"cpu", device_type}))\n'
        "    @requires_accelerator\n    def test_a(self):\n        run(self.devices)",
    ),
    Keeps('self.assertEqual(str(torch.device("cuda:0")), "cuda:0")'),
    Keeps('with FakeTensorMode():\n    x = torch.ones(2, device="cuda")'),
]
