"""Short programs that make torch's own code call the APIs of one of its parts."""

from __future__ import annotations

import re

_START = """
import io, tempfile, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        self.scale = torch.nn.Parameter(torch.ones(2))
    def forward(self, x):
        return torch.relu(self.linear(x) * self.scale).sum(0)
model, x = Net(), torch.ones(3, 2)
"""
# Each pattern is searched in the API's name. A statement that fails does not stop the next.
_PROGRAMS = {
    r"\.fx\.(?!experimental)": """
traced = torch.fx.symbolic_trace(model)
torch.fx.Interpreter(traced).run(x)
torch.fx.Transformer(traced).transform()
traced.graph.eliminate_dead_code(); traced.graph.lint(); str(traced.graph)
torch.fx.replace_pattern(traced, lambda a: torch.relu(a), lambda a: torch.neg(a))
from torch.fx.passes.shape_prop import ShapeProp; ShapeProp(traced).propagate(x)
""",
    r"\.fx\.experimental|_subclasses|_guards|_sympy|_dispatch|_ops\b|_decomp|_prims|\.sym_|\._check": """
from torch.fx.experimental.proxy_tensor import make_fx
make_fx(lambda a: a.reshape(a.shape[0] * 2) + 1 if a.shape[0] > 2 else a, tracing_mode="symbolic")(x)
make_fx(lambda a: a.nonzero().sum(), tracing_mode="symbolic")(x)
""",
    r"export|_pytree|_guards|symbolic_shapes": """
program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
program.module()(x)
""",
    r"dynamo|compiler|functorch|_guards": """
torch.compile(model, backend="aot_eager")(x).sum().backward()
torch.func.vmap(torch.func.grad(torch.sum))(x)
""",
    r"distributed\.checkpoint": """
import torch.distributed.checkpoint as dcp
folder, state = tempfile.mkdtemp(), {"weight": torch.ones(2), "step": 3}
dcp.save(state, checkpoint_id=folder)
dcp.load(state, checkpoint_id=folder)
""",
    r"optim|\.nn\.|autograd(?!\.prof)|\._utils\.|\.amp\.": """
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
model(x).sum().backward(); torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step(); scheduler.step(); optimizer.zero_grad()
optimizer.load_state_dict(optimizer.state_dict()); model.load_state_dict(model.state_dict())
torch.nn.LSTM(2, 2)(torch.nn.utils.rnn.pack_sequence([x, x[:1]]))
""",
    r"profiler": """
with torch.profiler.profile(record_shapes=True, profile_memory=True) as profile: model(x)
profile.key_averages().table(); profile.events().total_average()
""",
    r"utils\.data": """
list(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=2, shuffle=True))
""",
    r"\.jit\.|_jit_": """
buffer = io.BytesIO(); torch.jit.save(torch.jit.trace(model, x), buffer); buffer.seek(0)
torch.jit.freeze(torch.jit.load(buffer).eval())
torch.jit.script(torch.nn.Linear(2, 2))(x)
""",
    r"serializ|[sS]torage|\._utils\.|_weights_only": """
buffer = io.BytesIO(); torch.save(model.state_dict(), buffer); buffer.seek(0)
torch.load(buffer, map_location="cpu")
""",
    r"utils\.checkpoint": """
from torch.utils.checkpoint import checkpoint
for again in (True, False): checkpoint(model, x.requires_grad_(), use_reentrant=again).sum().backward()
""",
}


def workloads_for(api: str) -> list[str]:
    return [_START + program for pattern, program in _PROGRAMS.items() if re.search(pattern, api)]
