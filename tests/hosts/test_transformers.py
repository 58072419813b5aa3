"""Whole models of the transformers package: quantized, saved, and loaded from anyone's files."""

import copy
import io
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import lowbit
import manual
from commands import output_of
from lowbit.torch import QuantizedWeight, from_pretrained, quantize_

FIXTURES = Path(__file__).parents[1] / "fixtures/quantized_models"
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
KV = {"num_key_value_heads": 2}
HEADS = {**KV, "head_dim": 32}
EXPERTS = {"num_experts_per_tok": 4}  # all of them, so that rounding cannot change the choice
LOCAL_EXPERTS = {**KV, **EXPERTS, "num_local_experts": 4}
ROUTED = {**KV, **EXPERTS, "num_experts": 4, "moe_intermediate_size": 32}
ARCHITECTURES = {
    **{name: {} for name in ("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "mpt", "phi")},
    **{name: KV for name in ("cohere", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2")},
    **{name: HEADS for name in ("gemma", "gemma2", "gemma3_text", "glm4", "qwen3")},
    **{name: KV for name in ("stablelm", "starcoder2")},
    **{name: LOCAL_EXPERTS for name in ("granitemoe", "mixtral")},
    "gpt_oss": {**LOCAL_EXPERTS, **HEADS},
    "olmoe": ROUTED,
    "qwen2_moe": {**ROUTED, "shared_expert_intermediate_size": 32},
    "qwen3_moe": ROUTED,
    "gptj": {"rotary_dim": 16},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "mamba": {},
    "falcon_mamba": {},
    "bert": {"is_decoder": True},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 96},
    "t5": {"d_kv": 32, "d_ff": 96, "num_decoder_layers": 1, "decoder_start_token_id": 0},
}

pytestmark = pytest.mark.filterwarnings("ignore:.*stay in floats")


def tiny(family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **ARCHITECTURES[family], **changes)
    auto = (
        transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    )
    return auto.from_config(config).eval()


@torch.no_grad()
def logits(model):
    extra = {"decoder_input_ids": TOKENS} if model.config.model_type == "t5" else {}
    return model(TOKENS, use_cache=False, **extra).logits


def distance(found, expected):
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def packed_share(model):
    packed = sum(m.numel() for m in model.modules() if isinstance(m, QuantizedWeight))
    return packed / (packed + sum(p.numel() for p in model.parameters()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ARCHITECTURES)
def test_each_architecture_stays_close_to_its_float_self(family, dtype):
    model = tiny(family).to(dtype)
    expected = logits(model)
    found = logits(quantize_(model, "int8:group=32"))
    assert found.dtype == expected.dtype
    assert 0 < distance(found, expected) < 0.04
    assert packed_share(model) > 0.85


@pytest.mark.filterwarnings("ignore:.*is coarse for the head")
@pytest.mark.parametrize("family", ARCHITECTURES)
def test_each_architecture_comes_back_from_save_pretrained(family, tmp_path):
    model = quantize_(tiny(family), "int4:group=32")
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    stored = sum(
        v.nbytes for file in tmp_path.glob("*.safetensors") for v in load_file(file).values()
    )
    assert stored <= model.get_memory_footprint()
    for loaded in (from_pretrained(tmp_path), type(model).from_pretrained(tmp_path)):
        assert torch.equal(logits(loaded), logits(model))
        assert loaded.num_parameters() == model.num_parameters()


def test_a_new_process_loads_it_through_automodel_with_its_tokenizer(tmp_path):
    source = tmp_path / "float"
    tiny("granitemoe").save_pretrained(source)
    transformers.BertTokenizer(vocab={"[UNK]": 0, "word": 1}).save_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    quantize_(model, "q4_0", activations="float").save_pretrained(tmp_path / "ours")
    torch.save((model, logits(model)), tmp_path / "pickled")
    program = f"""
import lowbit.torch, torch, transformers
pickled, expected = torch.load("pickled", weights_only=False)
for model in (pickled, transformers.AutoModelForCausalLM.from_pretrained("ours")):
    assert torch.equal(model(torch.tensor({TOKENS.tolist()})).logits, expected)
assert transformers.AutoTokenizer.from_pretrained("ours").convert_tokens_to_ids("word") == 1
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("family", ["gpt2", "llama", "granitemoe", "qwen3_moe", "gpt_oss", "mamba"])
def test_the_command_and_pytorch_read_each_others_files(family, tmp_path):
    tiny(family).save_pretrained(tmp_path / "float")
    output_of("quantize", tmp_path / "float", f"{tmp_path}/by_command/")
    model = quantize_(tiny(family), "int4:group=32")
    with warnings.catch_warnings(action="error"):
        assert torch.equal(logits(from_pretrained(tmp_path / "by_command")), logits(model))
    assert torch.equal(logits(type(model).from_pretrained(tmp_path / "by_command")), logits(model))

    quantize_(tiny(family), "int4:group=32", activations="float").save_pretrained(
        tmp_path / "saved"
    )
    output_of("dequantize", tmp_path / "saved", f"{tmp_path}/decoded/")
    decoded = type(model).from_pretrained(tmp_path / "decoded")
    assert distance(logits(decoded), logits(from_pretrained(tmp_path / "saved"))) < 1e-5


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.iterdir()))
def test_another_tools_checkpoint_runs_packed_with_that_tools_logits(name, tmp_path):
    with warnings.catch_warnings(action="error"):
        model = from_pretrained(FIXTURES / name, dtype=torch.float32, activations="float")
    assert distance(logits(model), load_file(FIXTURES / name / "expected")["logits"]) < 0.01
    assert packed_share(model) > 0.75
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(model))


def test_a_column_order_is_applied_and_kept(tmp_path):
    shutil.copytree(FIXTURES / "ct_int4", tmp_path / "ordered")
    tensors = load_file(tmp_path / "ordered/model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight_g_idx"] = (torch.randperm(192) // 32).int()
    save_file(tensors, tmp_path / "ordered/model.safetensors")
    output_of("dequantize", tmp_path / "ordered", f"{tmp_path}/plain/", "--dtype", "float32")
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "plain", dtype=torch.float32
    )
    model = from_pretrained(tmp_path / "ordered", dtype=torch.float32, activations="float")
    assert distance(logits(model), logits(plain)) < 1e-5
    model.save_pretrained(tmp_path / "saved")
    other = from_pretrained(FIXTURES / "ct_int4", dtype=torch.float32, activations="float")
    other.load_state_dict(model.state_dict())
    for same in (other, copy.deepcopy(model), type(model).from_pretrained(tmp_path / "saved")):
        assert torch.equal(logits(same), logits(model))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_what_save_pretrained_made_of_a_bare_state_dict_loads(family, tmp_path):
    """That is what it wrote with 0.1."""
    model = quantize_(tiny(family), "int4:group=32")
    tiny(family).config.save_pretrained(tmp_path)
    save_file({k: v.clone() for k, v in model.state_dict().items()}, tmp_path / "model.safetensors")
    assert torch.equal(logits(from_pretrained(tmp_path)), logits(model))


def test_an_incomplete_or_mismatched_checkpoint_is_refused(tmp_path):
    shutil.copytree(FIXTURES / "gptq", tmp_path, dirs_exist_ok=True)
    tensors = load_file(tmp_path / "model.safetensors")
    save_file(
        {k: v for k, v in tensors.items() if "up_proj" not in k}, tmp_path / "model.safetensors"
    )
    with pytest.raises(lowbit.Error, match=r"lacks model\.layers\.0\.mlp\.up_proj\.weight"):
        from_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "intermediate_size": 64}), "utf-16")
    with pytest.raises(lowbit.Error, match=r"is \[64, 192\], but the config makes it \[64, 64\]"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("family", "is_tied"), [("llama", True), ("llama", False), ("gemma", True)]
)
def test_tying_and_resizing_behave_as_in_floats(family, is_tied):
    model = quantize_(tiny(family, tie_word_embeddings=is_tied), "int4:group=32")
    before = logits(model)
    model.tie_weights()
    assert len(model.resize_token_embeddings(100).weight) == model.config.vocab_size == 100
    assert distance(logits(model)[..., :96], before) < 1e-6
    assert logits(model).shape[-1] == 100
    assert isinstance(model.lm_head.weight, QuantizedWeight)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == is_tied


def test_its_size_and_its_floats_are_told_truly():
    model = tiny("granitemoe")
    count, size = model.num_parameters(), model.get_memory_footprint()
    with pytest.warns(
        UserWarning, match=r"1\.8% of the model's bytes stay in floats.*router\.weight"
    ):
        quantize_(model, "int4:group=32")
    assert model.num_parameters() == count
    assert 0.14 < model.get_memory_footprint() / size < 0.16


def test_gradients_pass_through_experts():
    model = quantize_(tiny("gpt_oss"), "int8:group=32", activations="float")
    plain = tiny("gpt_oss")
    for each in (model, plain):
        each(TOKENS, labels=TOKENS).loss.backward()
    for name in ("input_layernorm.weight", "mlp.experts.gate_up_proj_bias"):
        found, expected = (m.get_parameter(f"model.layers.0.{name}").grad for m in (model, plain))
        assert distance(found, expected) < 0.05


def test_a_quantized_model_generates_and_changes_dtype_after_a_pickle():
    stored = io.BytesIO()
    torch.save(from_pretrained(FIXTURES / "gptq_experts"), stored)
    model = torch.load(io.BytesIO(stored.getvalue()), weights_only=False).float()
    assert logits(model).dtype == torch.float32
    assert model.generate(TOKENS, max_new_tokens=2, min_new_tokens=2).shape == (1, 10)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(manual.example("models.md", "py"), {})


def test_the_tutorial_ends_in_an_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ("quantize", "HuggingFaceTB/SmolLM2-135M-Instruct", "small/", "--bits", "5.5")
    subprocess.run([sys.executable, "-m", "lowbit", *arguments], check=True)
    exec(manual.example("tutorial.md", "py"), {})
    assert "Paris" in capsys.readouterr().out
