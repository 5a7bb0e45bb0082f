"""What a call of torch does to devices."""

import ast
import re
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from torchgraft.source.file import SourceFile, keyword, last_name
from torchgraft.source.flow import knowledge
from torchgraft.source.flow.values import (
    CPU,
    DEVICE,
    Event,
    Instance,
    Items,
    Place,
    Tensor,
    tensors_in,
)
from torchgraft.source.tensors import is_cpu_constructor, is_factory

_NOT_A_DEVICE = re.compile(r"torch\.\w+|\w*dtype\w*|(float|int|bool)")
_ALWAYS_HAS_DIMS = ("arange", "linspace", "logspace", "randperm", "eye")
_FROM_DATA = ("tensor", "as_tensor", "asarray", "scalar_tensor", "from_numpy")


@dataclass(frozen=True)
class Call:
    node: ast.Call
    arguments: list[Any]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return last_name(self.node)

    def tensors(self) -> list[Tensor]:
        return [t for value in (*self.arguments, *self.options.values()) for t in tensors_in(value)]


def _dims(call: Call) -> int | None:
    node = call.node
    sizes = node.args[-1:] if call.name == "randint" else node.args[:1]
    first = sizes[0] if sizes else getattr(keyword(node, "size"), "value", None)
    if isinstance(first, ast.Tuple | ast.List):
        plain = any(not isinstance(each, ast.Starred) for each in first.elts)
        return 1 if plain or (call.name in _FROM_DATA and isinstance(first, ast.List)) else None
    is_count = isinstance(first, ast.Constant) and call.name not in _FROM_DATA
    return (
        1
        if is_count
        or call.name in _ALWAYS_HAS_DIMS
        or (len(node.args) > 1 and "rand" in call.name[-5:])
        else None
    )


