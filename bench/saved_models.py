"""Saved models in a new process: size, peak memory while loading, decoding speed, and an answer.

saved_models.py FOLDER, where the quantized models are kept between runs. It needs the packages of
saved_models.txt.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from tabulate import tabulate

import lowbit.torch

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, NEW_TOKENS, TURNS = "What is the capital of France?", 16, 3
Auto = transformers.AutoModelForCausalLM


def write_int4(folder: Path) -> None:
    command = (sys.executable, "-m", "lowbit", "quantize", GRANITE, f"{folder}/")
    subprocess.run(command, check=True)


def write_nf4(folder: Path) -> None:
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    Auto.from_pretrained(SMOL, quantization_config=settings).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)


def write_gptq(folder: Path) -> None:
    from auto_round import AutoRound

    rounder = AutoRound(SMOL, scheme="W4A16", group_size=32, iters=0, disable_opt_rtn=True)
    scratch = folder.with_suffix(".scratch")
    rounder.quantize_and_save(str(scratch), format="auto_gptq")
    next(scratch.rglob("config.json")).parent.rename(folder)


def megabytes_resident(field: str) -> float:
    (line,) = (s for s in Path("/proc/self/status").read_text().splitlines() if s.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def tokens_per_second(model: Any, prompt: torch.Tensor, threads: int) -> float:
    torch.set_num_threads(threads)
    seconds = []
    for _ in range(TURNS):
        result = model(prompt)
        for _ in range(NEW_TOKENS):
            start = time.perf_counter()
            token = result.logits[:, -1:].argmax(-1)
            result = model(token, past_key_values=result.past_key_values)
            seconds.append(time.perf_counter() - start)
    return 1 / statistics.median(seconds)


@torch.no_grad()
def measure(folder: str, loader: str, dtype: str) -> None:
    """What the new process does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    getattr(transformers, config.architectures[0])  # an import, which is not counted
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes_resident("VmRSS")
    load = lowbit.torch.from_pretrained if loader == "lowbit" else Auto.from_pretrained
    model = load(folder, dtype=getattr(torch, dtype))
    peak = megabytes_resident("VmHWM") - before

    chat = [{"role": "user", "content": QUESTION}]
    given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    prompt = given["input_ids"]
    tokens = model.generate(**given, max_new_tokens=10, do_sample=False)[0, prompt.shape[1] :]
    answer = tokenizer.decode(tokens, skip_special_tokens=True)
    speeds = [tokens_per_second(model, prompt, threads) for threads in (1, 2)]
    print("\n" + json.dumps([peak, *speeds, answer]))


def row(label: str, folder: Path, loader: str, dtype: str) -> list[Any]:
    command = (sys.executable, __file__, str(folder), loader, dtype)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 1e6
    (result,) = (line for line in output.splitlines() if line.startswith("[") and '"]' in line)
    cells = [label, loader, dtype, size, *json.loads(result)]
    print(cells, file=sys.stderr)  # the table is minutes away
    return cells


def main(root: str) -> None:
    writers: dict[str, Callable[[Path], None]] = {
        "granite int4": write_int4,
        "SmolLM2 NF4": write_nf4,
        "SmolLM2 GPTQ": write_gptq,
    }
    floats = Path(snapshot_download(GRANITE, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    rows = [row("granite", floats, "transformers", "bfloat16")]
    for label, write in writers.items():
        folder = Path(root, label.replace(" ", "-"))
        if not folder.exists():
            write(folder)
        loaders = ("lowbit",) if write is write_int4 else ("transformers", "lowbit")
        rows += [
            row(label, folder, by, dtype) for by in loaders for dtype in ("bfloat16", "float32")
        ]
    titles = (
        "model",
        "loaded by",
        "dtype",
        "MB",
        "peak MB",
        "tokens/s, 1 thread",
        "2 threads",
        "answer",
    )
    print("\nSaved models\n")
    print(tabulate(rows, titles, "github", floatfmt=".1f"))


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else measure)(*sys.argv[1:])
