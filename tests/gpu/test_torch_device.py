"""lowbit with PyTorch's tensors, streams and graphs, on a real GPU."""

import copy
import io

import numpy as np
import pytest

import lowbit

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
if not torch.cuda.is_available():
    pytest.skip("PyTorch finds no GPU", allow_module_level=True)

from lowbit.torch import Embedding, Linear, QuantizedWeight, quantize_  # noqa: E402

KIND = "cuda" if torch.version.hip is None else "rocm"
FORMAT = "int4:group=32"
TOKENS = torch.tensor([[3, 1, 4, 1], [2, 7, 1, 8]])
# PyTorch warns of its own deprecations.
pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture(autouse=True)
def no_fault_is_left():
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
    lowbit.synchronize()


@pytest.fixture
def table():
    """A quantized matrix on the GPU, and its values there."""
    q = lowbit.quantize(torch.randn(256, 512), FORMAT)
    return q.to(KIND), torch.from_numpy(lowbit.dequantize(q)).cuda()


def hold_up(stream):
    """Keeps a stream busy for some tens of milliseconds, so that a missing wait shows."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)


def assert_near(found, expected):
    """Within what f16 operands or results may lose."""
    bound = 5e-3 * float(expected.abs().max())
    torch.testing.assert_close(found.float().cpu(), expected.float().cpu(), atol=bound, rtol=0)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(96, 256)
        self.bags = torch.nn.EmbeddingBag(96, 256)
        self.head = torch.nn.Linear(256, 96)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        return self.head(self.words(tokens[:, 0]) + self.bags(tokens))


def quantized_model(format=FORMAT, **options):
    return quantize_(Model(), format, **options).requires_grad_(False)


# ---- The package itself ----


def test_tensors_pass_both_ways_with_no_copy(table):
    q, values = table
    x, out = torch.randn(8, 512, device="cuda").half(), torch.empty(8, 256, device="cuda")
    y = lowbit.matmul(x, q, out=out)
    assert torch.from_dlpack(y).data_ptr() == out.data_ptr()
    assert_near(out, x.float() @ values.T)


@pytest.mark.parametrize("reader", ["dlpack", "numpy", "lowbit"])
def test_a_result_is_waited_for_outside_its_streams_block(table, reader):
    q, values = table
    stream = torch.cuda.Stream()
    hold_up(stream)
    with lowbit.stream(stream):
        y = lowbit.dequantize(q)
    if reader == "lowbit":
        y = lowbit.dequantize(lowbit.quantize(y, "int8"))
    found = torch.from_numpy(y.numpy()) if reader == "numpy" else torch.from_dlpack(y)
    torch.testing.assert_close(found.cpu(), values.cpu(), atol=0.02 * (reader == "lowbit"), rtol=0)


def test_a_temporary_input_is_not_reused_under_a_kernel(table):
    q, values = table
    stream = torch.cuda.Stream()
    hold_up(stream)
    with lowbit.stream(stream):
        y = lowbit.matmul(torch.ones(8, 512, device="cuda"), q)
    others = [torch.zeros(8, 512, device="cuda") for _ in range(8)]
    assert_near(torch.from_dlpack(y), values.sum(1).expand(8, 256))
    assert not any(other.any() for other in others)


def test_a_result_is_not_reused_under_pytorchs_kernel(table):
    q, values = table
    stream, zeros = torch.cuda.Stream(), lowbit.quantize(torch.zeros(256, 512), FORMAT).to(KIND)
    hold_up(stream)
    with torch.cuda.stream(stream):
        seen = torch.from_dlpack(lowbit.dequantize(q)).clone()
    assert not lowbit.dequantize(zeros).numpy().any()
    stream.synchronize()
    assert torch.equal(seen, values)


def test_calls_are_captured_with_their_results(table):
    q, values = table
    x, graph = torch.zeros(8, 512, device="cuda").half(), torch.cuda.CUDAGraph()
    older = [lowbit.dequantize(q)]
    with torch.cuda.graph(graph), lowbit.stream(torch.cuda.current_stream()):
        older.clear()
        y = lowbit.matmul(x, lowbit.quantize(lowbit.dequantize(q), "int8"))
    rounded = torch.from_dlpack(lowbit.dequantize(lowbit.quantize(values, "int8")))
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_near(torch.from_numpy(y.numpy()), x.float() @ rounded.T)


def test_each_stream_has_its_own_faults(table):
    q, _ = table
    faulty, sound = torch.cuda.Stream(), torch.cuda.Stream()
    with lowbit.stream(faulty):
        lowbit.embedding(q, torch.tensor([256], device="cuda"))
    faulty.synchronize()
    with lowbit.stream(sound):
        lowbit.synchronize(KIND, other_streams=False)
    with lowbit.stream(faulty), pytest.raises(lowbit.Error, match="is 256, which names no row"):
        lowbit.synchronize(KIND)


# ---- lowbit.torch ----


@pytest.mark.parametrize("format", [FORMAT, "q4_k", "mx4", "fp8_e4m3", "fp8_e4m3:group=128x128"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_model_goes_to_the_gpu_and_back(format, dtype):
    model = quantized_model(format, activations="float")
    expected = model(TOKENS)
    on_gpu = copy.deepcopy(model).to("cuda", dtype)
    with lowbit.trace() as kernels:
        found = on_gpu(TOKENS.cuda())
    assert [name.rpartition(".")[2] for name in kernels] == [KIND] * 3
    assert (found.is_cuda, found.dtype) == (True, dtype)
    assert_near(found, expected)
    assert torch.equal(model.cuda().cpu()(TOKENS), expected)


@pytest.mark.parametrize("format", lowbit.formats())
def test_prepacked_weights_keep_their_bytes(format):
    q = lowbit.quantize(torch.randn(130, 512), format)
    saved = QuantizedWeight(q, prepack=True).cuda().state_dict()
    for key, plane in QuantizedWeight(q).state_dict().items():
        assert torch.equal(saved[key].cpu(), plane), key


def test_a_model_on_the_gpu_is_quantized_saved_and_pickled():
    model = quantize_(Model().cuda(), FORMAT).requires_grad_(False)
    assert model.head.activations == "float"
    expected, other, pickled = model(TOKENS.cuda()), quantized_model().cuda(), io.BytesIO()
    other.load_state_dict(model.state_dict())
    torch.save(model, pickled)
    opened = {
        place: torch.load(io.BytesIO(pickled.getvalue()), place, weights_only=False)
        for place in ("cuda", "cpu")
    }
    assert opened["cpu"].head.activations == "int8"
    for same in (other, opened["cuda"], opened["cpu"].cuda()):
        assert torch.equal(same(TOKENS.cuda()), expected)


def test_a_layer_runs_on_pytorchs_current_stream(table):
    q, values = table
    layer, x = Linear(q), torch.zeros(8, 512, device="cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    hold_up(stream)
    with torch.cuda.stream(stream):
        y = layer(x.fill_(1)).clone()
    stream.synchronize()
    assert_near(y, values.sum(1).expand(8, 256))


def test_weights_are_in_pytorchs_memory():
    weight = QuantizedWeight(lowbit.quantize(torch.randn(1024, 1024), "int8"), prepack=True)
    before = torch.cuda.memory_allocated()
    weight.cuda()
    assert torch.cuda.memory_allocated() - before >= 1024 * 1024


@pytest.mark.parametrize("format", [FORMAT, "fp8_e4m3"])
def test_a_models_first_call_is_captured(format):
    model, tokens, graph = quantized_model(format).cuda(), TOKENS.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(tokens)
    for _ in range(2):
        tokens += 1
        graph.replay()
        assert torch.equal(y, model(tokens))


@pytest.mark.parametrize("prepack", [False, True])
def test_the_operators_trace_into_one_graph(prepack):
    model, tokens = quantized_model(prepack=prepack).cuda(), TOKENS.cuda()
    # Inductor would need a compiler, and adds nothing to lowbit's side.
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(tokens), model(tokens))


def test_gradients_pass_through_a_linear_layer(table):
    q, values = table
    x = torch.randn(5, 512, device="cuda", requires_grad=True)
    Linear(q)(x).sum().backward()
    assert_near(x.grad, values.sum(0).expand(5, 512))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_layer_runs_on_a_gpu_that_is_not_the_current_one():
    q = lowbit.quantize(torch.randn(16, 64), FORMAT)
    rows = Embedding(QuantizedWeight(q, prepack=True)).cuda(0).cuda(1)(TOKENS.cuda(1))
    assert (rows.device.index, torch.cuda.current_device()) == (1, 0)
    np.testing.assert_array_equal(rows.cpu().numpy(), lowbit.embedding(q, TOKENS))
