"""lowbit.torch.from_pretrained. transformers builds the model, and is handed only its floats."""

from __future__ import annotations

from typing import Any

import transformers

import lowbit
from lowbit._files import read_json_object
from lowbit._matmul import Activations
from lowbit._models import open_model
from lowbit._models.model import Model
from lowbit._safetensors import Spec
from lowbit.torch._transformers.loading import tensor_of
from lowbit.torch._transformers.quantizer import METHOD, Entries, LowbitConfig

_DOWNLOAD_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")


def _config_of(source: Model) -> Any:
    said = {key: value for key, value in source.config.items() if key != "quantization_config"}
    if not said:
        raise lowbit.Error(f"{source.folder} has no config.json")
    model_type = said.get("model_type")
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise lowbit.Error(f"transformers has no model of type {model_type}", "LOWBIT_UNSUPPORTED")
    config = transformers.CONFIG_MAPPING[model_type].from_dict(said)
    vars(config.get_text_config(decoder=True)).pop("quantization_config", None)
    return config


def _class_of(config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    for classes in (
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    ):
        if type(config) in classes:
            return classes[type(config)]
    return transformers.MODEL_MAPPING[type(config)]


def _saved_activations(source: Model) -> Any:
    settings = source.config.get("quantization_config") or {}
    return settings.get("activations") if settings.get("quant_method") == METHOD else None


def _check_whole(source: Model, report: dict[str, Any]) -> None:
    if missing := sorted(report["missing_keys"]):
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise lowbit.Error(f"{source.files[0]} is incomplete: it lacks {missing[0]}{others}")


def open_pretrained(
    name: str, activations: Activations | None, gguf_file: str | None, kwargs: dict[str, Any]
) -> Any:
    for key in ("subfolder", "variant"):
        if kwargs.pop(key, None):
            raise lowbit.Error(
                f"{key} is not taken; name the file itself, as the path or as gguf_file"
            )
    download = {key: kwargs.pop(key) for key in _DOWNLOAD_OPTIONS if key in kwargs}
    source = open_model(name, file=gguf_file, **download)
    for tensor, reason in source.unreadable.items():
        raise lowbit.Error(f"{tensor} cannot be read: {reason}", "LOWBIT_UNSUPPORTED")
    if source.gguf is None:
        config = kwargs.pop("config", None) or _config_of(source)
        model_class, entries = _class_of(config), source.entries
    else:
        from lowbit.torch._transformers import gguf_models

        config = kwargs.pop("config", None) or gguf_models.config_of(source)
        model_class = _class_of(config)
        entries = gguf_models.entries_of(source, model_class, config)

    for key in [key for key in kwargs if key != "dtype" and hasattr(config, key)]:
        setattr(config, key, kwargs.pop(key))
    config.quantization_config = LowbitConfig(activations or _saved_activations(source))
    config.quantization_config.entries = Entries(entries)
    generation = source.folder / "generation_config.json"
    if source.gguf is None and generation.exists() and model_class.can_generate():
        said = read_json_object(generation)
        kwargs.setdefault("generation_config", transformers.GenerationConfig.from_dict(said))
    wants_report = kwargs.pop("output_loading_info", False)

    floats = {
        key: tensor_of(entry) for key, entry in entries.items() if isinstance(entry.kind, Spec)
    }
    model, report = model_class.from_pretrained(
        None, config=config, state_dict=floats, output_loading_info=True, **kwargs
    )
    _check_whole(source, report)
    # Where save_pretrained finds the tokenizer.
    model.name_or_path = model.config.name_or_path = str(source.folder)
    model.hf_quantizer.gguf_file = None if source.gguf is None else source.files[0].name
    return (model, report) if wants_report else model
