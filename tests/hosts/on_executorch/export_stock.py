"""Exports programs with the stock tools alone. export_stock.py FOLDER

Each NAME.pte has one input, and NAME.pt holds inputs for it, the largest first.
"""

import copy
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn
from torchao.quantization import IntxWeightOnlyConfig, MappingType, PerAxis, PerGroup, quantize_

ROWS = 37
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
OPERATORS = {8: "embedding_byte", 4: "embedding_4bit", 2: "embedding_2bit"}


class Lookup(nn.Module):
    """One call of a stock operator, on random bytes. With `out` it is the overload with a dtype."""

    def __init__(
        self,
        bits: int,
        storage: torch.dtype,
        cols: int,
        groups: int | None,
        scale: torch.dtype,
        has_zeros: bool,
        out: torch.dtype | None,
    ) -> None:
        super().__init__()
        codes = torch.randint(256, (ROWS, cols * bits // 8), dtype=torch.uint8)
        shape = (ROWS,) if groups is None else (ROWS, groups)
        self.bits = bits
        self.out = out
        self.register_buffer("weight", codes.view(storage))
        self.register_buffer("scales", torch.randn(shape).to(scale))
        self.register_buffer("zeros", (3 * torch.randn(shape)).to(scale) if has_zeros else None)

    def forward(self, tokens: Tensor) -> Tensor:
        operator = getattr(torch.ops.quantized_decomposed, OPERATORS[self.bits])
        arguments = (self.weight, self.scales, self.zeros, -2, 1, tokens)
        result: Tensor = (
            operator.dtype(*arguments, dtype=self.out) if self.out else operator.default(*arguments)
        )
        return result


class Each(nn.Module):
    def __init__(self, tables: list[nn.Module]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(tables)

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        return tuple(table(tokens) for table in self.tables)


def lookups(bits: int, storage: torch.dtype) -> Iterator[nn.Module]:
    """Every choice of types that the stock kernel reads rightly, over shapes that change."""
    # Groups of a row, of 32, of an odd size, of two values, and across lowbit's chunks.
    shapes = itertools.cycle([(64, None), (96, 1), (576, 18), (60, 4), (12, 6), (1200, 3), (4, 2)])
    for scale, out, has_zeros in itertools.product(FLOATS, (None, *FLOATS), (False, True)):
        # Without a dtype, the exporter gives the packed operators an output of float32.
        actual = out or (scale if bits == 8 else torch.float32)
        if actual == scale or (out and not has_zeros):
            yield Lookup(bits, storage, *next(shapes), scale, has_zeros, out)


def misread_lookups() -> Iterator[nn.Module]:
    """Pairs: types that the stock kernel misreads or dies of, and their values in float32."""
    for scale, out, has_zeros in itertools.product(FLOATS[1:], (None, FLOATS[0]), (False, True)):
        narrow = Lookup(4, torch.uint8, 64, 2, scale, has_zeros, out)
        yield from (narrow, copy.deepcopy(narrow).float())


def real_tables() -> list[nn.Module]:
    """SmolLM2's table, quantized as ExecuTorch's recipe for language models does it."""
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    with safe_open(path, "pt") as file:
        weight = file.get_tensor("model.embed_tokens.weight").float()
    tables: list[nn.Module] = []
    for bits, granularity in ((8, PerAxis(0)), (4, PerGroup(32)), (2, PerGroup(64))):
        tables.append(nn.Embedding.from_pretrained(weight))
        config = IntxWeightOnlyConfig(
            getattr(torch, f"int{bits}"), granularity, MappingType.SYMMETRIC
        )
        quantize_(tables[-1], config, lambda module, _: isinstance(module, nn.Embedding))
    return tables


def export(path: Path, tables: list[nn.Module], tokens: Tensor, is_dynamic: bool = False) -> None:
    """A dynamic program takes any length on the last axis."""
    length = torch.export.Dim("length", max=tokens.shape[-1]) if is_dynamic else None
    shapes = ({tokens.dim() - 1: length},) if is_dynamic else None
    program = torch.export.export(Each(tables), (tokens,), dynamic_shapes=shapes)
    config = ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)
    path.with_suffix(".pte").write_bytes(to_edge(program).to_executorch(config).buffer)
    shorter = [tokens[..., :count].contiguous() for count in (5, 1)] if is_dynamic else []
    torch.save([tokens, *shorter], path.with_suffix(".pt"))


def main() -> None:
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    tokens = torch.stack([torch.randperm(ROWS), torch.randint(ROWS, (ROWS,))])
    export(folder / "int8", list(lookups(8, torch.int8)), tokens, is_dynamic=True)
    export(folder / "uint8", list(lookups(8, torch.uint8)), tokens[0].clone())
    export(folder / "4bit", list(lookups(4, torch.uint8)), tokens.int(), is_dynamic=True)
    export(folder / "2bit", list(lookups(2, torch.uint8)), tokens.reshape(2, 1, 1, ROWS))
    export(folder / "one", [Lookup(4, torch.uint8, 64, 2, FLOATS[0], True, FLOATS[0])], tokens)
    export(folder / "misread", list(misread_lookups()), tokens)
    export(folder / "smollm2", real_tables(), torch.randint(49152, (1, 2048)), is_dynamic=True)
    assert "lowbit" not in sys.modules


if __name__ == "__main__":
    main()
