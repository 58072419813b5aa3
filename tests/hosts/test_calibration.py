"""Calibrating tiny models of the transformers package, and choosing their formats."""

import copy
import json

import pytest
import torch
import transformers
from test_transformers import tiny

import lowbit
import manual
from commands import assert_refused, output_of
from lowbit._entries import Quantized
from lowbit._recipes.statistics import read_statistics
from lowbit._recipes.texts import read_text
from lowbit.torch import _layers, calibrate, from_pretrained, quantize_
from lowbit.torch._scoring import Scorer

WINDOWS, UNSEEN = torch.randint(1, 24, (2, 12, 96), generator=torch.Generator().manual_seed(0))
WORDS = [f"w{number}" for number in range(96)]
TEXT = "\n".join(" ".join(WORDS[token] for token in window) for window in WINDOWS) + " é\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*(stay in floats|is coarse for the head)")


def divergence(model, **recipe):
    quantized = quantize_(copy.deepcopy(model), activations="float", **recipe)
    return Scorer(model, UNSEEN).score(quantized)["kl_divergence"]


@pytest.mark.parametrize(
    "family", ["llama", "gpt2", "granitemoe", "gpt_oss", "qwen2_moe", "gemma2"]
)
def test_calibration_lowers_the_divergence_and_leaves_the_model_as_it_was(family, tmp_path):
    model = tiny(family).train()
    before = copy.deepcopy(model.state_dict())
    calibrate(model, WINDOWS, tmp_path / "stats")
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    plain = divergence(model.eval(), format="int3:group=32")
    assert divergence(model, format="int3:group=32", calibration=tmp_path / "stats") < 0.7 * plain
    assert divergence(model, bits=4, calibration=tmp_path / "stats") < divergence(model, bits=4)


@pytest.mark.parametrize(
    "name", ["model.embed_tokens.weight", "model.layers.1.mlp.down_proj.weight"]
)
def test_the_statistics_foretell_what_noise_costs(name, tmp_path):
    model = tiny("llama", tie_word_embeddings=True)
    calibrate(model, WINDOWS, tmp_path / "stats")
    known = read_statistics(tmp_path / "stats")
    (inputs,) = known[name]
    scorer = Scorer(model, WINDOWS)
    noise = torch.randn_like(model.get_parameter(name)) * 0.002
    model.get_parameter(name).data += noise
    foretold = inputs.sensitivity * (noise @ torch.tensor(inputs.moments.read()) * noise).sum() / 2
    assert 0.5 < foretold / scorer.score(model)["kl_divergence"] < 2

    attention = [known[f"model.layers.0.self_attn.{part}_proj.weight"][0] for part in "qkvo"]
    assert len({inputs.moments for inputs in attention}) == 2


def test_an_expert_that_saw_no_token_is_quantized_soundly(tmp_path):
    model = tiny("granitemoe")
    for layer in model.model.layers:
        layer.block_sparse_moe.router.top_k = 1
    calibrate(model, WINDOWS[:1, :2], tmp_path / "stats")
    assert divergence(
        model, format="int5:group=32", calibration=tmp_path / "stats"
    ) < 2 * divergence(model, format="int5:group=32")


@pytest.mark.parametrize("bits", [3.5, 5])
def test_bits_counts_every_matrix(bits):
    model = quantize_(tiny("granitemoe"), bits=bits)
    kinds = [Quantized(w.format, w.matrix_shape) for w in _layers.weights_of(model)]
    routers = [parameter for parameter in model.parameters() if parameter.ndim == 2]
    nbytes = sum(each.nbytes for each in (*kinds, *routers))
    weights = sum(each.numel() for each in (*_layers.weights_of(model), *routers))
    assert bits - 0.1 < 8 * nbytes / weights <= bits
    with pytest.raises(lowbit.Error, match="either a format or bits"):
        quantize_(model, "int4", bits=4)


def saved(family, folder):
    tiny(family).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(["[UNK]", *WORDS[1:]])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    (folder / "text").write_text(TEXT)
    return folder


@pytest.mark.parametrize("family", ["gpt2", "qwen3_moe"])
def test_the_command_and_pytorch_use_the_statistics_alike(family, tmp_path):
    source, stats = saved(family, tmp_path / "float"), tmp_path / "stats"
    output_of("calibrate", source, source / "text", stats)
    said = output_of("quantize", source, f"{tmp_path}/one/", "--calibration", stats)
    assert "without statistics" not in said
    expected = quantize_(tiny(family), "int4:group=32", calibration=stats).state_dict()
    torch.testing.assert_close(
        from_pretrained(tmp_path / "one").state_dict(), expected, rtol=0, atol=0
    )

    output_of("quantize", source, f"{tmp_path}/mixed/", "--calibration", stats, "--bits", 4)
    mixed = from_pretrained(tmp_path / "mixed")
    assert len(_layers.weights_of(mixed)) == len(
        _layers.weights_of(from_pretrained(tmp_path / "one"))
    )
    assert len({weight.format for weight in _layers.weights_of(mixed)}) > 1


def test_a_text_reads_the_same_however_it_was_saved(tmp_path):
    for raw in (
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
    ):
        (tmp_path / "text").write_bytes(raw)
        assert read_text(tmp_path / "text") == TEXT.strip()
    source = saved("llama", tmp_path / "float")
    (tmp_path / "text").write_bytes(TEXT.encode("latin-1"))
    assert_refused("is not UTF-8 text", "calibrate", source, tmp_path / "text", tmp_path / "stats")
    assert_refused("would be lost", "calibrate", source, source / "text", source / "text")


def test_compare_scores_each_format_and_size_on_a_text(tmp_path):
    source = saved("llama", tmp_path)
    tried = ("--format", "int3:group=32", "--format", "int8:group=32", "--bits", 5)
    output = output_of(
        "compare", source, "--text", source / "text", *tried, "--json", "--plot", tmp_path / "p.svg"
    )
    report = json.loads(output)
    coarse, fine, mixed = report["formats"]
    for key in ("kl_divergence", "model_megabytes"):
        assert sorted(report["formats"], key=lambda row: row[key])[1] is mixed
    assert coarse["kl_divergence"] > 100 * fine["kl_divergence"] > 0
    assert fine["perplexity"] == pytest.approx(report["float_perplexity"], rel=0.002)
    assert "KL divergence from f32" in (tmp_path / "p.svg").read_text()


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(manual.example("calibration.md", "py"), {})
