"""lowbit.torch, in PyTorch and in the transformers package's own models."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import lowbit
import manual
import surface
import torch_files
from lowbit.torch import Embedding, EmbeddingBag, Linear, QuantizedWeight, quantize_

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6], [2, 7, 1, 8, 2, 8, 1, 8]])


def language_model(family, seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family,
        **sizes,
        intermediate_size=96,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=0,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def logits(model):
    with torch.no_grad():
        return model(TOKENS, use_cache=False).logits


def values_of(q):
    return torch.from_numpy(lowbit.dequantize(q))


def rounded_in_place(model, format):
    """The same model in floats, with the values that quantizing gives its matrices."""
    for module in model.modules():
        if not any(
            isinstance(module, kind) for kind in (nn.Linear, nn.Embedding, transformers.Conv1D)
        ):
            continue
        if getattr(module.weight, "is_rounded", False):
            continue
        weight = (
            module.weight.data.T if isinstance(module, transformers.Conv1D) else module.weight.data
        )
        weight.copy_(values_of(lowbit.quantize(weight, format)))
        module.weight.is_rounded = True
    return model


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("format", ["int4:group=32,zeros=yes", "fp8_e4m3", "q8_0"])
def test_a_quantized_model_is_the_model_of_the_rounded_weights_and_stays_tied(family, format):
    model = quantize_(language_model(family), format, activations="float")
    assert not [name for name, parameter in model.named_parameters() if parameter.ndim == 2]
    assert model.lm_head.weight is model.get_input_embeddings().weight
    expected = logits(rounded_in_place(language_model(family), format))
    torch.testing.assert_close(logits(model), expected, atol=1e-5, rtol=1e-4)
    assert model.generate(TOKENS[:1], max_new_tokens=2, min_new_tokens=2).shape == (1, 10)


@pytest.mark.parametrize("format", ["int4:group=32", "fp8_e4m3", "nvfp4"])
def test_a_model_survives_a_state_dict_a_copy_and_a_pickle(format):
    options = {"tensor_scale": "auto"} if format == "nvfp4" else {}
    model, other = (quantize_(language_model("gpt2", seed), format, **options) for seed in (0, 1))
    assert not torch.equal(logits(other), logits(model))
    saved, pickled = io.BytesIO(), io.BytesIO()
    torch.save(model.state_dict(), saved)
    torch.save(model, pickled)
    other.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    for same in (other, unpickled, copy.deepcopy(model).share_memory()):
        assert torch.equal(logits(same), logits(model))
        assert same.lm_head.weight is same.transformer.wte.weight


def test_a_state_dict_of_another_format_is_refused():
    mx4, gguf = (quantize_(nn.Sequential(nn.Linear(32, 4)), name) for name in ("mx4", "gguf_mxfp4"))
    with pytest.raises(RuntimeError, match="mx4:group=32 4x32 in the checkpoint"):
        gguf.load_state_dict(mx4.state_dict())


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(96, 64)
        self.items = nn.EmbeddingBag(96, 64, mode="sum")
        self.head = nn.Linear(64, 32)

    def forward(self, tokens):
        return self.head(torch.relu(self.users(tokens[:, 0]) + self.items(tokens)))


def test_the_operators_trace_into_one_graph_and_compile():
    model = quantize_(Recommender(), "int4:group=32").requires_grad_(False)
    graphs = []

    def recording(graph, inputs):
        graphs.append(graph.code)
        return torch._inductor.compile(graph, inputs)

    compiled = torch.compile(model, backend=recording, fullgraph=True)
    for tokens in (TOKENS, TOKENS.repeat(3, 1)):
        assert torch.equal(compiled(tokens), model(tokens))
    for name in ("embedding", "embedding_bag", "linear"):
        assert f"torch.ops.lowbit.{name}(" in graphs[0]


def test_the_operators_keep_pytorchs_rules():
    # The checks copy their arguments, which prepacked weights cannot be.
    weights = QuantizedWeight(lowbit.quantize(torch.randn(32, 64), "int4")).arguments()
    checks = ("test_schema", "test_faketensor", "test_autograd_registration")
    for name, given in {
        "linear": (torch.randn(2, 3, 64, requires_grad=True), torch.randn(32), "int8"),
        "embedding": (TOKENS, torch.bfloat16),
        "embedding_bag": (TOKENS[0], torch.tensor([0, 3]), None, "max", False, 1, torch.float32),
    }.items():
        operator = getattr(torch.ops.lowbit, name).default
        assert set(
            torch.library.opcheck(operator, (*given, *weights), test_utils=checks).values()
        ) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("has_last", [False, True])
def test_bags_are_torchs(mode, has_last):
    q = lowbit.quantize(torch.randn(10, 40), "fbgemm")
    options = {"mode": mode, "include_last_offset": has_last, "padding_idx": -9}
    theirs, ours = (
        nn.EmbeddingBag.from_pretrained(values_of(q), **options),
        EmbeddingBag(q, **options),
    )
    listed = (TOKENS[0], torch.tensor([0, 3, 3, 8]), torch.randn(8) if mode == "sum" else None)
    for given in (listed, (TOKENS,)):
        torch.testing.assert_close(ours(*given), theirs(*given))


def test_gradients_pass_through_a_linear_layer():
    q = lowbit.quantize(torch.randn(32, 64), "int8")
    layer, x = Linear(q, nn.Parameter(torch.zeros(32))), torch.randn(5, 64, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, values_of(q).sum(0).expand(5, 64))
    torch.testing.assert_close(layer.bias.grad, torch.full((32,), 5.0))


def test_a_change_of_dtype_reaches_results_and_not_bytes():
    q = lowbit.quantize(torch.randn(10, 64), "torchao")
    assert torch.equal(Embedding(q).bfloat16()(TOKENS), values_of(q)[TOKENS].bfloat16())
    assert logits(quantize_(language_model("llama").bfloat16(), "int8")).dtype == torch.bfloat16


def test_what_cannot_be_quantized_is_left_whole():
    attention = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    model = nn.Sequential(nn.Linear(33, 32), attention, nn.Linear(32, 32), nn.Linear(32, 32)).eval()
    with pytest.warns(UserWarning, match="stay in floats") as caught:
        quantize_(model, "q4_0", filter_fn=lambda module, name: name != "3")
    said = " ".join(str(warning.message) for warning in caught)
    assert "cannot hold the shapes of 0.weight [32, 33]" in said
    assert "1.self_attn.in_proj_weight [96, 32]" in said
    assert [name for name, module in model.named_modules() if isinstance(module, Linear)] == ["2"]
    with torch.no_grad():
        assert model(torch.randn(1, 3, 33)).shape == (1, 3, 32)

    tied = quantize_(language_model("gpt2"), "int8", filter_fn=lambda _, name: name != "lm_head")
    assert tied.lm_head.weight is tied.transformer.wte.weight

    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    model[1].weight.data[2, 3] = torch.nan
    with pytest.raises(lowbit.Error, match=r"1.weight: .*x\[2, 3\] is NaN"):
        quantize_(model, "int4")
    assert type(model[0]) is nn.Linear


def test_bad_input_raises():
    q = lowbit.quantize(torch.randn(10, 64), "int4")
    for cause, call in {
        "63 columns": lambda: Linear(q)(torch.randn(2, 63)),
        "float64": lambda: Linear(q)(torch.randn(2, 64).double()),
        "but table has 10 rows": lambda: Embedding(q)(torch.tensor([10])),
        "a list with offsets": lambda: EmbeddingBag(q)(torch.tensor([1])),
    }.items():
        with pytest.raises(lowbit.Error, match=cause):
            call()


def test_the_manuals_example_runs():
    exec(manual.example("pytorch.md", "py"), {})


def test_what_each_release_promised_is_still_there():
    lists = Path(surface.__file__).parent.glob("*/torch.txt")
    promised = {line for path in lists for line in path.read_text().splitlines()}
    assert promised
    assert promised - set(surface.of_torch()) == set()


@pytest.mark.filterwarnings("ignore:.*stay in floats")
def test_what_was_stored_with_each_release_opens(tmp_path):
    torch_files.write(tmp_path / "today")
    for folder in [tmp_path / "today", *Path(surface.__file__).parent.glob("*/torch")]:
        expected = safetensors.torch.load_file(folder / "outputs.safetensors")
        torch.testing.assert_close(torch_files.outputs(folder), expected)
        model, statistics = torch_files.mixture_of_experts(), folder / "statistics.safetensors"
        assert logits(quantize_(model, "int4:group=32", calibration=statistics)).isfinite().all()


def test_a_layer_keeps_its_hooks_its_attributes_and_torchs_keyword():
    model, seen, x = nn.Sequential(nn.Linear(32, 4)), [], torch.randn(2, 32)
    model[0].note = "mine"
    model[0].register_forward_pre_hook(lambda _, args: seen.append("before"))
    doubling = model[0].register_forward_hook(lambda _, args, y: 2 * y)
    doubled = quantize_(model, "int8")(x)
    doubling.remove()
    assert torch.equal(2 * model[0](input=x), doubled)
    assert (seen, model[0].note) == (["before"] * 2, "mine")


def test_a_weight_reads_as_its_tensor_and_refuses_changes():
    q, x = lowbit.quantize(torch.randn(8, 64), "int4"), torch.randn(3, 64)
    weight, values = QuantizedWeight(q, prepack=True), values_of(q)
    weight.activations = "float"
    for use in (
        lambda w: w @ x.T,
        lambda w: 1 + w * 2,
        lambda w: w[2:5, ::3],
        lambda w: w[-1],
        lambda w: w.T.contiguous(),
        lambda w: w.half().sum(1),
        lambda w: torch.cat([w, w]),
        lambda w: torch.tensor([*w.size(), w.numel(), w.dim(), len(w), w.requires_grad]),
    ):
        torch.testing.assert_close(use(weight), use(values))
    assert weight.dtype == torch.float32
    with lowbit.trace() as kernels:
        torch.testing.assert_close(x @ weight.T, x @ values.T)
        torch.testing.assert_close(nn.functional.linear(x, weight), x @ values.T)
    assert [name.partition(".")[0] for name in kernels] == ["matmul"] * 2
    for change in (lambda w: w.mul_(2), nn.init.normal_, lambda w: torch.neg(values, out=w)):
        with pytest.raises(lowbit.Error, match="frozen"):
            change(weight)


@pytest.mark.parametrize("prepack", [True, False])
def test_safetensors_stores_a_tied_weight_once(prepack, tmp_path):
    model, other = (quantize_(language_model("llama", s), "int4", prepack=prepack) for s in (0, 1))
    safetensors.torch.save_model(model, tmp_path / "m.safetensors")
    names = safetensors.torch.load_file(tmp_path / "m.safetensors")
    assert sum(name.startswith(("lm_head", "model.embed")) for name in names) == 3
    safetensors.torch.load_model(other, tmp_path / "m.safetensors")
    assert torch.equal(logits(other), logits(model))


def test_a_views_flags_are_followed():
    negated = torch.randn(1, 1, dtype=torch.complex64).conj().imag
    q = lowbit.quantize(torch.ones(1, 1), "int8")
    for found in (Linear(q)(negated), torch.from_numpy(lowbit.matmul(negated, q))):
        torch.testing.assert_close(found, negated.resolve_neg())
    with pytest.raises(lowbit.Error, match="negated view"):
        lowbit.dequantize(q, out=negated)


def test_save_keeps_torchs_types_and_refuses_a_meta_tensor(tmp_path):
    kinds = (torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16)
    lowbit.save(tmp_path / "m.safetensors", {str(kind): torch.ones(2).to(kind) for kind in kinds})
    loaded = safetensors.torch.load_file(tmp_path / "m.safetensors")
    assert [(t.dtype, t.tolist()) for t in map(loaded.get, map(str, kinds))] == [
        (k, [1, 1]) for k in kinds
    ]
    with pytest.raises(lowbit.Error, match="w cannot be shared"):
        lowbit.save(tmp_path / "m.safetensors", {"w": torch.empty(2, device="meta")})


def test_openmps_binding_leaves_lowbit_every_cpu():
    program = """
import os
cpus = os.sched_getaffinity(0)
import torch, lowbit
before = set(os.listdir("/proc/self/task"))
assert len(os.sched_getaffinity(0)) < len(cpus) or len(cpus) == 1
lowbit.quantize(torch.ones(1, 1).expand(1024, 1024).numpy().copy(), "int4")
workers = set(os.listdir("/proc/self/task")) - before
assert all(os.sched_getaffinity(int(worker)) == cpus for worker in workers)
assert len(workers) == lowbit.get_num_threads() - 1
print(lowbit.get_num_threads())
"""
    bound = {**os.environ, "OMP_PROC_BIND": "true"}
    said = subprocess.check_output([sys.executable, "-c", program], env=bound)
    assert int(said) == lowbit.get_num_threads()


def test_calls_run_on_torchs_threads_with_the_same_result():
    layer, x = (
        Linear(lowbit.quantize(torch.randn(512, 512), "int4"), None, "int8"),
        torch.randn(64, 512),
    )
    assert torch.equal(layer(x), torch.from_numpy(lowbit.matmul(x, layer.weight.q, "int8")))
