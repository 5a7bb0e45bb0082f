"""Runs in the target interpreter, under the simulator."""

import gc
import io

import pytest
import torch
import torch.distributed as dist
import torch.utils.checkpoint
import torch_npu
from torch import nn
from torch.testing import assert_close
from torchgraft_sim.faults import Fault, set_dtype_supported


def npu(*shape, **options):
    return torch.randn(*shape, device="npu", **options)


def test_it_is_the_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == "npu"
    assert (torch.accelerator.device_count(), torch.npu.get_device_name()) == (2, "Ascend910A")
    with torch.npu.device(1):
        assert npu(1).device == torch.device("npu:1")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2, 2),
        lambda x: x + x.to("npu:1"),
        lambda x: torch.cat([x, x.cpu()]),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: x.cpu()[torch.tensor([0], device="npu")],
        lambda x: nn.Conv1d(2, 2, 1)(x),
        lambda x: x.numpy(),
        lambda x: x.normal_(generator=torch.Generator()),
        lambda x: x.to("npu:2"),
    ],
)
def test_what_hardware_refuses(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|cpu"):
        mistake(npu(2, 2))


def test_what_cuda_allows():
    x = npu(3)
    assert_close((x * torch.tensor(2.0))[torch.tensor([0, 2])].cpu(), 2 * x.cpu()[::2])
    assert_close(torch.empty(3).copy_(x), x.cpu())


def test_double_backward_and_complex_gradients():
    x = npu(3, 3, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: (x @ x.conj()).sin(), x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3),
        lambda: nn.GRU(4, 3),
        lambda: nn.TransformerEncoderLayer(4, 2, dropout=0),
        lambda: nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Tanh()),
    ],
)
def test_modules_equal_the_cpu(make):
    module, x = make(), torch.randn(5, 2, 4)
    results = []
    for device in ("cpu", "npu"):
        out = module.to(device)(x.to(device))
        out = out[0] if isinstance(out, tuple) else out
        results.append([out, *torch.autograd.grad(out.sin().sum(), list(module.parameters()))])
    assert_close(*results, check_device=False, atol=1e-4, rtol=1e-4)


def test_a_module_keeps_its_parameter_objects():
    module = nn.LazyLinear(2)
    weight = module.weight
    assert module.to("npu").weight is weight
    assert module(npu(1, 3)).shape == (1, 2)


def test_transforms_tracing_and_export():
    x, conv = npu(3, 2, 4), nn.Conv1d(2, 1, 2).npu()
    assert_close(torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x), x.cos())
    assert_close(torch.jit.trace(conv, x)(x), conv(x))
    assert_close(torch.export.export(conv, (x,)).module()(x), conv(x))


def test_random_numbers_are_its_own_and_repeat():
    draws = []
    for device in ("npu", "npu", "cpu"):
        torch.manual_seed(0)
        draws.append(nn.functional.dropout(torch.rand(64, device=device)).cpu())
    assert draws[0].equal(draws[1])
    assert not draws[0].equal(draws[2])


def test_a_checkpoint_replays_its_random_numbers():
    x = npu(64, requires_grad=True)
    out = torch.utils.checkpoint.checkpoint(nn.functional.dropout, x, use_reentrant=False)
    out.sum().backward()
    assert (x.grad != 0).equal(out != 0)


def test_autocast_and_scaling():
    model, scaler = nn.Linear(2, 1).npu(), torch.amp.GradScaler("npu", init_scale=4.0)
    with torch.autocast("npu"):
        out = model(npu(1, 2))
    scaler.scale(out.float().sum()).backward()
    assert (out.dtype, model.bias.grad.item()) == (torch.float16, 4.0)
    scaler.step(torch.optim.SGD(model.parameters(), 0.1))
    assert model.bias.grad.item() == 1.0


@pytest.mark.parametrize(("place", "device"), [(None, "npu:1"), ("cpu", "cpu"), ("npu:0", "npu:0")])
def test_serialization(place, device):
    x, file = npu(3).to("npu:1"), io.BytesIO()
    torch.save(x, file)
    assert_close(torch.load(io.BytesIO(file.getvalue()), map_location=place), x.to(device))


def test_memory_streams_and_events():
    before = torch.npu.memory_allocated()
    stream, start, end = torch.npu.Stream(), *(torch.npu.Event(enable_timing=True) for _ in "ab")
    with torch.npu.stream(stream):
        assert torch.npu.current_stream() == stream
        start.record()
        x = torch.ones(1024).pin_memory()
        moved = x.to("npu", non_blocking=True)
        end.record()
    assert x.is_pinned()
    assert start.elapsed_time(end) >= 0
    assert (start.device, torch.npu.Event().device) == (stream.device, None)
    assert torch.npu.memory_allocated(torch.npu.device(0)) == torch.npu.memory_allocated()
    assert torch.npu.memory_allocated() - before == moved.nbytes


