"""A quantized matrix as a module, so that tied layers can share it and a state_dict can hold it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

import lowbit
from lowbit import _context, _tensor
from lowbit.torch import _memory, _ops, _prepack

PLANES = ("data", "scales", "zeros", "tensor_scale")


class QuantizedWeight(torch.nn.Module):
    """With `prepack` it keeps only the prepacked bytes, and makes the planes again to save them, or
    to move them to another device.
    """

    data: torch.Tensor
    scales: torch.Tensor | None
    zeros: torch.Tensor | None
    tensor_scale: torch.Tensor | None

    def __init__(self, q: lowbit.Tensor, prepack: bool = False) -> None:
        super().__init__()
        _tensor.handle_of("q", q)
        self.format = q.format
        self.shape = q.shape
        self.prepacked = prepack or q.prepacked
        if q.prepacked:
            self._keep(q, {"data": _memory.planes_of(q)["prepacked"]})
        else:
            self._take(_memory.planes_of(q))
        # Empty, and there to follow .to() and .half(): the device, and the dtype that lookups give.
        self.register_buffer("like", torch.empty(0, device=self.device), persistent=False)

    def _take(self, planes: Mapping[str, torch.Tensor]) -> None:
        """Takes the format's own planes, and stays on their device. A refusal changes nothing."""
        q = _memory.wrap(self.format, self.shape, planes)
        device = planes["data"].device
        if device.type != "cpu":
            _context.current(_memory.device_of(device))  # now, since no capture allows making one
        if self.prepacked and (
            device.type == "cpu" or _prepack.can_be_undone_on_a_gpu(self.format, self.shape[1])
        ):
            q, buffer = _prepack.prepack(q, device)
            planes = {"data": buffer}
        self._keep(q, planes)

    def _keep(self, q: lowbit.Tensor, planes: Mapping[str, torch.Tensor]) -> None:
        self.q = q
        if q.prepacked:
            _ops.prepacked[planes["data"].data_ptr()] = q
        # Not buffers: share_memory() would move their bytes from under the library's handle, and
        # .to() would copy a layout that is private to one device.
        for name in PLANES:
            setattr(self, name, planes.get(name))

    def _source_planes(self) -> dict[str, torch.Tensor]:
        if self.q.prepacked:
            return _prepack.source_planes(self.q, self.device)
        if self.device.type == "cpu":
            return _memory.planes_of(self.q)  # new tensors, which share_memory_() may move
        return {name: plane for name in PLANES if (plane := getattr(self, name)) is not None}

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Where .to(), .cuda() and .cpu() arrive."""
        like = self.get_buffer("like")
        device = fn(like).device
        if device != self.device and device.type in _memory.DEVICE_TYPES:
            self._take({name: plane.to(device) for name, plane in self._source_planes().items()})
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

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
        if not self.q.prepacked:
            return self.q
        return _memory.wrap(self.format, self.shape, self._source_planes())

    def extra_repr(self) -> str:
        return f"{self.format}, shape={self.shape}, prepacked={self.prepacked}"

    def _label(self) -> torch.Tensor:
        """Bytes mean nothing without this, so a state_dict has it too."""
        label = f"{self.format} {self.shape[0]}x{self.shape[1]}"
        return torch.tensor(list(label.encode()), dtype=torch.uint8, device="cpu")

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in {"format": self._label(), **self._source_planes()}.items():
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
            planes = {
                name: given[name].to(self.device, copy=True) for name in PLANES if name in given
            }
            try:
                _memory.wrap(self.format, self.shape, planes)  # which checks their sizes
                self._take(_memory.as_rows_of_bytes(self.format, self.shape, planes))
            except lowbit.Error as refusal:
                error_msgs.append(f"{prefix.rstrip('.')}: {refusal}")

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in PLANES}
        return {**state, "q": self._source_planes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take(state["q"])
