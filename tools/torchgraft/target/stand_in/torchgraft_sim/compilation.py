"""`torch.compile` on the device. Inductor's C++ kernels can read its memory as it is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import npu
from .import_hooks import after_import
from .settings import DEVICE_TYPE


def _register_with_dynamo(interfaces: Any) -> None:
    class Interface(interfaces.DeviceInterface):
        device = npu.device
        Event = npu.Event
        Stream = npu.Stream

        class Worker:
            set_device = staticmethod(npu.set_device)
            current_device = staticmethod(npu.current_device)
            get_device_properties = staticmethod(npu.get_device_properties)

        exchange_device = maybe_exchange_device = staticmethod(npu._exchange_device)
        get_raw_stream = staticmethod(lambda index: 0)
        get_compute_capability = staticmethod(lambda device=None: "")

    shared = (
        "current_device set_device device_count is_available stream current_stream set_stream "
        "_set_stream_by_id synchronize get_device_properties is_bf16_supported memory_allocated"
    )
    for name in shared.split():
        setattr(Interface, name, staticmethod(getattr(npu, name)))
    for name in (DEVICE_TYPE, *(f"{DEVICE_TYPE}:{index}" for index in range(npu.device_count()))):
        interfaces.register_interface_for_device(name, Interface)


def _keep_streams_in_graphs(dynamo: Any) -> None:
    # Dynamo lists CUDA's stream functions and classes. torch_npu adds its own to those lists.
    function = dynamo.variables.TorchInGraphFunctionVariable
    names = ("current_stream", "default_stream", "stream", "set_stream", "synchronize")
    dynamo.trace_rules.torch_name_rule_map.append(
        {f"torch.{DEVICE_TYPE}.{name}": function for name in names}
    )
    dynamo.trace_rules.get_torch_obj_rule_map.cache_clear()
    # The set is cached, so what is added stays.
    dynamo.variables.UserDefinedClassVariable._in_graph_classes().update((npu.Stream, npu.Event))
    own_handlers = function._get_handlers

    # Not before they are needed: making them imports modules that may be importing Dynamo now.
    @functools.cache
    def handlers() -> Any:
        found = own_handlers()
        if handler := found.get(torch.accelerator.current_stream):
            found[npu.current_stream] = handler
        return found

    function._get_handlers = staticmethod(handlers)


def _register_with_inductor(graph: Any) -> None:
    from torch._inductor.codegen import common
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    generate_call = PythonWrapperCodegen.generate_kernel_call

    # On the class itself, as subgraphs get wrappers of another subclass.
    def call_as_on_cpu(self: Any, *args: Any, device: Any = None, **options: Any) -> Any:
        place = device or graph.V.graph.current_device
        if place is not None and place.type == DEVICE_TYPE:
            device = torch.device("cpu")
        return generate_call(self, *args, device=device, **options)

    PythonWrapperCodegen.generate_kernel_call = call_as_on_cpu
    common.register_backend_for_device(DEVICE_TYPE, CppScheduling, PythonWrapperCodegen)
    common.register_device_op_overrides(DEVICE_TYPE, common.get_device_op_overrides("cpu"))


def _name_the_code_generator(utils: Any) -> None:
    # Inductor takes every device but the CPU and MPS to have Triton's generator.
    if not (elsewhere := getattr(utils, "get_current_backend", None)):
        return  # torch 2.7 does not ask

    def get_current_backend(*given: Any, **named: Any) -> Any:
        from torch._inductor.virtualized import V

        asked = next(iter((*given, *named.values())), None)
        device_type = asked or V.graph.get_current_device_or_throw().type
        return "cpp" if device_type == DEVICE_TYPE else elsewhere(*given, **named)

    utils.get_current_backend = get_current_backend


def _allow_flex_attention(module: Any) -> None:
    validate = module._validate_device

    def validate_other_devices(query: torch.Tensor, *others: torch.Tensor) -> None:
        if query.device.type != DEVICE_TYPE:
            validate(query, *others)

    module._validate_device = validate_other_devices


def _replay_random_ops(prims: Any) -> None:
    # A compiled checkpoint recomputes dropout through two ops that list the devices they know.
    select = torch._C.DispatchKey.BackendSelect
    save, replay = prims.run_and_save_rng_state, prims.run_with_rng_state
    save_elsewhere, replay_elsewhere = save.py_kernels[select], replay.py_kernels[select]

    def is_here(args: Any, options: dict[str, Any]) -> bool:
        devices = [options.get("device"), *(each.device for each in args if torch.is_tensor(each))]
        return any(str(device).startswith(DEVICE_TYPE) for device in devices)

    def run_and_save(op: Any, *args: Any, **options: Any) -> Any:
        if not is_here(args, options):
            return save_elsewhere(op, *args, **options)
        return npu.get_rng_state(), op(*args, **options)

    def run_with(state: torch.Tensor, op: Any, *args: Any, **options: Any) -> Any:
        if not is_here(args, options):
            return replay_elsewhere(state, op, *args, **options)
        present = npu.get_rng_state()
        npu.set_rng_state(state)
        try:
            return op(*args, **options)
        finally:
            npu.set_rng_state(present)

    for op, ours in ((save, run_and_save), (replay, run_with)):
        # The kernels for fake and traced tensors call theirs through a closure.
        cells = [
            cell for kernel in op.python_key_table.values() for cell in kernel.__closure__ or ()
        ]
        for cell in cells:
            if cell.cell_contents is op.py_kernels[select]:
                cell.cell_contents = ours
        op.py_kernels[select] = ours


def npugraphs(graph: torch.fx.GraphModule, inputs: list[Any], **options: Any) -> Callable[..., Any]:
    """Traces forward and backward as the real backend does, and runs them without capture."""
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)  # type: ignore[no-any-return]


def register() -> None:
    after_import("torch._dynamo.device_interface", _register_with_dynamo)
    after_import("torch._dynamo", _keep_streams_in_graphs)
    after_import("torch._prims.rng_prims", _replay_random_ops)
    after_import("torch._inductor.utils", _name_the_code_generator)
    after_import("torch._inductor.graph", _register_with_inductor)
    after_import("torch.nn.attention.flex_attention", _allow_flex_attention)
