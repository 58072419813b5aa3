"""lowbit in PyTorch: quantized modules and models, and tables that are sharded over processes."""

from lowbit.torch._calibration import calibrate
from lowbit.torch._modules import Embedding, EmbeddingBag, Linear
from lowbit.torch._quantize import quantize_
from lowbit.torch._sharded import ShardedTable
from lowbit.torch._table_batched import TableBatchedEmbeddingBags
from lowbit.torch._transformers import from_pretrained
from lowbit.torch._weight import QuantizedWeight

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "Linear",
    "QuantizedWeight",
    "ShardedTable",
    "TableBatchedEmbeddingBags",
    "calibrate",
    "from_pretrained",
    "quantize_",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # for pickles, as in lowbit itself
