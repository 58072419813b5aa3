"""What a tensor is for, judged by its name, since the command has no model to ask."""

from __future__ import annotations

import re

from lowbit._entries import FLOATS, Quantized
from lowbit._models.model import Model
from lowbit._safetensors import Spec

_CONV1D = r"\.(c_attn|c_fc|c_proj|q_attn)\.weight$"
_FUSED_EXPERTS = r"\.experts\.(gate_up_proj|down_proj|fc[12]\.weight)$"
# For each of transformers' model types, the weights that it stores as [..., inputs, outputs].
_TRANSPOSED = {
    **dict.fromkeys(("gpt2", "openai-gpt", "imagegpt", "decision_transformer"), _CONV1D),
    **dict.fromkeys(("gpt_oss", "aria", "aria_text", "qwen3_vl_moe"), _FUSED_EXPERTS),
}
_EXPERTS = re.compile(
    r"(\.experts\.\w+(\.weight)?|(_exps|\.input_linear|\.output_linear)\.weight)$"
)
_ROUTER = re.compile(r"\.(router(\.\w+)?|gate|shared_expert_gate|ffn_gate_inp\w*)\.weight$")
# Matrices that llama.cpp uses in other ways than to multiply or to look up.
_FLOAT_IN_LLAMA_CPP = re.compile(
    r"_norm\.|conv|pos_embd|position_embd|token_types|rel_b\.|rel_pos|altup|laurel|time_mix_[^okrv]"
    r"|time_mix_v\d|patch_"
)


def is_transposed(model: Model, name: str) -> bool:
    pattern = _TRANSPOSED.get(str(model.config.get("model_type")))
    return pattern is not None and re.search(pattern, name) is not None


def is_stack_of_experts(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and _EXPERTS.search(name) is not None


def why_not_a_matrix(name: str, kind: Spec | Quantized) -> str | None:
    """A stack of experts counts as one."""
    is_stack = isinstance(kind, Quantized) and len(kind.shape) > 2
    if len(kind.shape) != 2 and not is_stack and not is_stack_of_experts(name, kind.shape):
        return f"not a matrix: {len(kind.shape)}-dimensional"
    if isinstance(kind, Spec) and kind.dtype not in FLOATS:
        return f"not f32, f16 or bf16: {kind.dtype}"
    return "empty" if 0 in kind.shape else None


def why_not_a_layer(model: Model, name: str, shape: tuple[int, ...]) -> str | None:
    """For a matrix or a stack of experts: why a host could not run it quantized, or should not."""
    if _ROUTER.search(name):
        return "a router, which is small, and sensitive to rounding"
    if len(shape) == 3 and str(model.config.get("model_type")).startswith("llama4"):
        return "transformers runs these experts only in floats"
    if model.gguf is not None and _FLOAT_IN_LLAMA_CPP.search(name):
        return "llama.cpp needs it in floats"
    if len(shape) == 2 and not name.endswith("weight") and (model.config or model.gguf):
        return "not a layer's weight"
    return None
