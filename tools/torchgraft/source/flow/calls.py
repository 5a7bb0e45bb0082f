"""What a call of torch does to devices."""

import ast
import re
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from torchgraft.source.file import SourceFile
from torchgraft.source.flow import knowledge
from torchgraft.source.flow.events import EventKind, EventLog
from torchgraft.source.flow.values import CPU, DEVICE, Instance, Items, Place, Tensor, tensors_in
from torchgraft.source.syntax import keyword, last_name
from torchgraft.source.tensors import is_cpu_constructor, is_factory

_NOT_A_DEVICE = re.compile(r"torch\.\w+|\w*dtype\w*|(float|int|bool)")
_BUILT_IN_MODULE = re.compile(r"torch\.nn\.[A-Z]\w+")
_VISION_MODEL = re.compile(r"torchvision\.models\.[a-z\d_.]+")
_OP = re.compile(r"torch\.(nn\.functional\.|linalg\.|special\.|fft\.)?[a-z]\w+")
_ALWAYS_HAS_DIMS = ("arange", "linspace", "logspace", "randperm", "eye")
_FROM_DATA = ("tensor", "as_tensor", "asarray", "scalar_tensor", "from_numpy")
_MAY_MOVE_THE_MODULE = ("to_empty", "apply", "_apply", "type", "load_state_dict")
_GIVES_THE_MODULE = ("eval", "train", "float", "double", "half", "bfloat16", "requires_grad")


@dataclass(frozen=True)
class EvaluatedCall:
    node: ast.Call
    arguments: list[Any]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return last_name(self.node)

    @property
    def first(self) -> Any:
        return self.arguments[0] if self.arguments else None

    @property
    def has_hidden_options(self) -> bool:
        """It has `**options`, which may hold a device."""
        return keyword(self.node, None) is not None

    def values(self) -> list[Any]:
        return [*self.arguments, *self.options.values()]

    def tensors(self) -> list[Tensor]:
        return [tensor for value in self.values() for tensor in tensors_in(value)]

    def index_at(self, position: int) -> int | None:
        """An argument that is written as a whole number."""
        if position >= len(self.node.args):
            return None
        index = getattr(self.node.args[position], "value", None)
        return index if isinstance(index, int) else None


def _has_dims(call: EvaluatedCall) -> bool:
    """Whether a factory's tensor surely has at least one dimension."""
    node = call.node
    sizes = node.args[-1:] if call.name == "randint" else node.args[:1]
    first = sizes[0] if sizes else getattr(keyword(node, "size"), "value", None)
    if isinstance(first, ast.Tuple | ast.List):
        has_plain_item = any(not isinstance(each, ast.Starred) for each in first.elts)
        return has_plain_item or (call.name in _FROM_DATA and isinstance(first, ast.List))
    is_count = isinstance(first, ast.Constant) and call.name not in _FROM_DATA
    has_sizes = len(node.args) > 1 and call.name.endswith(("rand", "randn"))
    return is_count or has_sizes or call.name in _ALWAYS_HAS_DIMS


def _follows_its_input(call: EvaluatedCall) -> bool:
    """Without `device=`, the new tensor is where the first argument is."""
    if call.name.endswith("_like"):
        return True
    is_literal = bool(call.node.args) and isinstance(call.node.args[0], ast.List | ast.Constant)
    return call.name in _FROM_DATA and call.name != "from_numpy" and not is_literal


def _is_bound(tensor: Tensor) -> bool:
    """Its device is known, and others must share it. A 0-dim CPU tensor may meet any device."""
    return bool(tensor.place and (tensor.dims or not tensor.place.on_cpu))


def _named_device(call: EvaluatedCall) -> Any:
    index = call.index_at(1)
    if isinstance(call.first, Place) and index is not None:
        return replace(call.first, index=index)
    return call.first


def _as_state(call: EvaluatedCall) -> Tensor | None:
    if not isinstance(call.first, Tensor):
        return None
    return replace(call.first, is_state=True, lost_leaf=None, wants_grad=call.name == "Parameter")


