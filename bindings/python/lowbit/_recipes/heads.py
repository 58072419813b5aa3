"""A language model's head, which loses most to rounding. The last norm describes its inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lowbit._arrays import Array, as_float32
from lowbit._recipes.matrices import Inputs, Matrix, Moments

_HEAD = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$|^output\.weight$")
_TABLE = re.compile(r"(embed\w*|wte|wpe|token_embd|shared)\.weight$")
_LAST_NORM = re.compile(r"^[a-z_.]*?(\bnorm|ln_f|norm_f|final_layer_?norm|output_norm)\.weight$")
# Of transformers' model types.
_STORES_GAIN_LESS_ONE = re.compile(r"(\w*gemma[23]?|qwen3_next|qwen3_5\w*|qwen4\w*)(_text)?")
# Times the median. Where a gain is this large, the normed value tends to be large too.
_OUTLYING_GAIN = 8


def assign_roles(matrices: Sequence[Matrix], names: Collection[str]) -> None:
    """By their names. `names` are all the model's. With no head, the longest table is one."""
    for matrix in matrices:
        if _HEAD.search(matrix.name):
            matrix.role = "head"
        elif _TABLE.search(matrix.name):
            matrix.role = "table"
    tables = [matrix for matrix in matrices if matrix.role == "table"]
    if tables and not any(map(_HEAD.search, names)):
        max(tables, key=lambda table: table.shape[0]).role = "head"


def inputs_of(
    head: Matrix, model_type: object, names: Collection[str], read: Callable[[str], Array]
) -> Inputs | None:
    """The norm gives values of mean square 1, times its gain, plus its bias."""
    norms = [name for name in names if _LAST_NORM.search(name)]
    if not norms or read(norms[-1]).shape != head.shape[1:]:
        return None
    gain = as_float32(read(norms[-1])) + bool(_STORES_GAIN_LESS_ONE.fullmatch(str(model_type)))
    bias = norms[-1].removesuffix("weight") + "bias"
    squares = np.square(gain) + (np.square(as_float32(read(bias))) if bias in names else 0)
    if not np.isfinite(squares).all() or not np.any(squares):
        return None
    has_outliers = bool(np.max(squares) > _OUTLYING_GAIN**2 * np.median(squares))
    return Inputs(
        Moments(head.shape[1], np.asarray(squares).view),
        1 / head.shape[0],
        is_guessed=True,
        has_unmeasured_outliers=has_outliers,
    )
