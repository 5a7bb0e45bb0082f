import ast
import builtins
import re
from collections.abc import Iterator
from functools import cache

from torchgraft.adapt.judging.cpu_signs import (
    ABOUT_THE_CPU,
    CPU_PACKAGES,
    KNOWN_HELPERS,
    KNOWN_PACKAGES,
)
from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.backends.torch_names import HOST_DEVICE_TYPES, LAZY_DEVICE_TYPES
from torchgraft.backends.vocabulary import any_of
from torchgraft.rules import (
    Finding,
    Keeps,
    Left,
    Site,
    dotted,
    keyword,
    last_name,
    negated,
    rule,
    string,
)
from torchgraft.source.name_lists import name_lists, one_of
from torchgraft.source.outline import defines_ops
from torchgraft.source.tensors import (
    class_of,
    follows_a_tensor,
    is_cpu_constructor,
    is_factory,
    is_module_class,
    is_required_device,
    is_stateless,
    names_factory,
)

_NAMES = name_lists(__file__)
_is_fake_quantization = cache(one_of(*_NAMES["fake_quantization"]).fullmatch)
_is_made_from_numbers = cache(one_of(*_NAMES["from_numbers"]).fullmatch)
_cpu_package = cache(CPU_PACKAGES.match)
_compares_text = cache(one_of(*_NAMES["compares_text"]).fullmatch)
_OWN_METHODS = one_of(*_NAMES["test_case_methods"])
_TENSOR_MAKERS = tuple(_NAMES["tensor_makers"])
_TENSOR_IN_TEXT = r"\btensor\(|(Float|Long|Double|Int)Tensor"
_TYPE_CHECKS = re.compile(r"(?i)instance|subclass|super|assert")
_TAKES_A_TYPE = re.compile(r"is(instance|subclass)|assert(Not)?IsInstance|assertRaises\w*|raises")
_NAME_TYPES = ast.Name | ast.Attribute
_ONLY_NAMES_IT = ast.Attribute | ast.ClassDef | ast.Compare | ast.arg


@cache
def _is_foreign(full: str) -> bool:
    """Tells whether a name comes from upstream's helpers, or from a file beside this one."""
    root = full.partition(".")[0]
    return full.startswith(_TENSOR_MAKERS) or root not in KNOWN_PACKAGES


@cache
def _device_in_text(accelerators: tuple[str, ...]) -> re.Pattern[str]:
    # "lazy" is also a common word, so these count only where a string ends in them.
    anywhere, at_the_end = any_of([*HOST_DEVICE_TYPES, *accelerators]), any_of(LAZY_DEVICE_TYPES)
    return re.compile(rf"(?i)\b({anywhere}|{at_the_end}$|device)\b|cpu|{_TENSOR_IN_TEXT}")


@cache
def _is_about_the_cpu(name: str) -> bool:
    return bool(ABOUT_THE_CPU.fullmatch(name))


def _passed_around(node: ast.AST, site: Site) -> bool:
    """Tells whether a factory or a module's class is passed on, to be called where no rule sees it."""
    file, outline, unit = site.file, site.outline, site.unit
    if file.call_of(node) or isinstance(file.parents.get(node), _ONLY_NAMES_IT):
        return False
    if is_factory(file, node):
        return True
    if last_name(node) in ("Tensor", "Module"):
        return False
    if not is_module_class(node, outline, unit) or is_stateless(node, outline, unit):
        return is_cpu_constructor(file, node)
    taker = next((each for each in file.ancestors(node) if not isinstance(each, ast.Tuple)), None)
    return not (isinstance(taker, ast.Call) and _TYPE_CHECKS.search(last_name(taker)))


def _gives_no_tensor(node: ast.AST, site: Site) -> bool:
    """Tells from how an unknown name is used that the test gets no tensor from it.

    It is an enum's member, decides a branch, is a type to check for, or is a context manager that
    is given nothing. Or it is called with nothing, and its result is dropped.
    """
    file = site.file
    if isinstance(node, ast.Attribute) and node.attr.isupper() and not file.call_of(node):
        return last_name(node.value).strip("_")[:1].isupper()
    call = file.call_of(node)
    if call and (call.args or call.keywords):
        return False
    value = call or node
    while (parent := file.parents.get(value)) and (type(parent) is ast.Tuple or negated(parent)):
        value = parent
    if isinstance(parent, ast.Call) and not call:
        return bool(_TAKES_A_TYPE.fullmatch(last_name(parent)))
    is_condition = getattr(parent, "test", None) is value
    return is_condition or isinstance(parent, ast.withitem | ast.ExceptHandler | ast.Expr)


def _whole_name(node: ast.AST, site: Site) -> ast.AST:
    """Returns `a.b.c` for its part `a.b`."""
    while isinstance(parent := site.file.parents.get(node), ast.Attribute):
        node = parent
    return node