class TorchCalls:
    def __init__(self, file: SourceFile, log: EventLog | None = None) -> None:
        self._file, self._log = file, log or EventLog()
        self.move_methods = file.vocabulary.move_methods | {"to", "cpu"}

    def is_move(self, call: EvaluatedCall) -> bool:
        return call.name in self.move_methods

    def meet(self, node: ast.AST, tensors: list[Tensor], *, strict: bool = False) -> Tensor | None:
        """The result of an op over these. After a clash its device is not known, so none follows."""
        known = [each for each in tensors if (each.place if strict else _is_bound(each))]
        for other in known[1:]:
            first = known[0]
            if first.place and other.place and first.place.clashes_with(other.place):
                places = f"{first.place}, {other.place}"
                self._log.note(EventKind.MIXED, node, first.origin, other.origin, detail=places)
                return Tensor(None, node)
        if known:  # any other must be there too, or be a 0-dim CPU tensor
            return known[0].derived()
        if not tensors:
            return None
        agree = all(each.place == tensors[0].place for each in tensors)
        return tensors[0].derived() if agree else Tensor(None, node)

    def handed_over(self, call: EvaluatedCall, *more: Any) -> None:
        """Code that is not followed gets values of two devices. It most likely joins them."""
        if knowledge.MAY_MIX.fullmatch(call.name) or call.name in knowledge.NEEDS_ONE_DEVICE:
            return
        if "check_device" in call.options:
            return
        values = [*more, *call.values()]
        known: list[Tensor | Instance] = [
            tensor for value in values for tensor in tensors_in(value) if _is_bound(tensor)
        ]
        modules = (each for each in values if isinstance(each, Instance) and each.is_module)
        known += [each for each in modules if each.holds_state()]
        origins = {each.place.on_cpu: each.origin for each in known if each.place}
        if len(origins) == 2:
            self._log.note(EventKind.TOGETHER, call.node, origins[True], origins[False])

    def _changes_only_the_dtype(self, call: EvaluatedCall) -> bool:
        if call.name != "to" or isinstance(call.options.get("device", call.first), Place | Tensor):
            return False
        if device := keyword(call.node, "device"):
            return bool(_NOT_A_DEVICE.fullmatch(self._file.text(device.value)))
        if call.node.args:
            return bool(_NOT_A_DEVICE.fullmatch(self._file.text(call.node.args[0])))
        return not call.has_hidden_options

    def _destination(self, call: EvaluatedCall) -> Place | None:
        if call.name == "cpu":
            return CPU
        if call.name != "to":
            return Place(on_cpu=False, index=call.index_at(0))
        given = call.options.get("device", call.first)
        if isinstance(given, Tensor):
            return given.place
        return given if isinstance(given, Place) else None

    def _move(self, subject: Any, call: EvaluatedCall) -> Any:
        if self._changes_only_the_dtype(call):
            return subject.derived(subject.dims) if isinstance(subject, Tensor) else subject
        place = self._destination(call)
        if isinstance(subject, Instance):
            subject.move(place, call.node)
            return subject
        if isinstance(subject, Items) and place:
            self._log.note(EventKind.MISPLACED, call.node, detail="container")
        if not isinstance(subject, Tensor):
            return None  # it may be a module
        if place and subject.place == place:
            return subject
        loses = subject.wants_grad and subject.place == CPU and place and not place.on_cpu
        return Tensor(place, call.node, subject.dims, lost_leaf=call.node if loses else None)

    def method(self, subject: Any, call: EvaluatedCall) -> Any:
        name = call.name.removesuffix("_")
        if self.is_move(call):
            return self._move(subject, call)
        if isinstance(subject, Instance):
            if name in _MAY_MOVE_THE_MODULE:
                subject.move(None, call.node)
            return subject if name in _GIVES_THE_MODULE else None
        if not isinstance(subject, Tensor):
            return None
        if name == "numpy" and subject.is_on_device and not call.options:
            self._log.note(EventKind.NUMPY, call.node, subject.origin)
        if name == "requires_grad":
            return subject if subject.lost_leaf else replace(subject, wants_grad=not call.node.args)
        if name == "type_as" or "device" in call.options or call.has_hidden_options:
            place = call.options.get("device")
            return Tensor(place if isinstance(place, Place) else None, call.node)
        return self._op(name, [subject, *call.tensors()], call)

    def _op(self, name: str, tensors: list[Tensor], call: EvaluatedCall) -> Any:
        needs_one_device = name in knowledge.NEEDS_ONE_DEVICE
        result = self.meet(call.node, tensors) if needs_one_device else None
        if not tensors or knowledge.GIVES_NO_TENSOR.fullmatch(name):
            return None
        first = tensors[0]
        if not result:
            agree = all(each.place == first.place for each in tensors)
            result = first.derived() if agree or name == "copy" else Tensor(None, call.node)
        has_unknown = any(
            value is None and not isinstance(node, ast.Constant)
            for value, node in zip(call.arguments, call.node.args, strict=False)
        )
        # A 0-dim CPU tensor goes wherever the unknown argument is.
        if needs_one_device and has_unknown and result.place == CPU and not first.dims:
            return Tensor(None, call.node)
        keeps_dims = name in knowledge.KEEPS_DIMS or name.endswith("_like")
        return replace(result, dims=first.dims if keeps_dims else None)

    def _new_tensor(self, call: EvaluatedCall) -> Tensor:
        inputs = [] if "device" in call.options else tensors_in(call.first)
        place = call.options.get("device", CPU)
        if "device" not in call.options and _follows_its_input(call):
            place = inputs[0].place if inputs else None
        default_may_differ = self._log.is_suspended and place == CPU
        if not isinstance(place, Place) or call.has_hidden_options or default_may_differ:
            place = None
        dims = None
        if inputs:
            dims = inputs[0].dims
        elif _has_dims(call) and not call.name.endswith("_like"):
            dims = 1
        requires_grad = keyword(call.node, "requires_grad")
        wants_grad = bool(requires_grad and getattr(requires_grad.value, "value", None) is True)
        return Tensor(place, call.node, dims, wants_grad)

    def _new_module(self, call: EvaluatedCall) -> Instance:
        place = call.options.get("device", CPU)
        if not isinstance(place, Place) or call.has_hidden_options or self._log.is_suspended:
            place = None
        may_lack_weights = "affine" in call.options or "elementwise_affine" in call.options
        has_weights = knowledge.has_weights(call.name) and not may_lack_weights
        module = Instance(call.node, None, place, has_weights)
        inner = [each for each in call.arguments if isinstance(each, Instance)]
        module.attributes = {str(number): each for number, each in enumerate(inner)}
        if call.name == "Sequential" and inner and len(inner) == len(call.arguments):
            first = next((each for each in inner if each.has_weights or each.definition), inner[0])
            module.has_weights, module.place = first.has_weights, first.place
        return module

    def _to_numpy(self, call: EvaluatedCall) -> None:
        branches = (n for n in self._file.ancestors(call.node) if isinstance(n, ast.If | ast.IfExp))
        tests = " ".join(self._file.text(each.test) for each in branches)
        asks_type = "is_tensor" in tests or "isinstance" in tests
        if call.first.is_on_device and not asks_type:
            self._log.note(EventKind.NUMPY, call.node, call.first.origin)

    def _wrapped(self, call: EvaluatedCall) -> Any:
        first = call.first
        if call.name == "trace" and isinstance(first, Instance):
            self.run_module(first, EvaluatedCall(call.node, call.arguments[1:2], {}))
        if call.name != "deepcopy":
            return None if isinstance(first, Tensor) else first
        if not isinstance(first, Instance):
            return first
        return replace(first, attributes={k: copy(v) for k, v in first.attributes.items()})

    def _makes_a_tensor(self, call: EvaluatedCall, full_name: str) -> bool:
        return (
            is_factory(self._file, call.node.func)
            or is_cpu_constructor(self._file, call.node.func)
            or call.name == "make_tensor"
            or (full_name.startswith("torch.") and call.name.endswith("_like"))
        )

    def function(self, call: EvaluatedCall) -> Any:
        full_name = self._file.qualified(call.node.func)
        if full_name == "torch.device":
            return _named_device(call)
        if full_name in ("numpy.array", "numpy.asarray") and isinstance(call.first, Tensor):
            self._to_numpy(call)
            return None
        if call.name == "current_accelerator":
            return DEVICE
        if self._makes_a_tensor(call, full_name):
            return self._new_tensor(call)
        if call.name in ("Parameter", "Buffer"):
            return _as_state(call)
        if call.name in knowledge.WRAPS:
            return self._wrapped(call)
        return self._module_or_op(call, full_name)

    def _module_or_op(self, call: EvaluatedCall, full_name: str) -> Any:
        if _BUILT_IN_MODULE.fullmatch(full_name):
            return self._new_module(call)
        if _VISION_MODEL.fullmatch(full_name):
            return Instance(call.node, has_weights=True)
        if _OP.fullmatch(full_name) and "device" not in call.options:
            return self._op(call.name, call.tensors(), call)
        checks_device = "check_device" not in call.options and not call.has_hidden_options
        if full_name == "torch.testing.assert_close" and checks_device:
            compared = [tensor for value in call.arguments[:2] for tensor in tensors_in(value)[:1]]
            self.meet(call.node, compared, strict=True)
        return None

    def run_module(self, module: Instance, call: EvaluatedCall) -> Tensor | None:
        """A call of one of torch's own modules."""
        inputs = call.tensors()[:1]
        if not module.has_weights:
            is_plain = not module.definition and not module.attributes
            return inputs[0].derived() if inputs and is_plain else None
        weights = Tensor(module.place, module.origin, 1)
        result = self.meet(call.node, [weights, *inputs], strict=True)
        if result and last_name(module.origin) not in ("LSTM", "GRU", "RNN"):
            return replace(result, dims=1)
        return result
