"""A quantized matrix as a module, so that tied layers can share it and a state_dict can hold it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import lowbit
from lowbit import _tensor
from lowbit.torch import _ops

PLANES = ("data", "scales", "zeros", "tensor_scale")


def _bytes_of(q: lowbit.Tensor) -> dict[str, torch.Tensor]:
    """Its planes as rows of bytes, which no change of the model's dtype can touch."""
    planes = {}
    for name, plane in _tensor.planes_of(q).items():
        rows = plane.reshape(-1, 1) if plane.ndim == 1 and name != "prepacked" else plane
        planes[name] = torch.from_numpy(np.require(rows, requirements=("C", "W")).view(np.uint8))
    return planes


class QuantizedWeight(torch.nn.Module):
    """With `prepack` it keeps only the prepacked bytes, and makes the planes again to save them."""

    data: torch.Tensor
    scales: torch.Tensor | None
    zeros: torch.Tensor | None
    tensor_scale: torch.Tensor | None

    def __init__(self, q: lowbit.Tensor, prepack: bool = False) -> None:
        super().__init__()
        if _tensor.device_of("q", q).kind != "cpu":
            raise lowbit.Error(f"q is on {q.device}, but lowbit.torch runs on a CPU")
        self.format = q.format
        self.shape = q.shape
        self.prepacked = prepack or q.prepacked
        # Empty, and there to follow .to() and .half(): the dtype that lookups give.
        self.register_buffer("like", torch.empty(0), persistent=False)
        self._take(q)

    def _take(self, q: lowbit.Tensor) -> None:
        if self.prepacked:
            self.q = q if q.prepacked else lowbit.prepack(q)
            planes = {"data": _bytes_of(self.q)["prepacked"]}
            _ops.prepacked[planes["data"].data_ptr()] = self.q
        else:
            planes = _bytes_of(q)
            self.q = lowbit.wrap(q.format, q.shape, **planes)
        # Not buffers: share_memory() would move their bytes from under the library's handle.
        for name in PLANES:
            setattr(self, name, planes.get(name))

    @property
    def dtype(self) -> torch.dtype:
        return self._buffers["like"].dtype  # type: ignore[union-attr]

    @property
    def device(self) -> torch.device:
        return self.data.device

    def arguments(self) -> tuple[Any, ...]:
        """The last seven of each operator in torch.ops.lowbit."""
        return (self.data, self.scales, self.zeros, self.tensor_scale, self.format, *self.shape)

    def unpacked(self) -> lowbit.Tensor:
        return lowbit.convert(self.q, self.format) if self.prepacked else self.q

    def extra_repr(self) -> str:
        return f"{self.format}, shape={self.shape}, prepacked={self.prepacked}"

    def _label(self) -> torch.Tensor:
        """Bytes mean nothing without this, so a state_dict has it too."""
        return torch.tensor(
            list(f"{self.format} {self.shape[0]}x{self.shape[1]}".encode()), dtype=torch.uint8
        )

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in {"format": self._label(), **_bytes_of(self.unpacked())}.items():
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        label = given.pop("format", None)
        unexpected_keys.extend(prefix + name for name in given if name not in PLANES)
        if label is None:
            missing_keys.append(prefix + "format")
        elif not torch.equal(label.cpu(), self._label()):
            theirs, ours = (
                bytes(t.tolist()).decode(errors="replace") for t in (label, self._label())
            )
            error_msgs.append(
                f"{prefix}format is {theirs} in the checkpoint, but {ours} in the model"
            )
        else:
            planes = {name: given[name].cpu().clone() for name in PLANES if name in given}
            try:
                self._take(lowbit.wrap(self.format, self.shape, planes.pop("data", None), **planes))
            except lowbit.Error as refusal:
                error_msgs.append(f"{prefix.rstrip('.')}: {refusal}")

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in PLANES}
        return {**state, "q": _bytes_of(self.unpacked())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take(lowbit.wrap(self.format, self.shape, **state["q"]))
