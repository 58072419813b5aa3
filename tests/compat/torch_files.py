"""What users store from PyTorch. `write` makes a release's files, and `outputs` runs them."""

import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import lowbit.torch

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


def small_model(**options):
    model = nn.Sequential(nn.Embedding(16, 32), nn.Linear(32, 8))
    return lowbit.torch.quantize_(model, "int4:group=32", activations="float", **options)


def mixture_of_experts():
    sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(
        **sizes, num_attention_heads=2, num_key_value_heads=2, num_local_experts=2
    )
    return transformers.MixtralForCausalLM(config).eval()


@torch.no_grad()
def outputs(folder):
    restored = small_model()
    restored.load_state_dict(torch.load(folder / "state_dict.pt"))
    saved = lowbit.torch.from_pretrained(folder / "pretrained", activations="float")
    return {
        "state_dict": restored(TOKENS),
        "pickled": torch.load(folder / "pickled.pt", weights_only=False)(TOKENS),
        "exported": torch.export.load(folder / "exported.pt2").module()(TOKENS),
        "pretrained": saved(TOKENS).logits,
    }


def write(folder):
    folder.mkdir()
    torch.manual_seed(0)
    model = small_model()
    torch.save(model.state_dict(), folder / "state_dict.pt")
    torch.save(model, folder / "pickled.pt")
    exported = torch.export.export(small_model(prepack=False), (TOKENS,))
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # which names the writer's own folders
    torch.export.save(exported, folder / "exported.pt2")
    experts = mixture_of_experts()
    lowbit.torch.calibrate(experts, TOKENS, folder / "statistics.safetensors")
    lowbit.torch.quantize_(experts, "int4:group=32")
    experts.save_pretrained(folder / "pretrained", max_shard_size=4000)
    save_file(outputs(folder), folder / "outputs.safetensors")