def _choice_of_device(call: ast.Call, site: Site) -> str | None:
    name = last_name(call)
    if name == "device" and site.file.qualified(call.func) == "torch.device":
        return "it chooses a device itself"
    if name == "_make_wrapper_subclass" and not (keyword(call, "device") or keyword(call, None)):
        return "it makes a wrapper that claims to be on the CPU"
    return None


def _is_own_op(full: str, site: Site) -> bool:
    """Tells whether the file itself defines the namespace of an op, so that its kernels are read."""
    if not full.startswith("torch.ops."):
        return False
    namespace = full.split(".")[2]
    is_local = defines_ops(site.unit) and re.search(rf"[\"']{namespace}\b", site.unit_text)
    return bool(is_local) or site.outline.registers_ops(namespace)


def _unfollowed_package(full: str, site: Site) -> str:
    if (package := _cpu_package(full)) and not _is_own_op(full, site):
        return package[0].rstrip(".")
    modules = (target.module for target in site.vocabulary.targets)
    return next((module for module in modules if full.startswith(module)), "")


def _is_variable(name: str, site: Site) -> bool:
    return name in site.unit.bound and not (name in site.unit.classes or name in site.file.imports)


def _named(node: ast.Name | ast.Attribute, site: Site) -> str | None:
    file, name, unit = site.file, last_name(node), site.unit
    is_start = type(node) is ast.Name and type(file.parents.get(node)) is ast.Attribute
    if is_start and file.imports.get(name) == "torch":
        return None  # the whole name was seen first
    is_imported = file.is_imported(node)
    full, whole = file.qualified(node) if is_imported else "", _whole_name(node, site)
    if is_imported:
        longest = full if whole is node else file.qualified(whole)
        if _is_fake_quantization(longest):
            return None
        if package := _unfollowed_package(longest, site):
            return f"it uses {package}, which the move does not follow"
    may_be_torchs = is_imported or isinstance(node, ast.Attribute)
    if may_be_torchs and _is_about_the_cpu(name):
        return f"it uses {name}, so the CPU may be its point"
    if _compares_text(name):
        return "it compares a text that may name the device"
    is_unknown = whole is node and full and _is_foreign(full) and not KNOWN_HELPERS.fullmatch(name)
    is_model = is_unknown and file.call_of(node) and is_module_class(node, site.outline, unit)
    if is_unknown and not (is_model or _gives_no_tensor(node, site)):
        return Reason(ReasonKind.DEFINED_ELSEWHERE, name)
    if _passed_around(node, site):
        return f"it passes {name} around, so it is not known where that is called"
    return None


def _is_defined(name: str, site: Site) -> bool:
    outline = site.outline
    if name in site.unit.bound or name in site.file.imports or hasattr(builtins, name):
        return True
    return name in outline.globals or name in outline.class_named


def _is_of_test_class(node: ast.AST, site: Site) -> bool:
    """Tells whether `self` is the test case here, and not a module that the test defines."""
    owner, around = site.unit.owner, site.file.ancestors(node)
    return bool(owner and owner.tests) and not any(isinstance(n, ast.ClassDef) for n in around)


def _is_plain_subclass(name: ast.AST, site: Site) -> bool:
    """Tells whether the name is a subclass of Tensor that is made as `torch.Tensor` is."""
    own = class_of(name, site.outline, site.unit) if type(name) is ast.Name else None
    if not own or "torch.Tensor" not in map(site.file.qualified, own.bases):
        return False
    return all(getattr(member, "name", "") != "__new__" for member in own.body)


def _makes_cpu_tensors(call: ast.Call, site: Site) -> bool:
    """Tells whether the call makes a tensor from plain numbers, and no rule gives it a device."""
    full = site.file.qualified(call.func)
    if full.startswith("torch.ops.aten."):
        return names_factory(f"torch.{full.split('.')[3]}") and not keyword(call, "device")
    if not (_is_made_from_numbers(full) or _is_plain_subclass(call.func, site)):
        return False
    given = (node for each in (*call.args, *call.keywords) for node in ast.walk(each))
    return not any(isinstance(node, ast.Name) for node in given)


def _shows_a_tensor(call: ast.Call, site: Site) -> bool:
    """Tells whether the call is `str` or `repr` of a new tensor, whose text would name the device."""
    if dotted(call.func) not in ("str", "repr") or len(call.args) != 1:
        return False
    shown = call.args[0]
    named = (n for n in site.unit.nodes if isinstance(n, ast.Assign)) if dotted(shown) else ()
    values = [shown, *(each.value for each in named if dotted(each.targets[0]) == dotted(shown))]
    return any(isinstance(each, ast.Call) and is_factory(site.file, each.func) for each in values)


def _hides_a_site(text: ast.JoinedStr, site: Site) -> bool:
    """Tells whether an f-string makes or converts a tensor. No rule edits the inside of one."""
    calls = (node for node in ast.walk(text) if isinstance(node, ast.Call))
    return any(last_name(each) == "numpy" or is_factory(site.file, each.func) for each in calls)


