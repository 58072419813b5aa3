"""What PyTorch's streams are doing, if the program uses them. It never imports PyTorch."""

from __future__ import annotations

import sys


def is_current(address: int | None, source: object) -> bool:
    """Whether `source` is PyTorch's tensor, and that stream is PyTorch's current one for it."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return False
    return bool(torch.cuda.current_stream(source.device).cuda_stream == (address or 0))


def is_capturing() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)  # it may be half imported
    return cuda is not None and cuda.is_initialized() and cuda.is_current_stream_capturing()