def test_other_layouts_and_copy_on_write():
    x = npu(3, 3)
    assert_close(x.to_sparse().to_dense() + x.to_sparse_csr().to_dense(), 2 * x)
    assert_close(
        torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).flip(0).dequantize(),
        x.flip(0),
        atol=0.06,
        rtol=0,
    )
    copy, before = x._lazy_clone(), x.clone()
    x += 1
    copy += 2
    assert_close((x, copy), (before + 1, before + 2))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor", "npugraphs"])
def test_compiled_mask_assignment_equals_eager(backend):
    def assign(x, mask, value):
        y = x.clone()
        y[mask] = value
        return y.sin() * x

    torch.compiler.reset()
    x, value = npu(4, 5, requires_grad=True), npu((), requires_grad=True)
    outs = [f(x, x > 0, value) for f in (assign, torch.compile(assign, backend=backend))]
    assert_close(*([out, *torch.autograd.grad(out.sum(), (x, value))] for out in outs))


def test_a_compiled_concatenation_equals_eager():
    def join(x, y):
        return torch.cat([x.relu(), y.tanh()], 1).sigmoid()

    x, y = npu(3, 5), npu(3, 7)
    assert_close(torch.compile(join)(x, y), join(x, y))


def test_streams_and_events_do_not_break_a_graph():
    def on_the_side(x):
        side, done = torch.npu.Stream(), torch.npu.Event()
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            x = x + 1
        done.record(side)
        done.synchronize()
        return x.cos()

    x = npu(3)
    assert_close(torch.compile(on_the_side, backend="eager", fullgraph=True)(x), (x + 1).cos())


def test_an_event_is_not_timed_unless_it_was_made_so():
    start, end = torch.npu.Event(), torch.npu.Event()
    start.record()
    end.record()
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(end)


def test_pinning_memory_is_a_use_of_the_device():
    before = torch.npu.kernel_launches()
    torch.ones(2).pin_memory()
    assert torch.npu.kernel_launches() > before


def test_a_compiled_checkpoint_repeats_its_dropout():
    def f(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: torch.dropout(x, 0.5, True).sin(), x, use_reentrant=False
        )

    x = npu(64, requires_grad=True)
    out = torch.compile(f, backend="aot_eager")(x)
    assert torch.autograd.grad(out.sum(), x)[0].ne(0).equal(out.ne(0))


def collective(rank, store):
    torch.npu.set_device(rank)
    backend = dist.get_default_backend_for_device("npu")
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=2)
    x = torch.full((2,), rank + 1.0, device="npu")
    dist.all_reduce(x)
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).npu(), device_ids=[rank])
    model(x * rank).sum().backward()
    assert (backend, x.tolist(), model.module.weight.grad.tolist()) == (
        "hccl",
        [3, 3],
        [[1.5, 1.5]],
    )
    mean = torch.full((2,), rank + 1.0, device="npu")
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    assert mean.tolist() == [1.5, 1.5]
    # As the group's last owner, it would wait for gloo's threads while it holds the GIL.
    del model
    gc.collect()
    dist.destroy_process_group()


def test_collectives(tmp_path):
    torch.multiprocessing.spawn(collective, (tmp_path / "store",), nprocs=2)


def test_a_limit_is_recognisable():
    with pytest.raises(NotImplementedError, match="torchgraft simulator limit"):
        torch.batch_norm_stats(npu(2, 2), 1e-5)
    with pytest.raises(NotImplementedError, match=r"simulator limit: .*'Half'"):
        torch.geqrf(npu(2, 2).half())


@pytest.mark.parametrize("kind", ["values", "gradient", "dtype", "cpu"])
def test_a_fault_spoils_its_op_until_it_is_withdrawn(kind):
    x = npu(3, requires_grad=True)

    def results():
        out = x.exp()
        return [out, *(torch.autograd.grad(out.sum(), x) if kind == "gradient" else ())]

    sound = results()
    with Fault("exp", kind) as fault, pytest.raises(AssertionError):
        assert_close(results(), sound)
    assert fault.fired
    assert_close(results(), sound)


def test_faults_of_one_op_each_keep_to_their_dtype():
    x = torch.ones(2, device="npu")
    with Fault("neg", "values", torch.float16), Fault("neg", "unsupported", torch.int32):
        assert x.neg().tolist() == [-1, -1]
        assert x.half().neg().tolist() != [-1, -1]
        with pytest.raises(RuntimeError, match="not implemented for DT_INT32"):
            x.int().neg()


