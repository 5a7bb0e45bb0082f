"""Run by `test_judge.py`, on the simulator. A "kernel" here is another way to compute a call."""

import math

import pytest
import torch
import torch.nn.functional as F
from torchgraft_target.ops.judge import Answer, Flaw, Reference, with_gradients

HALVES = [torch.float16, torch.bfloat16]
FLOATS = [*HALVES, torch.float32, torch.float64]


def randn(*shape, dtype=torch.float32, scale=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(shape, generator=generator, dtype=torch.float64) * scale).to(dtype)


def judged(function, kernel, *inputs):
    return Reference(function, inputs).judge(kernel(*inputs))


def on_device(function, kernel, *inputs):
    """Checks a call for which the device runs `kernel`."""

    def either(*given):
        return (function if given[0].is_cpu else kernel)(*given)

    return Reference(either, inputs).check("npu")


def in_float32(kernel):
    def wider(*inputs):
        dtype = torch.promote_types(inputs[0].dtype, torch.float32)
        return kernel(*(each.to(dtype) for each in inputs)).to(inputs[0].dtype)

    return wider


def one_by_one(x):
    total = torch.zeros_like(x[..., 0])
    for column in x.unbind(-1):
        total = total + column
    return total


def layer_norm_by_steps(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


def softmax(x):
    return x.softmax(-1)


def total(x):
    return x.sum(-1)


def dft(x):
    steps = torch.arange(x.shape[-1], dtype=torch.float64)
    angles = -2 * math.pi * (steps.outer(steps) % len(steps)) / len(steps)
    return torch.complex(x @ angles.cos().to(x.dtype), x @ angles.sin().to(x.dtype))


SOUND = {
    "sum in another order": (total, in_float32(one_by_one), [(6, 3000)]),
    "sum of positive terms": (
        lambda x: total(x.abs()),
        in_float32(lambda x: one_by_one(x.abs())),
        [(6, 3000)],
    ),
    "matmul by products": (
        torch.mm,
        lambda a, b: (a.unsqueeze(1) * b.T).sum(-1),
        [(20, 300), (300, 20)],
    ),
    "convolution by unfolding": (
        F.conv2d,
        lambda x, w: (w.flatten(1) @ F.unfold(x, 3)).unflatten(-1, (6, 6)),
        [(2, 16, 8, 8), (4, 16, 3, 3)],
    ),
    "gelu by steps": (F.gelu, lambda x: x * 0.5 * (1 + (x * 0.5**0.5).erf()), [(2000,)]),
    "exp by exp2": (torch.exp, in_float32(lambda x: (x * math.log2(math.e)).exp2()), [(2000,)]),
    "softmax by its logarithm": (softmax, in_float32(lambda x: x.log_softmax(-1).exp()), [(9, 99)]),
    "layer norm by steps": (layer_norm, layer_norm_by_steps, [(30, 40)]),
    "division by a reciprocal": (torch.div, lambda a, b: a * (1 / b), [(500,), (500,)]),
    "a third by a product": (lambda x: x / 3 + 0.5, lambda x: x * (1 / 3) + 0.5, [(5000,)]),
    "lerp by steps": (torch.lerp, lambda a, b, w: a + w * (b - a), [(900,)] * 3),
    "cumsum by a matrix": (
        lambda x: x.cumsum(-1),
        lambda x: x @ x.new_ones(200, 200).triu(),
        [(5, 200)],
    ),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", SOUND)
def test_another_sound_kernel_is_not_blamed(name, dtype):
    function, kernel, shapes = SOUND[name]
    inputs = [randn(*shape, dtype=dtype, scale=3, seed=n) for n, shape in enumerate(shapes)]
    verdict = judged(function, kernel, *inputs)
    assert verdict.is_sound, verdict.why


@pytest.mark.parametrize("size", [1, 2, 40])
def test_cancellation_near_zero_is_not_blamed(size):
    x = randn(30, size).requires_grad_()
    verdict = judged(with_gradients(layer_norm), with_gradients(layer_norm_by_steps), x)
    assert verdict.is_sound, verdict.why


def test_torchs_own_two_forms_may_disagree_on_infinity():
    x = torch.tensor([1.0, -math.inf, 2.0])
    assert judged(torch.var_mean, lambda x: (x.var(), x.mean()), x).is_sound


def test_a_transform_spreads_its_error():
    assert judged(torch.fft.fft, dft, torch.ones(3, 64) + randn(3, 1)).is_sound


def tf32(x):
    return (x.view(torch.int32) & -8192).view(torch.float32)


def next_up(x):
    return x.nextafter(x + 1)


def truncated(x):
    return (x.view(torch.int32) & -65536).view(torch.float32).bfloat16()


X = randn(20, 64)
SLIGHTLY_WRONG = {
    "exp off by 5e-5": (torch.exp, lambda x: x.exp() * (1 + 5e-5), X),
    "float64 in float32": (torch.atan, lambda x: x.float().atan().double(), X.double()),
    "float32 in float16": (torch.tanh, lambda x: x.half().tanh().float(), X),
    "matmul in tf32": (lambda x: x @ x.T, lambda x: tf32(x) @ tf32(x).T, X),
    "gelu by tanh": (F.gelu, lambda x: F.gelu(x, approximate="tanh"), X),
    "log1p by log": (torch.log1p, lambda x: (1 + x).log(), X * 1e-6),
    "biased variance": (torch.var, lambda x: x.var(correction=0), X),
    "another epsilon": (layer_norm, lambda x: F.layer_norm(x, [64], eps=1e-3), X),
    "a mean rounded to half": (layer_norm, layer_norm_by_steps, (X * 2 + 600).half()),
    "a term left out": (total, lambda x: total(x[:, 1:]), randn(4, 5000)),
    "sum in bfloat16": (total, one_by_one, randn(4, 4000).abs().bfloat16()),
    "softmax of zeros": (softmax, torch.zeros_like, randn(4096).bfloat16()),
    "half softmax of zeros": (softmax, torch.zeros_like, randn(50000).half()),
    "float16 off by 1%": (torch.sigmoid, lambda x: x.sigmoid() * 1.01, X.half()),
    "small beside large": (torch.exp, lambda x: x.exp() + 1e-4, torch.tensor([80.0, -3.0])),
    "abs off by a bit": (torch.abs, lambda x: next_up(x.abs()), X),
    "nextafter stands still": (next_up, torch.clone, X.bfloat16()),
    "the other side of a step": (
        lambda x: torch.ops.aten.hardswish_backward(torch.ones_like(x), x),
        lambda x: torch.ops.aten.hardswish_backward(torch.ones_like(x), x).mul(-1).add(2.5),
        torch.tensor([3.0]),
    ),
    "max off by a bit": (torch.max, lambda x: next_up(x.max()), X),
    "flip off by a bit": (torch.fliplr, lambda x: next_up(x.fliplr()), X.double()),
    "a bound off by a bit": (lambda x: x.clamp(max=0.5), lambda x: x.clamp(max=0.5000001), X),
    "a cast that truncates": (lambda x: x.to(torch.bfloat16), truncated, X),
    "integers through float": (
        torch.abs,
        lambda x: x.float().abs().long(),
        torch.tensor(2**24 + 1),
    ),
    "NaN is lost": (torch.relu, lambda x: x.nan_to_num().relu(), torch.tensor([1, math.nan])),
    "overflow saturates": (torch.exp, lambda x: x.exp().nan_to_num(), torch.tensor([12.0]).half()),
    "softmax overflows": (softmax, lambda x: x.exp() / x.exp().sum(), torch.tensor([99.0, 98.0])),
    "a large sine": (torch.sin, lambda x: (x % (2 * math.pi)).sin(), torch.tensor([1e7])),
}


@pytest.mark.parametrize("name", SLIGHTLY_WRONG)
def test_a_small_error_is_found(name):
    verdict = judged(*SLIGHTLY_WRONG[name])
    assert verdict.flaw is Flaw.VALUES, verdict.why
    limits = {"rtol": verdict.rtol, "atol": verdict.atol, "equal_nan": True}
    with pytest.raises(AssertionError):
        torch.testing.assert_close(verdict.got, verdict.expected, **limits)


def test_an_op_that_rounds_is_not_exact_where_it_happens_to_be():
    assert judged(torch.exp, lambda x: next_up(x.exp()), torch.zeros(3)).is_sound
    assert judged(torch.sqrt, lambda x: next_up(x.sqrt()), torch.tensor(4.0)).is_sound


@pytest.mark.parametrize(
    ("function", "indices", "is_sound"),
    [
        (torch.sort, [1, 0, 2], True),
        (torch.sort, [0, 0, 2], False),
        (torch.sort, [2, 1, 0], False),
        (lambda x: x.sort(stable=True), [1, 0, 2], False),
        (lambda x: x.cummax(0), [0, 0, 2], True),
        (lambda x: x.cummax(0), [1, 1, 2], False),
        (lambda x: x.min(0), 1, False),  # torch promises the first
    ],
)
def test_ties_may_fall_either_way(function, indices, is_sound):
    x = torch.tensor([1.0, 1.0, 2.0])
    verdict = Reference(function, [x]).judge((function(x)[0], torch.tensor(indices)))
    assert (verdict.is_sound, verdict.is_wrong) == (is_sound, not is_sound)


def test_what_follows_from_a_tie_is_unknown():
    x = torch.tensor([1.0, 1.0, 2.0], requires_grad=True)
    reference = Reference(with_gradients(torch.sort), [x])
    verdict = reference.judge([reference.results[0][[1, 0, 2]]])
    assert verdict.answer is Answer.UNKNOWN
    assert verdict.why == "could not compare, because it depends on which right answer sort gives"
    with pytest.raises(TypeError):
        bool(verdict)


def test_a_cast_out_of_range_is_unknown():
    def saturating(x):
        return x.nan_to_num().clamp(-128, 127).char()

    assert judged(torch.Tensor.char, saturating, torch.tensor([300.0])).answer is Answer.UNKNOWN
    assert judged(torch.Tensor.char, lambda x: x.round().char(), torch.tensor([1.7])).is_wrong


@pytest.mark.parametrize(
    "write",
    [
        lambda x, index, values: x.scatter(0, index, values),
        lambda x, index, values: x.index_put_([index], values),
        lambda x, index, values: x.index_copy(0, index, values),
        torch.put,
    ],
)
def test_of_two_writes_to_one_element_either_may_win(write):
    reference = Reference(write, [torch.zeros(3), torch.tensor([0, 0, 1]), torch.arange(1.0, 4)])
    assert reference.judge(torch.tensor([1.0, 3, 0])).answer is Answer.UNKNOWN
    assert reference.judge(torch.tensor([1.0, 0, 3])).is_wrong


def test_the_factors_of_an_empty_matrix_are_judged():
    svd = Reference(torch.linalg.svd, [torch.ones(0, 3)])
    assert svd.judge((*svd.results[:2], torch.zeros(3, 3))).is_wrong


def test_vectors_may_have_either_sign_but_values_may_not():
    matrix = randn(5, 5)
    eigh = Reference(torch.linalg.eigh, [matrix])
    values, vectors = eigh.results
    signs = torch.tensor([1, -1, 1, -1, -1])
    assert eigh.judge((values, vectors * signs)).is_sound
    assert eigh.judge((values * signs, vectors)).is_wrong
    assert eigh.judge((values, vectors * signs[:, None])).is_wrong
    svd = Reference(torch.linalg.svd, [matrix])
    left, sizes, right = svd.results
    assert svd.judge((left * signs, sizes, right * signs[:, None])).is_sound
    assert svd.judge((left * signs, sizes, right)).is_wrong
    assert Reference(torch.svd, [matrix]).judge((left * signs, sizes, right.T * signs)).is_sound
    eig = Reference(torch.linalg.eig, [matrix])
    assert eig.judge([each.flip(-1) for each in eig.results]).is_sound
    assert judged(torch.linalg.pinv, lambda x: x.pinverse() * 1.01, matrix).is_wrong


def test_random_numbers_differ_but_not_their_distribution():
    x, state = torch.ones(50), torch.get_rng_state()
    assert Reference(F.dropout, [x]).is_random
    assert torch.equal(state, torch.get_rng_state())
    assert Reference(F.dropout, [x]).check("npu", draws=True).is_sound

    def unscaled(x):
        return F.dropout(x) * (1 if x.is_cpu else 0.5)

    assert Reference(unscaled, [x]).check("npu", draws=True).is_wrong


def test_new_memory_may_hold_anything():
    for dtype in (torch.float32, torch.int32):
        assert judged(torch.empty_like, torch.ones_like, torch.ones(9, dtype=dtype)).is_sound
    assert judged(torch.empty_like, lambda x: x[1:], torch.ones(9)).flaw is Flaw.SHAPE
    assert judged(torch.empty_like, torch.Tensor.half, torch.ones(9)).flaw is Flaw.DTYPE


def test_inputs_stay_as_they_were():
    x = randn(4)
    verdict = on_device(torch.exp, lambda x: x.exp_().clone(), x)
    assert (verdict.flaw, verdict.path, verdict.in_inputs) == (Flaw.INPUT, (0, 0), True)
    assert torch.equal(x, randn(4))
    assert on_device(torch.exp_, torch.exp_, x).answer is Answer.SAME
    assert on_device(torch.exp_, torch.exp, x).flaw is Flaw.VALUES


def test_memory_around_an_output_is_untouched():
    def spills(out):
        out.as_strided([1], [1], 1).fill_(7)
        return out.zero_()

    out = torch.ones(8)[::2]
    assert on_device(torch.zero_, torch.zero_, out).answer is Answer.SAME
    assert on_device(torch.zero_, spills, out).flaw is Flaw.MEMORY


def test_the_device_raises_where_the_cpu_does():
    def fifth(x):
        return x[4]

    x = torch.ones(3)
    assert on_device(fifth, fifth, x).answer is Answer.SAME
    assert on_device(fifth, torch.sum, x).flaw is Flaw.NOT_RAISED
    assert on_device(torch.sum, fifth, x).flaw is Flaw.RAISED
    assert on_device(torch.linalg.det, torch.sum, torch.eye(2).half()).answer is Answer.UNKNOWN


class Remote(torch.Tensor):
    """Has no storage, and gives its values only to `cpu()`."""

    def __new__(cls, compute):
        tensor = torch.Tensor._make_wrapper_subclass(cls, [3], device="meta")
        tensor.cpu = compute
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def test_a_lazy_tensor_is_asked_only_for_its_values():
    reference = Reference(torch.neg, [torch.ones(3)])
    assert reference.judge(Remote(lambda: -torch.ones(3))).answer is Answer.SAME
    assert reference.judge(Remote(lambda: torch.ones(3))).flaw is Flaw.VALUES
    assert reference.judge(Remote(lambda: 1 / 0)).flaw is Flaw.RAISED


def test_a_module_is_an_input_with_its_parameters_and_buffers():
    def forward(module, x):
        return module(x)

    def without_update(module, x):
        return F.batch_norm(x, None, None, module.weight, module.bias, training=True)

    reference = Reference(forward, [torch.nn.BatchNorm1d(64), X])
    assert reference.check("npu").answer is Answer.SAME
    assert reference.check("npu", function=without_update).path == (0, 0, "running_mean")


def test_an_equal_result_needs_one_run_on_the_cpu():
    runs = []
    assert Reference(lambda x: runs.append(x.device.type) or x.exp(), [X]).check("npu").is_sound
    assert runs == ["cpu", "npu"]


@pytest.mark.parametrize("function", [torch.sign, torch.floor, torch.log, torch.relu])
def test_a_device_may_take_subnormal_inputs_for_zero_but_not_those_of_float16(function):
    def flushing(x):
        return function(torch.where(x.abs() < torch.finfo(x.dtype).tiny, x * 0, x))

    for dtype, is_right in ((torch.float32, True), (torch.float16, False)):
        x = torch.tensor([0.25, -0.25, 8], dtype=dtype) * torch.finfo(dtype).tiny
        assert judged(function, flushing, x).is_sound == is_right
        assert judged(function, lambda x: flushing(x) + 1, x).is_wrong


@pytest.mark.parametrize(
    ("function", "kernel", "shape"),
    [
        (lambda x, w: x.lerp(x.flip(0), w), lambda x, w: x + w * (x.flip(0) - x), [50]),
        (
            lambda x, p: torch.linalg.vector_norm(x, 3 * p, 1),
            lambda x, p: x.abs().pow(3).sum(1).pow(1 / 3),
            [50, 1],
        ),
        (lambda x, _: F.logsigmoid(x), lambda x, _: -(1 + (-x).exp()).log(), [500]),
    ],
)
def test_a_kernel_needs_none_of_the_cpus_shortcuts(function, kernel, shape):
    x = randn(*shape, scale=3)
    assert not torch.equal(function(x, 1), kernel(x, 1))
    assert judged(function, kernel, x, 1).is_sound
    assert judged(function, lambda *given: kernel(*given) * 1.001, x, 1).is_wrong


def test_small_results_must_be_right_where_all_are_small():
    assert judged(torch.log1p, lambda x: (1 + x).log(), randn(50, scale=1e-4)).is_wrong
