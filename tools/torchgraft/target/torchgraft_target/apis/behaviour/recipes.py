"""How to make values of torch's main types. Recipes that share a statement share its object."""

from .scenario import Value


def tensor(data: object, options: str = "", then: str = "", label: str = "") -> Value:
    return Value(f"torch.tensor({data}, {options}device=device_type){then}", label=label)


def tensors(position: int = 0) -> list[Value]:
    """Each position has other numbers, so that two arguments cannot be mistaken for each other."""
    row = [1.0 + 4 * position, -2.0, 3.0 + position]
    matrix = [[1.0 + 4 * position, -2.0], [3.0, 4.0 + position]]
    return [
        tensor(row, label="vector"),
        tensor(matrix, label="matrix"),
        tensor(row, "requires_grad=True, ", label="tensor that requires grad"),
        tensor([position, 2, 1], label="integer tensor"),
        tensor(2.5 + position, label="scalar tensor"),
        tensor([], label="empty tensor"),
        tensor(matrix, then=".t()", label="transposed tensor"),
        tensor([True, False, True], label="bool tensor"),
        tensor(row, "dtype=torch.float16, ", label="half tensor"),
        tensor("[1 + 2j, 3 - 4j]", label="complex tensor"),
        tensor("[1 + 2j, 3 - 4j]", then=".conj()", label="conjugated tensor"),
        tensor("[1 + 2j, 3 - 4j]", then=".conj().imag", label="negated view"),
        tensor(0.0, label="zero"),
        Value(f"torch.nn.Parameter({tensor(row).text})", label="parameter"),
        Value("torch.nn.UninitializedParameter(device=device_type)", label="lazy parameter"),
        Value("frozen", (_INFERENCE,), "inference tensor"),
        Value("fake", FAKE, "fake tensor"),
    ]


_INFERENCE = "with torch.inference_mode():\n    frozen = torch.ones(2, device=device_type)"
INPUT = "torch.tensor([[1.0, -2.0], [3.0, 4.0]], device=device_type)"
X = (f"x = {INPUT}",)
MODEL = ("model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()).to(device_type)",)
_LINEAR = ("linear = torch.nn.Linear(2, 3).to(device_type)",)
_NORM = ("norm = torch.nn.BatchNorm1d(2).to(device_type)",)
DOUBLE = ("def double(x):\n    return x * 2",)
_PARAM = (
    "param = torch.nn.Parameter(torch.tensor([1.0, 2.0], device=device_type))",
    "param.grad = torch.tensor([0.5, -1.0], device=device_type)",
)
_SGD = (*_PARAM, "optimizer = torch.optim.SGD([param], lr=0.5, momentum=0.5)")
_GRAPH = (
    "graph = torch.fx.Graph()",
    "x_node = graph.placeholder('x')",
    "relu_node = graph.call_function(torch.relu, (x_node,))",
    "output_node = graph.output(relu_node)",
)
_UNUSED = (*_GRAPH[:3], "unused_node = graph.call_function(torch.neg, (x_node,))", _GRAPH[3])
_TRACED = (*MODEL, "traced = torch.fx.symbolic_trace(model)")
_TRACER = (*MODEL, "tracer = torch.fx.Tracer()", "tracer.trace(model)")
_SHAPES = "torch.fx.experimental.symbolic_shapes"
_ENV = (f"shape_env = {_SHAPES}.ShapeEnv()",)
FAKE_MODE = (*_ENV, "fake_mode = torch._subclasses.FakeTensorMode(shape_env=shape_env)")
FAKE = (*FAKE_MODE, "fake = fake_mode.from_tensor(torch.ones(4, 6), static_shapes=False)")
_SIZE = (*FAKE, "size = fake.shape[0]")
_UNBACKED = (*_ENV, "unbacked = shape_env.create_unbacked_symint()")
GROUP = (
    "backend = torch.distributed.get_default_backend_for_device(device_type)",
    "torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)",
    "self.addCleanup(torch.distributed.destroy_process_group)",
)
FOLDER = ("folder = tempfile.TemporaryDirectory()", "self.addCleanup(folder.cleanup)")
_STATE = ("state_dict = {'weight': torch.tensor([1.0, 2.0], device=device_type), 'step': 3}",)
_DCP = "torch.distributed.checkpoint"
_SAVED = (*FOLDER, *_STATE, f"{_DCP}.save(state_dict, checkpoint_id=folder.name)")
_METADATA = (*_SAVED, f"metadata = {_DCP}.FileSystemReader(folder.name).read_metadata()")
_SAVER = (*_STATE, f"saver = {_DCP}.DefaultSavePlanner()", "saver.set_up_planner(state_dict)")
_LOADER = (
    *_METADATA,
    f"loader = {_DCP}.DefaultLoadPlanner()",
    "loader.set_up_planner(state_dict, metadata)",
)
_PROFILE = (*X, "with torch.autograd.profiler.profile() as profile:\n    x + x")
_DATASET = "torch.utils.data.TensorDataset(torch.arange(4.0, device=device_type))"
_BYTES = "torch.tensor([1, 2, 3, 4], dtype=torch.uint8, device=device_type)"
_SEQUENCES = f"[{tensor([1.0, 2.0, 3.0]).text}, {tensor([4.0]).text}]"
_MODULES = [
    Value("model", MODEL, "sequential"),
    Value("linear", _LINEAR, "linear"),
    Value("norm", _NORM, "module with buffers"),
    Value("model[0]", MODEL, "submodule"),
]
_SYMBOLIC = [
    Value("size", _SIZE, "symbolic size"),
    Value("size * 2", _SIZE, "symbolic product"),
    Value("unbacked", _UNBACKED, "unbacked size"),
]
_NODES = [Value(f"{name}_node", _GRAPH, f"{name} node") for name in ("relu", "x", "output")]
_TYPED = Value(f"{tensor([1.0, 2.0]).text}.storage()")