def _is_plain_context(call: ast.Call, site: Site) -> bool:
    return isinstance(site.file.parents[call], ast.withitem) and _gives_no_tensor(call.func, site)


def _may_run_torch(call: ast.Call, site: Site) -> bool:
    """Tells whether the source that `eval` is given may name torch, or comes from elsewhere."""
    texts = filter(None, map(string, site.unit.nodes))
    is_spelt = site.unit.is_test and call.args and not isinstance(call.args[0], ast.Call)
    return not is_spelt or any(
        map(site.file.imports.__contains__, re.findall(r"\w+", " ".join(texts)))
    )


def _unknown_call(call: ast.Call, site: Site) -> str | None:
    function, unit = call.func, site.unit
    name = last_name(function)
    searched = call.args[0] if name == "getattr" and call.args else None
    if searched and site.file.qualified(searched) in ("torch", "torch.nn"):
        return "it looks a part of torch up by name"
    if _makes_cpu_tensors(call, site):
        return f"{name} makes CPU tensors from plain numbers"
    if _shows_a_tensor(call, site):
        return "a text in it names a device, or shows a tensor"
    if isinstance(function, ast.Name):
        is_opaque = name in ("exec", "eval") and _may_run_torch(call, site)
        if is_opaque or not _is_defined(name, site):
            return Reason(ReasonKind.DEFINED_ELSEWHERE, name)
    elif dotted(function) == f"self.{name}" and _is_of_test_class(call, site):
        is_own = name in site.outline.member_names or name in unit.bound
        if not (is_own or _OWN_METHODS.fullmatch(name) or _is_plain_context(call, site)):
            return Reason(ReasonKind.INHERITED, name)
    return None


def _text_names_a_device(node: ast.AST, site: Site) -> bool:
    text = string(node)
    if not (text and _device_in_text(site.vocabulary.target_types).search(text)):
        return False
    parent = site.file.parents.get(node)
    is_key = text == "device" and isinstance(parent, ast.Subscript)
    is_message = isinstance(parent, ast.Expr | ast.Assert) or "skip" in last_name(parent).lower()
    return not (is_key or is_message)


def _places_a_tensor(argument: ast.keyword, site: Site) -> bool:
    if argument.arg not in ("device", "map_location", "mmap"):
        return False
    return not (follows_a_tensor(argument) or is_required_device(site.file, argument))


def _only_prepares(node: ast.AST, site: Site) -> bool:
    """Tells whether the node cleans up after a test, or is in a class that a set-up only registers."""
    name = site.unit.name.rpartition(".")[2]
    if not name.startswith("setUp"):
        return name.startswith("tearDown")
    classes = (each for each in site.file.ancestors(node) if isinstance(each, ast.ClassDef))
    read = {each.id for each in site.unit.nodes if isinstance(each, ast.Name)}
    return any(each.name not in read for each in classes)


@rule(
    "move-limits",
    ast.Name,
    ast.Attribute,
    ast.Call,
    ast.Constant,
    ast.JoinedStr,
    ast.keyword,
    ast.FunctionDef,
    moves=True,
)
def move_limits(node: ast.AST, site: Site) -> Iterator[Finding]:
    """A test stays on the CPU if that may be its point, or if it is not known where its tensors
    come from."""
    reason = None
    if type(node) is ast.Name and _is_variable(node.id, site):
        return  # most names are
    if isinstance(node, _NAME_TYPES):
        reason = _named(node, site) if isinstance(node.ctx, ast.Load) else None
    elif isinstance(node, ast.Call):
        reason = _choice_of_device(node, site) or _unknown_call(node, site)
    elif isinstance(node, ast.FunctionDef):
        if node.name == "__hash__" and isinstance(node.body[-1], ast.Raise):
            reason = "`.to()` hashes each module, and one here refuses that"
    elif isinstance(node, ast.keyword):
        reason = "it chooses a device itself" if _places_a_tensor(node, site) else None
    elif isinstance(node, ast.JoinedStr):
        reason = (
            "an f-string in it makes or converts a tensor" if _hides_a_site(node, site) else None
        )
    elif _text_names_a_device(node, site):
        reason = "a text in it names a device, or shows a tensor"
    if reason and not _only_prepares(node, site):
        yield Left(reason)


EXAMPLES = [
    Keeps(
        "class M(nn.Module):\n    def __hash__(self):\n        raise TypeError\nM()(torch.ones(2))"
    ),
    Keeps("x = torch.ones(2)\nself.assertEqual(x.device, torch.device('cpu'))"),
    Keeps("for make in (torch.ones, torch.zeros):\n    x = make(2) + torch.rand(2)"),
    Keeps("def test_a():\n    from helpers import data\n    data() + torch.ones(2)"),
    Keeps("x = torch.ones(2)\nself.helper_of_the_base_class(x)"),
]
