"""The GGUF files that llama_plugin.py runs. llama.cpp's own tools make each one, once."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

BUILD = Path(__file__).parents[1] / "build"
TOOLS = BUILD / "llama/bin"
FOLDER = BUILD / "models"


@dataclass(frozen=True)
class Model:
    name: str
    hub_name: str | None  # with none, it has Llama-3.2-1B's shapes and random weights
    type: str

    def __str__(self) -> str:
        return f"{self.name} {self.type}"

    def path(self, type: str | None = None) -> Path:
        path = FOLDER / f"{self.name}-{type or self.type}.gguf"
        if path.exists():
            return path
        FOLDER.mkdir(exist_ok=True)
        unfinished = path.with_suffix(".part")
        if type != "F16":
            _run(TOOLS / "llama-quantize", self.path("F16"), unfinished, self.type)
        elif self.hub_name is None:
            _write_random_llama(unfinished)
        else:
            source = snapshot_download(
                self.hub_name, allow_patterns=["*.json", "*.txt", "*.safetensors"]
            )
            converter = BUILD / "ggml-source/convert_hf_to_gguf.py"
            _run(sys.executable, converter, source, "--outtype=f16", "--outfile", unfinished)
        return unfinished.rename(path)

    def bytes_read_for_a_token(self) -> float:
        """Every model here ties its table to its head, so all of that is read."""
        file = gguf.GGUFReader(self.path())
        counts = {name.split(".")[-1]: field for name, field in file.fields.items()}
        used = 1.0
        if "expert_count" in counts:
            used = counts["expert_used_count"].contents() / counts["expert_count"].contents()
        return sum(t.n_bytes * (used if "_exps" in t.name else 1) for t in file.tensors)


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [
    *(Model("SmolLM2-135M", SMOL, type) for type in ("Q4_0", "Q8_0", "IQ4_XS")),
    Model("granite-1b-a400m", "ibm-granite/granite-3.1-1b-a400m-instruct", "Q4_K_M"),
    Model("Llama-1B-shapes", None, "Q4_K_M"),
]


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, text=True, errors="replace", capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)


def _write_random_llama(path: Path) -> None:
    layers, width, hidden, heads, kv_heads, vocabulary = 16, 2048, 8192, 32, 8, 128256
    kv_width = width // heads * kv_heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("no_vocab")
    values = np.random.default_rng(0).standard_normal(vocabulary * width, np.float32)
    values = (values * 0.02).astype(np.float16)

    def add_matrix(name: str, rows: int, cols: int) -> None:
        writer.add_tensor(f"{name}.weight", values[: rows * cols].reshape(rows, cols))

    add_matrix("token_embd", vocabulary, width)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for layer in range(layers):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
        for name, rows in (("q", width), ("k", kv_width), ("v", kv_width), ("output", width)):
            add_matrix(f"blk.{layer}.attn_{name}", rows, width)
        add_matrix(f"blk.{layer}.ffn_gate", hidden, width)
        add_matrix(f"blk.{layer}.ffn_up", hidden, width)
        add_matrix(f"blk.{layer}.ffn_down", width, hidden)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