# By the name of a class of torch.
BY_TYPE: dict[str, list[Value]] = {
    "Module": _MODULES,
    "Parameter": [Value("param", _PARAM, "parameter")],
    "Optimizer": [
        Value("optimizer", _SGD, "sgd"),
        Value("optimizer", (*_SGD, "optimizer.step()"), "after a step"),
        Value("optimizer", (*_PARAM, "optimizer = torch.optim.Adam([param], lr=0.5)"), "adam"),
    ],
    "LRScheduler": [Value("torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)", _SGD)],
    "Graph": [
        Value("graph", _GRAPH, "small graph"),
        Value("graph", _UNUSED, "graph with an unused node"),
        Value("traced.graph", _TRACED, "traced graph"),
        Value("torch.fx.Graph()", label="empty graph"),
    ],
    "Node": [*_NODES, Value("unused_node", _UNUSED, "unused node")],
    "GraphModule": [
        Value("traced", _TRACED, "traced module"),
        Value("torch.fx.GraphModule(torch.nn.Module(), graph)", _GRAPH, "built graph"),
        Value("torch.fx.symbolic_trace(double)", DOUBLE, "traced function"),
    ],
    "Proxy": [Value("torch.fx.Proxy(x_node)", _GRAPH[:2], "proxy")],
    "Tracer": [
        Value("tracer", _TRACER, "used tracer"),
        Value("torch.fx.Tracer()", (), "new tracer"),
    ],
    "TracerBase": [Value("torch.fx.proxy.GraphAppendingTracer(graph)", _GRAPH[:2])],
    "ShapeEnv": [Value("shape_env", _ENV, "new shape env"), Value("shape_env", _SIZE, "symbols")],
    "FakeTensorMode": [Value("fake_mode", FAKE_MODE, "fake mode")],
    "FakeTensor": [Value("fake", FAKE, "fake tensor")],
    "SymInt": _SYMBOLIC,
    "SymFloat": [Value("size / 2", _SIZE, "symbolic float")],
    "SymBool": [
        Value("size == 4", _SIZE, "symbolic equality"),
        Value("size >= 0", _SIZE, "known condition"),
        Value("size < 0", _SIZE, "false condition"),
        Value("unbacked > 0", _UNBACKED, "unbacked condition"),
    ],
    "SymNode": [Value("size.node", _SIZE, "symbolic size")],
    "Expr": [
        Value("size.node.expr", _SIZE, "symbol"),
        Value("size.node.expr * 2 + 1", _SIZE, "expression"),
        Value("unbacked.node.expr", _UNBACKED, "unbacked symbol"),
        Value("sympy.Integer(3)", label="constant"),
    ],
    "Boolean": [Value("size.node.expr > 2", _SIZE, "inequality"), Value("sympy.true", (), "true")],
    "Source": [Value("torch._dynamo.source.ConstantSource('x')", label="source")],
    "ScriptModule": [
        Value(f"torch.jit.script({each.text})", each.setup, each.label) for each in _MODULES[:3]
    ],
    "ScriptFunction": [Value("torch.jit.script(double)", DOUBLE, "script function")],
    "UntypedStorage": [
        Value(f"{_BYTES}.untyped_storage()", label="storage"),
        Value("torch.UntypedStorage(0, device=device_type)", label="empty storage"),
    ],
    "TypedStorage": [_TYPED],
    "PackedSequence": [Value(f"torch.nn.utils.rnn.pack_sequence({_SEQUENCES})", label="packed")],
    "Generator": [Value("torch.Generator(device_type).manual_seed(5)", label="seeded")],
    "Future": [
        Value("future", ("future = torch.futures.Future()", "future.set_result(3)"), "completed"),
        Value("torch.futures.Future()", label="pending"),
    ],
    "ProcessGroup": [Value("torch.distributed.group.WORLD", GROUP, "default group")],
    "Store": [
        Value("store", ("store = torch.distributed.HashStore()", "store.set('key', 'value')"))
    ],
    "DeviceMesh": [
        Value("torch.distributed.device_mesh.init_device_mesh(device_type, (1,))", GROUP)
    ],
    "Metadata": [Value("metadata", _METADATA, "saved metadata")],
    "SavePlanner": [Value("saver", _SAVER, "default planner")],
    "SavePlan": [Value("saver.create_local_plan()", _SAVER, "local plan")],
    "WriteItem": [
        Value(f"saver.create_local_plan().items[{n}]", _SAVER, kind)
        for n, kind in enumerate(("tensor item", "bytes item"))
    ],
    "LoadPlanner": [Value("loader", _LOADER, "default planner")],
    "LoadPlan": [Value("loader.create_local_plan()", _LOADER, "local plan")],
    "ReadItem": [
        Value(f"loader.create_local_plan().items[{n}]", _LOADER, kind)
        for n, kind in enumerate(("tensor item", "bytes item"))
    ],
    "StorageReader": [Value(f"{_DCP}.FileSystemReader(folder.name)", _SAVED)],
    "StorageWriter": [Value(f"{_DCP}.FileSystemWriter(folder.name)", FOLDER)],
    "profile": [Value("profile", _PROFILE, "finished profile")],
    "EventList": [Value("profile.function_events", _PROFILE, "recorded events")],
    "FunctionEvent": [Value("profile.function_events[0]", _PROFILE, "recorded event")],
    "Dataset": [Value(_DATASET, label="tensor dataset")],
    "ExportedProgram": [Value("torch.export.export(model, (x,))", (*MODEL, *X), "exported")],
    "OpOverload": [Value(f"torch.ops.aten.{op}") for op in ("add.Tensor", "relu_.default")],
    "OpOverloadPacket": [Value("torch.ops.aten.add")],
    "Distribution": [Value(f"torch.distributions.Normal({tensor([0.0, 1.0]).text}, 2.0)")],
    "Size": [Value("torch.Size([2, 3])", label="matrix"), Value("torch.Size([])", label="scalar")],
    "dtype": [Value(f"torch.{name}") for name in ("float32", "float16", "int64", "bool")],
    "layout": [Value("torch.strided"), Value("torch.sparse_coo")],
    "memory_format": [Value("torch.contiguous_format"), Value("torch.channels_last")],
    "device": [
        Value("torch.device(device_type)", label="device"),
        Value("torch.device(device_type, 0)", label="indexed device"),
        Value("torch.device('cpu')", label="cpu"),
    ],
}
_SAME_AS = {
    **dict.fromkeys(("_StorageBase", "StorageBase"), "UntypedStorage"),
    **dict.fromkeys(("Symbol", "Basic"), "Expr"),
    "RecursiveScriptModule": "ScriptModule",
    "OperatorBase": "OpOverload",
}
BY_TYPE |= {alias: BY_TYPE[name] for alias, name in _SAME_AS.items()}