def test_a_strided_fault_spares_contiguous_inputs():
    x = torch.ones(2, 3, device="npu")
    with Fault("neg", "strided"):
        assert x.neg().sum().item() == -6
        assert x.t().neg().sum().item() != -6


@pytest.mark.parametrize(
    ("triggers", "struck", "spared"),
    [
        ("transposed", "x.mT + 1", "x[..., ::2] + 1"),
        ("channels-last", "x.to(memory_format=torch.channels_last) + 1", "x.mT + 1"),
        ("offset", "x[1:] + 1", "x[:1] + 1"),
        ("0-dim", "x.sum() + 1", "x + 1"),
        ("cpu-scalar", "x + torch.tensor(1.0)", "x + 1"),
        ("size:4", "x + 1", "x[..., :4] + 1"),
        ("elements:60", "x + 1", "x[0] + 1"),
        ("nan", "(-x).log() + 1", "x / 0 + 1"),
        ("inf", "x / 0 + 1", "x + 1"),
        ("value:1e3", "x * -2000 + 1", "x / 0 + 1"),
        ("given:alpha", "x.add(x, alpha=2)", "x.add(x, alpha=1.0)"),
        ("negative-argument", "x.add(x, alpha=-2)", "x.add(-x)"),
        ("earlier-call", "x + 2", "(x + 1, x + 1, x[0] + 2)"),
        ("out@offset", "torch.add(x[0], 1, out=x[1])", "torch.add(x[1], 1, out=x[0])"),
    ],
)
def test_a_narrow_fault_strikes_only_calls_with_its_triggers(triggers, struck, spared):
    names = {"torch": torch, "x": torch.ones(2, 3, 4, 5, device="npu")}
    with Fault("add", f"values@{triggers}") as fault:
        eval(spared, names)
        assert not fault.fired
        eval(struck, names)
        assert fault.fired


def test_faults_that_leave_most_of_the_result_right():
    x = torch.tensor([1.0, 1.001, 2.0, 2.0], device="npu")
    with Fault("neg", "tail"):
        assert (x.neg() == x * -1).tolist() == [True, True, True, False]
    with Fault("neg", "precision"):
        assert x.neg().tolist() == [-1, -1, -2, -2]
    with Fault("neg_", "overrun"):
        assert (x[2:3].neg_().item(), x[3].item()) == (-2, 3.25)
    with Fault("neg", "input"):
        assert (x[:1].neg().item(), x[0].item()) == (-1, 1.875)
    with Fault("index_select", "silent"):
        assert x.index_select(0, torch.tensor([9], device="npu")).item() == 1.875


def test_a_fallback_is_right_and_warns_once():
    x = torch.ones(2, device="npu")
    with Fault("neg", "fallback"), pytest.warns(match="'aten::neg' .* fall back") as warned:
        assert x.neg().tolist() == x.neg().tolist() == [-1, -1]
    assert len(warned) == 1


def test_a_dtype_can_be_unsupported():
    set_dtype_supported(torch.float64, False)
    try:
        with pytest.raises(RuntimeError, match=r"(?i)double|float64"):
            npu(1).double() + 1
    finally:
        set_dtype_supported(torch.float64, True)


def test_dtype_cast():
    x = npu(3, dtype=torch.complex128, requires_grad=True)
    cast = torch_npu.npu_dtype_cast(x, torch.complex64)
    assert "NpuDtypeCastBackward" in cast.grad_fn.name()
    assert torch.autograd.gradgradcheck(
        lambda x: torch_npu.npu_dtype_cast(x * x, torch.complex128), x
    )


def test_the_autograd_fallback():
    x, mode = npu(2, 2, requires_grad=True), torch._C._get_autograd_fallback_mode()
    try:
        torch._C._set_autograd_fallback_mode("nothing")
        with pytest.raises(RuntimeError, match="does not require grad"):
            torch_npu.npu_pad(x, [1, 1, 1, 1]).sum().backward()
        torch._C._set_autograd_fallback_mode("warn")
        with pytest.warns(UserWarning, match="autograd kernel was not registered"):
            torch_npu.npu_pad(x, [1, 1, 1, 1]).sum().backward()
    finally:
        torch._C._set_autograd_fallback_mode(mode)


if hasattr(torch.Tensor, "names"):  # newer releases have no named tensors

    def test_mode_by_name_has_a_gradient():
        x = torch.tensor([3.0, 1.0, 3.0], device="npu", names=("N",), requires_grad=True)
        x.mode("N").values.backward()
        assert x.grad.sum().item() == 1
