"""lowbit.torch on a GPU, with the shim for its kernels and a stand-in for PyTorch's side.

tests/gpu/test_torch_device.py has what needs a real one.
"""

import pickle

import pytest
import torch
from stand_in_gpu import GPU, StandInGpu
from torch import nn

import lowbit
import simt
from lowbit import _releases
from lowbit._device_memory import BorrowedMemory
from lowbit.torch import Embedding, EmbeddingBag, Linear, QuantizedWeight, quantize_

TOKENS = torch.tensor([[3, 1, 4, 1], [2, 7, 1, 8]])


@pytest.fixture
def gpu(build, monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this machine has a real GPU, which the stand-in would be confused with")
    monkeypatch.setenv("LOWBIT_MODULE_PATH", str(build / "tests/simt/sm_89"))
    lowbit.device_name("cuda")
    with torch.no_grad(), StandInGpu(monkeypatch) as stand_in:
        yield stand_in


class Model(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.words = nn.Embedding(16, 64)
        self.bags = nn.EmbeddingBag(16, 64)
        self.head = nn.Linear(64, 16)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        return self.head(self.words(tokens[:, 0]) + self.bags(tokens))


def assert_same_state(found, expected):
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        assert torch.equal(found[key].cpu(), tensor.cpu()), key


@pytest.mark.parametrize("prepack", [False, True])
def test_a_model_goes_to_a_gpu_and_back(gpu, prepack):
    model = quantize_(Model(), "int4:group=32", activations="float", prepack=prepack)
    expected, state = model(TOKENS), model.state_dict()
    model.to("cuda")
    assert model.head.weight is model.words.weight
    assert (model.head.weight.device, model.head.weight.q.prepacked) == (GPU, prepack)
    with lowbit.trace() as kernels:
        found = model(TOKENS.cuda())
    assert [name.rpartition(".")[2] for name in kernels] == ["cuda"] * 3
    assert found.device == GPU
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert model.state_dict()["head.weight.data"].device == GPU
    assert_same_state(model.state_dict(), state)
    assert torch.equal(model.cpu()(TOKENS), expected)


SPANNING_ROWS = ["fp8_e4m3:group=tensor", "fp8_e4m3:group=128x128", "deepspeed:group=2,axis=0"]


@pytest.mark.parametrize("format", [*lowbit.formats(), *SPANNING_ROWS, "mxfp4:swizzled=yes"])
def test_prepacked_weights_keep_their_bytes_on_a_gpu(gpu, format):
    options = {"tensor_scale": "auto"} if format == "nvfp4" else {}
    q = lowbit.quantize(torch.randn(4, 256), format, **options)
    state = QuantizedWeight(q).state_dict()
    weight = QuantizedWeight(q, prepack=True).cuda()
    if format in SPANNING_ROWS:
        assert not weight.q.prepacked
    assert_same_state(weight.state_dict(), state)
    assert weight.cpu().q.prepacked
    assert_same_state(weight.state_dict(), state)


def test_a_state_dict_loads_on_the_models_device(gpu):
    source, model = quantize_(Model(0), "q4_0"), quantize_(Model(1).cuda(), "q4_0")
    assert model.head.weight.device == GPU
    model.load_state_dict(source.state_dict())
    assert model.head.weight.q.device == "cuda:0"
    assert_same_state(model.state_dict(), source.state_dict())


def test_a_pickle_from_a_gpu_opens_on_a_cpu(gpu):
    model = quantize_(Model(), "int4:group=32")
    expected = model(TOKENS)
    # The stand-in's tensors are saved as the CPU's, as if map_location had said so.
    assert torch.equal(pickle.loads(pickle.dumps(model.cuda()))(TOKENS), expected)


def test_default_activations_follow_the_device_and_chosen_ones_stay(gpu):
    usual, fp8 = quantize_(Model(), "int4"), quantize_(Model(), "fp8_e4m3")
    chosen, changed = quantize_(Model(), "int4", activations="int8"), quantize_(Model(), "int4")
    changed.head.activations = "float"
    models = (usual, fp8, chosen, changed)
    assert [m.cuda().head.activations for m in models] == ["float", "fp8", "int8", "float"]
    assert [m.cpu().head.activations for m in models] == ["int8", "fp8", "int8", "float"]


def test_calls_use_pytorchs_stream_and_allocator_alone(gpu):
    layer = Linear(lowbit.quantize(torch.randn(32, 64), "fp8_e4m3"), activations="fp8")
    x = torch.randn(24, 64)
    expected = layer(x)
    layer, x = layer.cuda(), x.cuda()
    gpu.stream, gpu.sizes, other, graph = simt.new_stream(), [], simt.new_stream(), simt.Graph()
    simt.probe().last_bytes = 0
    with graph.capturing(gpu.stream), lowbit.stream(other):
        y = layer(x)
    assert simt.probe().last_bytes == 0
    assert len(gpu.sizes) == 2  # the result and a workspace
    graph.launch(gpu.stream)
    torch.testing.assert_close(y.cpu(), expected, atol=1e-3, rtol=1e-3)
    for stream in (gpu.stream, other):
        simt.destroy(stream)


@pytest.mark.parametrize("prepack", [False, True])
def test_a_module_takes_a_tensor_that_lowbit_put_on_a_gpu(gpu, prepack):
    q = lowbit.quantize(torch.randn(16, 64), "fbgemm")
    table = Embedding(lowbit.prepack(q.to("cuda")) if prepack else q.to("cuda"))
    assert torch.equal(table(TOKENS.cuda()).cpu(), Embedding(q)(TOKENS))


def test_pytorchs_input_is_held_only_for_another_stream(gpu, monkeypatch):
    held = []
    monkeypatch.setattr(_releases, "release_after", lambda _, dropped: held.append(dropped))
    x, other = torch.zeros(4).cuda(), simt.new_stream()
    layout = lowbit.to_device([0], "cuda")
    for stream, count in ((gpu.stream, 0), (other, 1)):
        with lowbit.stream(stream):
            BorrowedMemory(layout._device, layout._layout, x).will_read()
        assert len(held) == count
    simt.destroy(other)


def test_bad_input_raises(gpu):
    q = lowbit.quantize(torch.randn(10, 64), "int4")
    with pytest.raises(lowbit.Error, match="x is on cpu, but the weights are on cuda:0"):
        Linear(q).cuda()(torch.randn(2, 64))
    with pytest.raises(lowbit.Error, match="indices is on cuda:0, but the weights are on cpu"):
        EmbeddingBag(q)(TOKENS.cuda())
    Embedding(q).cuda()(torch.tensor([10]).cuda())
    with pytest.raises(lowbit.Error, match="is 10, which names no row"):
        lowbit.synchronize()


@pytest.mark.parametrize("name", ["linear", "embedding", "embedding_bag"])
def test_the_operators_are_registered_for_gpus(name):
    for overload in (name, f"{name}.out"):
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"lowbit::{overload}", "CUDA")