ANY_FUNCTION = Value("lambda *args, **kwargs: 1", label="constant function", is_doubtful=True)
FUNCTIONS = [
    Value("double", DOUBLE, "function"),
    Value("torch.relu", label="torch function"),
    Value("operator.add", label="operator"),
    ANY_FUNCTION,
    Value("lambda *args, **kwargs: args[0]", label="identity"),
    Value("lambda *args, **kwargs: None", label="function with no result"),
    *_MODULES[:2],
]
PATHS = [
    Value("path", (*FOLDER, "path = os.path.join(folder.name, 'data.pt')"), "new file"),
    Value("folder.name", FOLDER, "folder"),
    Value(
        "path",
        (*FOLDER, "path = os.path.join(folder.name, 'data.pt')", *X, "torch.save({'x': x}, path)"),
        "saved file",
    ),
    Value("folder.name", _SAVED, "checkpoint"),
]
BUFFERS = [
    Value("io.BytesIO()", label="buffer"),
    Value("buffer", ("buffer = io.BytesIO()", "torch.save(7, buffer)", "buffer.seek(0)"), "saved"),
]
_TREES = [
    Value(f"{{'a': {tensor([1.0, 2.0]).text}, 'b': [2, 3]}}", label="nested dict"),
    Value(f"[{tensor([1.0, 2.0]).text}, (2, 'text')]", label="nested list"),
    tensor([1.0, 2.0], label="leaf"),
    Value("[]"),
]
_PAIR = f"{tensor([1.0, 2.0]).text}, {tensor([[3.0]]).text}"
_TARGETS = ["'0'", "torch.relu", "'relu'", "'0.weight'", "'x'", "'weight'", "operator.add"]


