"""Tables that are checked once."""

import gc
import pickle

import numpy as np
import pytest

import lowbit
from helpers import normal

INDICES, OFFSETS = [3, 1, 1, 0, 2, -1, 4], [0, 2, 3, 3, 7]


def tables():
    return [
        lowbit.quantize(normal(5, 64), "fbgemm"),
        lowbit.quantize(normal(9, 32), "torchao:bits=3"),
    ]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_it_gives_what_its_list_gives_and_keeps_it_alive(mode):
    options = {"remap": [None, np.arange(9)[::-1]], "padding_idx": [1, None]}
    expected = lowbit.embedding_bag(tables(), INDICES, OFFSETS, mode, **options)
    table_set = lowbit.TableSet(tables(), **options)
    gc.collect()
    for same in (table_set, pickle.loads(pickle.dumps(table_set))):
        np.testing.assert_array_equal(lowbit.embedding_bag(same, INDICES, OFFSETS, mode), expected)


def test_it_sees_an_update():
    table_set = lowbit.TableSet(tables())
    lowbit.quantize(np.ones((1, 64), np.float32), out=table_set.tables[0], rows=[3])
    assert (lowbit.embedding_bag(table_set, [3], [0, 1, 1])[0, :64] == 1).all()


def test_each_call_is_still_checked():
    memory = np.zeros((3, 96), np.float32)
    inside = lowbit.wrap("fbgemm", (5, 64), memory[1].view(np.uint8)[:180])
    table_set = lowbit.TableSet([inside, tables()[1]])
    for free in (memory[:1], memory[2:]):
        lowbit.embedding_bag(table_set, [0], [0, 1, 1], out=free)
    for cause, indices, options in (
        (r"features\[0\]: .*overlap", [0], {"out": memory[1:2]}),
        ("feature 0's table has 5 rows", [5], {}),
        ("has its own remap", [0], {"padding_idx": 0}),
    ):
        with pytest.raises(lowbit.Error, match=cause):
            lowbit.embedding_bag(table_set, indices, [0, 1, 1], **options)
    with pytest.raises(lowbit.Error, match="padding_idx is 7"):
        lowbit.TableSet(tables(), padding_idx=7)
