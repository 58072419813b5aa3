"""The quantization method "lowbit", in transformers' own interface."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import lowbit
from lowbit import _abi, _shards
from lowbit._checkpoint import entries_of
from lowbit._entries import Entry
from lowbit._matmul import ACTIVATIONS, Activations
from lowbit._models.importers import own
from lowbit._models.model import Model
from lowbit.torch import _layers
from lowbit.torch._transformers import experts, methods, saving
from lowbit.torch._transformers.loading import Loading

METHOD = "lowbit"


class Entries:
    """A checkpoint's tensors, on their way through transformers, which copies its configs."""

    def __init__(self, by_name: Mapping[str, Entry]) -> None:
        self.by_name = by_name

    def __deepcopy__(self, memo: object) -> Entries:
        return self


@register_quantization_config(METHOD)
class LowbitConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """The checkpoint itself says what format each tensor has."""

    def __init__(self, activations: Activations | None = None, quant_method: str = METHOD) -> None:
        _abi.constant("activations", activations, ACTIVATIONS)
        self.quant_method = quant_method
        self.activations = activations
        self.entries: Entries | None = None  # if they are not simply those of the files

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method, "activations": self.activations}

    def get(self, key: str, default: Any = None) -> Any:
        """transformers reads it as a dict, which it is when it comes from config.json."""
        return self.to_dict().get(key, default)


def _entries_in(files: list[str]) -> Mapping[str, Entry]:
    paths = [Path(file) for file in files]
    model = Model(paths, entries_of(_shards.open_files(paths)))
    own.import_layers(model, {})
    return model.entries


@register_quantizer(METHOD)
class LowbitQuantizer(HfQuantizer):  # type: ignore[misc]
    requires_calibration = True  # so that transformers takes only models that are quantized already
    is_trainable = True  # adapters and the parameters that are floats
    is_compileable = True
    gguf_file: str | None = None  # that the model came from

    def is_serializable(self, *_: object) -> bool:
        return True

    def validate_environment(self, *_: object, device_map: Any = None, **__: object) -> None:
        devices = set(device_map.values()) if isinstance(device_map, dict) else {device_map}
        if len(devices) > 1 or devices & {
            "auto",
            "balanced",
            "balanced_low_0",
            "sequential",
            "disk",
        }:
            raise lowbit.Error(f"device_map is {device_map!r}, but must name one device")
        self._device = devices.pop()

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: object
    ) -> None:
        given, self.quantization_config.entries = self.quantization_config.entries, None
        entries = given.by_name if given else _entries_in(checkpoint_files or [])
        self._loading = Loading(model, entries, "cpu" if self._device is None else self._device)

    def _process_model_after_weight_loading(self, model: Any, **_: object) -> None:
        config = self.quantization_config
        self._loading.finish(model, config.activations)
        del self._loading
        model.is_quantized = False  # or transformers would refuse .half() and .float()
        adopt(model, config)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Any], dict[str, str]]:
        model._weight_conversions = []  # they would cut planes up as if those were floats
        return saving.tensors_and_metadata(model)


def adopt(root: nn.Module, config: LowbitConfig) -> None:
    for module in root.modules():
        config_of_module: Any = getattr(module, "config", None)
        if _layers.is_experts(module) and _layers.weights_of(module):
            config_of_module._experts_implementation = experts.NAME
        if isinstance(module, PreTrainedModel) and _layers.weights_of(module):
            if not isinstance(getattr(module, "hf_quantizer", None), LowbitQuantizer):
                module.hf_quantizer = LowbitQuantizer(config)
            config_of_module.quantization_config = config
            config_of_module._is_quantized = True  # as loading sets it; some layers look
            methods.attach(module)