def _plain(*texts: str) -> list[Value]:
    return [Value(text) for text in texts]


# By a parameter's name, for what its annotation does not tell. Each pattern is searched in it.
BY_NAME: dict[str, list[Value]] = {
    r"^kwargs$|_kwargs$": _plain("{}"),
    r"args$|^inputs$": [
        Value("(x,)", X, "one tensor"),
        Value("()"),
        Value("(x_node,)", _GRAPH[:2], "node"),
        Value(f"({_PAIR})", label="two tensors"),
        Value(f"({tensors()[2].text},)", label="tensor that requires grad"),
    ],
    r"device(_?type|_name)?$|^(map_)?location$": [
        Value("device_type", label="device type"),
        *BY_TYPE["device"][:2],
        Value("f'{device_type}:0'", label="indexed name"),
        *_plain("'cpu'", "0", "None"),
    ],
    r"dtype": BY_TYPE["dtype"],
    r"^(target|qualified_name|fqn|module_name|attr|attr_name)$": _plain(*_TARGETS),
    r"^(kind|op)$": _plain("'call_function'", "'placeholder'", "'call_method'"),
    r"^(f|path|file(name|_name|_?path)?|folder|dir(ectory)?|checkpoint_id|\w*_(path|dir|file))$": [
        *PATHS,
        *BUFFERS,
    ],
    r"^(gm|graph_module)$": BY_TYPE["GraphModule"],
    r"^(m|mod|model|root|\w*module)$": _MODULES,
    r"^(g|\w*graph)$": BY_TYPE["Graph"],
    r"^(n|\w*node)$": _NODES,
    r"^(\w*optim(izer)?|opt)$": BY_TYPE["Optimizer"],
    r"^param(eter)?s$": [Value("[param]", _PARAM, "one parameter")],
    r"^(fn|func(tion)?|\w*hook|callback|closure|forward|\w+_(fn|func)|callable)$": FUNCTIONS,
    r"state_dict$": [Value("state_dict", _STATE), Value("model.state_dict()", MODEL, "of a model")],
    r"tree$": _TREES,
    r"tensors$|^(sequences|grads|outputs)$": [
        Value(f"[{_PAIR}]", label="two tensors"),
        Value(_SEQUENCES, label="vectors"),
        Value("[]"),
    ],
    r"^(size|shape)s?$": _plain("(2, 3)", "(4,)", "()", "4"),
    r"^(process_)?group$|^pg$": [*BY_TYPE["ProcessGroup"], Value("None", GROUP, "default")],
    # What talks to a server is stood in for, and the test looks at the calls that it gets.
    r"client$": [Value("client", ("client = unittest.mock.MagicMock()",), "mock client")],
    r"^typecode": _plain("'i'", "'d'"),
    r"^backend$": _plain("'eager'", "'aot_eager'", "'gloo'"),
    r"expr$": BY_TYPE["Expr"],
    r"^shape_env$": BY_TYPE["ShapeEnv"],
    r"storage$": BY_TYPE["UntypedStorage"],
    r"dataset$|^data_source$": BY_TYPE["Dataset"],
    r"^(cond|condition|b|flag|mode|enabled?|val)$|^(is|use|allow)_": _plain("True", "False"),
    r"^(dim|axis|index|idx|i|rank|level|offset)$": _plain("0", "1", "-1"),
    r"^(name|key|prefix|\w+_name)$": _plain("'extra'", "'weight'", "'key'", "'0'", "''"),
    r"^(message|msg)$": _plain("'went wrong'", "lambda: 'went wrong'"),
}

BY_BUILTIN: dict[type, list[Value]] = {
    bool: _plain("True", "False"),
    int: _plain("2", "1", "0", "5", "-1"),
    float: _plain("0.5", "2.0", "0.0", "-1.0"),
    str: _plain("'extra'", "'weight'", "'0'", "'a.b'", "''"),
    bytes: _plain("b'data'", "b''"),
    type(None): _plain("None"),
    type: _plain("int", "torch.Tensor", "torch.nn.Linear"),
    slice: _plain("slice(0, 1)"),
}
# For a parameter of which nothing is known.
ANYTHING = [
    *_plain("2", "'extra'", "True", "False", "None", "0.5", "[1, 2]", "[]", "{'a': 1}", "(1, 2)"),
    *FUNCTIONS[:2],
    _MODULES[0],
    _SYMBOLIC[0],
    _NODES[0],
    BY_TYPE["dtype"][0],
    Value("int"),
]
# To draw out the errors that an API raises on purpose.
WRONG = [Value(text, is_doubtful=True) for text in ("None", "-1", "'unknown'", "object()")]
# Torch wants these on the CPU, wherever the data is.
ON_THE_CPU = dict.fromkeys(("lengths", "batch_sizes"), (Value("torch.tensor([2, 1])"),))