class Torch:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.events: list[Event] = []
        self.suspended = 0

    def note(self, kind: str, node: ast.AST, *origins: ast.AST, detail: str = "") -> None:
        if not self.suspended:
            self.events.append(Event(kind, node, origins, detail))

    def meet(self, node: ast.AST, tensors: list[Tensor], *, strict: bool = False) -> Tensor | None:
        """The result of an op over these. After a clash its device is not known, so none follows."""
        known = [t for t in tensors if t.place and (strict or t.dims or not t.place.on_cpu)]
        for other in known[1:]:
            if known[0].place and other.place and known[0].place.clashes_with(other.place):
                self.note(
                    "mixed",
                    node,
                    known[0].origin,
                    other.origin,
                    detail=f"{known[0].place}, {other.place}",
                )
                return Tensor(None, node)
        if known:  # any other must be there too, or be a 0-dim CPU tensor
            return known[0].derived()
        same = tensors and all(t.place == tensors[0].place for t in tensors)
        return tensors[0].derived() if same else Tensor(None, node) if tensors else None

    def handed_over(self, call: Call, *more: Any) -> None:
        """Code that is not followed gets values of two devices. It most likely joins them."""
        if knowledge.MAY_MIX.fullmatch(call.name) or call.name in knowledge.NEEDS_ONE_DEVICE:
            return
        values = (*more, *call.arguments, *call.options.values())
        modules = [
            each
            for each in values
            if isinstance(each, Instance) and each.is_module and each.holds_state()
        ]
        known = [
            t
            for value in values
            for t in tensors_in(value)
            if t.place and (t.dims or not t.place.on_cpu)
        ]
        known += [Tensor(each.place, each.origin) for each in modules if each.place]
        sides = {each.place.on_cpu: each.origin for each in known if each.place}
        if len(sides) == 2:
            self.note("together", call.node, sides[True], sides[False])

    def destination(self, call: Call) -> Place | bool | None:
        """Where a move goes: None if that is not known, and False if it changes only the dtype."""
        if call.name != "to":
            index = getattr(call.node.args[0], "value", None) if call.node.args else None
            return (
                CPU
                if call.name == "cpu"
                else Place(False, index if isinstance(index, int) else None)
            )
        given = keyword(call.node, "device")
        value = call.options["device"] if given else call.arguments[0] if call.arguments else None
        if isinstance(value, Place | Tensor):
            return value if isinstance(value, Place) else value.place
        first = given.value if given else call.node.args[0] if call.node.args else None
        if first is None:
            return None if keyword(call.node, None) else False
        return False if _NOT_A_DEVICE.fullmatch(self.file.text(first)) else None

    def _move(self, subject: Any, call: Call) -> Any:
        place = self.destination(call)
        if isinstance(place, bool):
            return subject.derived(subject.dims) if isinstance(subject, Tensor) else subject
        if isinstance(subject, Instance):
            subject.move(place, call.node)
            return subject
        if isinstance(subject, Items) and place:
            self.note("misplaced", call.node, detail="container")
        if not isinstance(subject, Tensor):
            return None  # it may be a module
        if place and subject.place == place:
            return subject
        loses = subject.wants_grad and subject.place == CPU and place and not place.on_cpu
        return Tensor(place, call.node, subject.dims, lost_leaf=call.node if loses else None)

    def method(self, subject: Any, call: Call) -> Any:
        name = call.name.removesuffix("_")
        if call.name in knowledge.MOVES:
            return self._move(subject, call)
        if isinstance(subject, Instance):
            if name in ("to_empty", "apply", "_apply", "type", "load_state_dict"):
                subject.move(None, call.node)
            return (
                subject
                if name in ("eval", "train", "float", "double", "half", "bfloat16", "requires_grad")
                else None
            )
        if not isinstance(subject, Tensor):
            return None
        if name == "numpy" and subject.place and not subject.place.on_cpu and not call.options:
            self.note("numpy", call.node, subject.origin)
        if name == "requires_grad":
            return subject if subject.lost_leaf else replace(subject, wants_grad=not call.node.args)
        if name == "type_as" or "device" in call.options or keyword(call.node, None):
            place = call.options.get("device")
            return Tensor(place if isinstance(place, Place) else None, call.node)
        return self._op(name, [subject, *call.tensors()], call)

    def _op(self, name: str, tensors: list[Tensor], call: Call) -> Any:
        result = self.meet(call.node, tensors) if name in knowledge.NEEDS_ONE_DEVICE else None
        if not tensors or knowledge.GIVES_NO_TENSOR.fullmatch(name):
            return None
        if name not in knowledge.NEEDS_ONE_DEVICE:
            agree = all(each.place == tensors[0].place for each in tensors)
            result = tensors[0].derived() if agree or name == "copy" else Tensor(None, call.node)
        unknown = any(
            value is None and not isinstance(node, ast.Constant)
            for value, node in zip(call.arguments, call.node.args, strict=False)
        )
        if not result or (
            result.place == CPU
            and unknown
            and name in knowledge.NEEDS_ONE_DEVICE
            and not tensors[0].dims
        ):
            return Tensor(None, call.node)
        keeps = name in knowledge.KEEPS_DIMS or name.endswith("_like")
        return replace(result, dims=tensors[0].dims if keeps else None)

    def _made(self, call: Call) -> Tensor:
        place = call.options.get("device") if "device" in call.options else CPU
        like = (
            tensors_in(call.arguments[0]) if call.arguments and "device" not in call.options else []
        )
        is_data = call.name in _FROM_DATA and not isinstance(
            call.node.args[0] if call.node.args else None, ast.List | ast.Constant
        )
        if call.name.endswith("_like") or (
            is_data and call.name != "from_numpy" and "device" not in call.options
        ):
            place = place if "device" in call.options else like[0].place if like else None
        if (
            not isinstance(place, Place)
            or keyword(call.node, None)
            or (self.suspended and place == CPU)
        ):
            place = None
        dims = like[0].dims if like else None if call.name.endswith("_like") else _dims(call)
        wants_grad = (
            getattr(getattr(keyword(call.node, "requires_grad"), "value", None), "value", 0) is True
        )
        return Tensor(place, call.node, dims, wants_grad)

    def _module(self, call: Call) -> Instance:
        place = call.options.get("device", CPU)
        known = isinstance(place, Place) and not (keyword(call.node, None) or self.suspended)
        plain = not {"affine", "elementwise_affine"} & call.options.keys()
        module = Instance(
            call.node, None, place if known else None, knowledge.has_weights(call.name) and plain
        )
        inner = [each for each in call.arguments if isinstance(each, Instance)]
        module.attributes = {str(number): each for number, each in enumerate(inner)}
        if call.name == "Sequential" and inner and len(inner) == len(call.arguments):
            first = next((each for each in inner if each.has_weights or each.definition), inner[0])
            module.has_weights, module.place = first.has_weights, first.place
        return module

    def function(self, call: Call) -> Any:
        file, function = self.file, call.node.func
        full, name = file.qualified(function), call.name
        first = call.arguments[0] if call.arguments else None
        if full == "torch.device":
            index = getattr(call.node.args[1], "value", None) if len(call.node.args) > 1 else None
            return (
                replace(first, index=index)
                if isinstance(first, Place) and isinstance(index, int)
                else first
            )
        if full in ("numpy.array", "numpy.asarray") and isinstance(first, Tensor):
            branches = (n for n in file.ancestors(call.node) if isinstance(n, ast.If | ast.IfExp))
            tests = " ".join(file.text(each.test) for each in branches)
            asks_type = "is_tensor" in tests or "isinstance" in tests
            if first.place and not first.place.on_cpu and not asks_type:
                self.note("numpy", call.node, first.origin)
            return None
        if name == "current_accelerator":
            return DEVICE
        makes = (
            is_factory(file, function)
            or is_cpu_constructor(file, function)
            or name == "make_tensor"
        )
        if makes or (full.startswith("torch.") and name.endswith("_like")):
            return self._made(call)
        if name in ("Parameter", "Buffer"):
            return (
                replace(first, is_state=True, lost_leaf=None, wants_grad=name == "Parameter")
                if isinstance(first, Tensor)
                else None
            )
        if name in knowledge.WRAPS:
            if name == "trace" and isinstance(first, Instance):
                self.run_module(first, Call(call.node, call.arguments[1:2], {}))
            if name != "deepcopy" or not isinstance(first, Instance):
                return first if not isinstance(first, Tensor) or name == "deepcopy" else None
            return replace(first, attributes={k: copy(v) for k, v in first.attributes.items()})
        if re.fullmatch(r"torch\.nn\.[A-Z]\w+", full):
            return self._module(call)
        if re.fullmatch(r"torchvision\.models\.[a-z\d_.]+", full):
            return Instance(call.node, has_weights=True)
        if (
            full == "torch.testing.assert_close"
            and "check_device" not in call.options
            and not keyword(call.node, None)
        ):
            self.meet(
                call.node,
                [t for value in call.arguments[:2] for t in tensors_in(value)[:1]],
                strict=True,
            )
        elif (
            re.fullmatch(r"torch\.(nn\.functional\.|linalg\.|special\.|fft\.)?[a-z]\w+", full)
            and "device" not in call.options
        ):
            return self._op(name, call.tensors(), call)
        return None

    def run_module(self, module: Instance, call: Call) -> Tensor | None:
        inputs = call.tensors()[:1]
        if not module.has_weights:
            return (
                inputs[0].derived()
                if inputs and not module.definition and not module.attributes
                else None
            )
        result = self.meet(
            call.node, [Tensor(module.place, module.origin, 1), *inputs], strict=True
        )
        return (
            replace(result, dims=1)
            if result and last_name(module.origin) not in ("LSTM", "GRU", "RNN")
            else result
        )
