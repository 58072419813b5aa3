"""The file that `lowbit calibrate` writes. docs/calibration.md has its layout."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import lowbit
from lowbit._recipes.matrices import Inputs, Matrix, Moments
from lowbit._safetensors import File

VERSION_KEY, VERSION, WEIGHTS_KEY = "lowbit.statistics", "1", "lowbit.weights"

Statistics = Mapping[str, Sequence[Inputs]]  # by a matrix's name; one for each of its experts

_EXPERT_NUMBER = re.compile(r"\.experts\.(\d+)\.")
_FUSED_EXPERTS = re.compile(r"\.(\d+)\..*\.(gate_up|up|down)_proj$")


@dataclass
class Record:
    """Of one weight. Its first two lists have an entry for each expert, or one."""

    hessians: list[str]
    sensitivities: list[float]
    other_names: list[str] = field(default_factory=list)  # tied to it, or in checkpoints


def metadata_for(records: Mapping[str, Record]) -> dict[str, str]:
    listed = {name: asdict(record) for name, record in records.items()}
    return {VERSION_KEY: VERSION, WEIGHTS_KEY: json.dumps(listed)}


def _statistics_in(file: File) -> Statistics:
    @functools.cache  # one object for each, by which its factor is shared
    def moments(name: str) -> Moments:
        rows, cols = file.specs[name].shape
        if rows != cols or file.specs[name].dtype != "float32":
            raise ValueError(f"{name} is no square of float32")
        return Moments(cols, functools.partial(file.array, name))

    found = {}
    for name, fields in json.loads(file.metadata[WEIGHTS_KEY]).items():
        record = Record(**fields)
        if not all(0 <= sensitivity < math.inf for sensitivity in record.sensitivities):
            raise ValueError(f"{name} has the sensitivities {record.sensitivities}")
        pairs = zip(record.hessians, record.sensitivities, strict=True)
        found[name] = inputs = [Inputs(moments(hessian), weight) for hessian, weight in pairs]
        for other in record.other_names:
            expert = _EXPERT_NUMBER.search(other) if len(inputs) > 1 else None
            found[other] = [inputs[int(expert[1])]] if expert else inputs
    return found


def read_statistics(path: Path) -> Statistics:
    file = File(path)
    version = file.metadata.get(VERSION_KEY)
    if version is None:
        raise lowbit.Error(f"{path} is not a file that `lowbit calibrate` wrote")
    if version != VERSION:
        raise lowbit.Error(
            f"{path} has version {version}, but this release reads version {VERSION}"
        )
    try:
        return _statistics_in(file)
    except (AttributeError, LookupError, TypeError, ValueError) as cause:
        raise lowbit.Error(f"{path} is damaged: {cause}") from None


def by_gguf_names(statistics: Statistics, architecture: str, blocks: int) -> Statistics:
    """llama.cpp's converter may move or split a matrix's rows, but keeps its columns in order."""
    import gguf

    known = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    if architecture not in known:
        return statistics
    names = gguf.get_tensor_name_map(known[architecture], blocks)
    found = dict(statistics)
    for name, inputs in statistics.items():
        if len(inputs) > 1 and (experts := _FUSED_EXPERTS.search(name)):
            for part in {experts[2], *experts[2].split("_")}:
                found[f"blk.{experts[1]}.ffn_{part}_exps.weight"] = inputs
        elif not _EXPERT_NUMBER.search(name) and (own := names.get_name(name, [".weight"])):
            found.setdefault(own, inputs)
    return found


def attach(matrices: Sequence[Matrix], statistics: Statistics, source: object) -> list[str]:
    """Gives each matrix its inputs, and returns the names of those that have none."""
    for matrix in matrices:
        inputs = statistics.get(matrix.name, ())
        rows, cols = matrix.shape
        if inputs and (rows % len(inputs) != 0 or any(i.moments.cols != cols for i in inputs)):
            raise lowbit.Error(
                f"{source} is of another model: its {matrix.name} has {len(inputs)} x"
                f" {inputs[0].moments.cols} inputs, but this one is {rows} x {cols}"
            )
        matrix.inputs = inputs or matrix.inputs
    missing = [matrix.name for matrix in matrices if matrix.name not in statistics]
    if matrices and len(missing) == len(matrices):
        raise lowbit.Error(
            f"{source} is of another model: it has nothing for {missing[0]} or any other matrix"
        )
    return missing
