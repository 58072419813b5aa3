"""Prepacking weights in PyTorch's memory, and getting their planes back."""

from __future__ import annotations

import functools

import torch

import lowbit
from lowbit import _matmul, _tensor
from lowbit._devices import CPU
from lowbit.torch import _memory


@functools.cache
def can_be_undone_on_a_gpu(format: str, cols: int) -> bool:
    """A GPU has only the packed lookup for that, which cannot write groups that span rows."""
    try:
        lowbit.embedding(_tensor.destination(format, (0, cols), None, CPU), [], packed=format)
    except lowbit.Error:
        return False
    return True


def prepack(q: lowbit.Tensor, device: torch.device) -> tuple[lowbit.Tensor, torch.Tensor]:
    """The prepacked tensor, and its buffer."""
    if device.type == "cpu":
        packed = lowbit.prepack(q)
        return packed, _memory.planes_of(packed)["prepacked"]
    buffer = torch.empty(_matmul.prepacked_bytes(q), dtype=torch.uint8, device=device)
    stream = torch.cuda.current_stream(device)
    with lowbit.stream(stream):
        packed = _matmul.prepack_into(q, _memory.as_device_array(buffer))
    stream.synchronize()  # as after PyTorch's own .to("cuda"), any stream may use the weights
    return packed, buffer


def source_planes(packed: lowbit.Tensor, device: torch.device) -> dict[str, torch.Tensor]:
    if device.type == "cpu":
        return _memory.planes_of(lowbit.convert(packed, packed.format))
    shapes = _memory.byte_shapes(packed.format, packed.shape, _tensor.has_tensor_scale(packed))
    planes = {
        name: torch.zeros(shape, dtype=torch.uint8, device=device) for name, shape in shapes.items()
    }
    every_row = _memory.as_device_array(torch.arange(packed.shape[0], device=device))
    with lowbit.stream(torch.cuda.current_stream(device)):
        source = _memory.wrap(packed.format, packed.shape, planes)
        lowbit.embedding(packed, every_row, packed=True, out=source)
    return planes
