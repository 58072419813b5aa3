"""Streams, graphs and the lives of GPU buffers, on the shim.

The shim runs a stream's work only when it is waited for, and overwrites memory as it frees it. So a
missing wait, or an early free, gives wrong values.
"""

import gc
import weakref

import numpy as np
import pytest

import lowbit
import simt
from helpers import Foreign, assert_same_bits, normal, on
from lowbit import _releases

VALUES = normal(4, 32)
FORMAT = "int8"
ROUNDED = lowbit.dequantize(lowbit.quantize(VALUES, FORMAT))


def settle():
    gc.collect()
    for _ in range(2):  # letting go of a Foreign drops the array inside it
        _releases.collect(everything=True)


@pytest.fixture
def q(gpu):
    """A table on the device. The test must leak nothing, and misuse no stream or buffer."""
    table = lowbit.quantize(VALUES, FORMAT).to(gpu)
    settle()
    probe = simt.probe()
    before = (probe.allocations, probe.misuses)
    yield table
    settle()
    assert (probe.allocations, probe.misuses) == before


@pytest.fixture
def streams(q):
    made = [simt.new_stream() for _ in range(2)]
    yield made
    for stream in made:
        simt.destroy(stream)


def test_calls_go_on_the_given_stream(gpu, q, streams):
    (out,) = on(gpu, np.zeros_like(VALUES))
    with lowbit.stream(streams[0]):
        lowbit.dequantize(q, out=out)
    lowbit.synchronize(gpu)
    assert not simt.peek(out).any()
    simt.finish(streams[0])
    assert_same_bits(simt.peek(out), ROUNDED)


def test_results_come_and_go_with_no_wait(q, streams):
    probe = simt.probe()
    before = (probe.device_waits, probe.allocations)
    for stream in (0, streams[0]):
        with lowbit.stream(stream):
            again = lowbit.dequantize(lowbit.quantize(lowbit.dequantize(q), FORMAT))
            np.testing.assert_allclose(again.numpy(), ROUNDED, atol=0.02)
            del again
        assert (probe.device_waits, probe.allocations) == before


def test_fetching_waits_for_the_stream_that_wrote(q, streams):
    with lowbit.stream(streams[0]):
        y = lowbit.dequantize(q)
    assert_same_bits(y.numpy(), ROUNDED)


@pytest.mark.parametrize("to_default", [False, True])
def test_a_consumer_of_dlpack_waits_for_the_stream_that_wrote(gpu, q, streams, to_default):
    with lowbit.stream(streams[0]):
        y = lowbit.dequantize(q)
    y.__dlpack__(stream={"cuda": 1, "rocm": 0}[gpu] if to_default else streams[1])
    assert not np.array_equal(simt.peek(y), ROUNDED)  # the host has not waited
    simt.finish(None if to_default else streams[1])
    assert_same_bits(simt.peek(y), ROUNDED)


def test_a_reader_on_another_stream_waits_and_keeps_its_input(gpu, q, streams):
    (x,) = on(gpu, VALUES)
    waits = simt.probe().device_waits
    with lowbit.stream(streams[0]):
        made = lowbit.quantize(x, FORMAT)
        with lowbit.stream(streams[1]):
            y = lowbit.dequantize(made)
        del made
        lowbit.synchronize(gpu)
    simt.finish(None)
    simt.finish(streams[1])
    assert_same_bits(simt.peek(y), ROUNDED)
    assert simt.probe().device_waits == waits


def test_a_writer_waits_for_earlier_readers(gpu, q, streams):
    (zeros,) = on(gpu, np.zeros_like(VALUES))
    with lowbit.stream(streams[0]):
        y = lowbit.dequantize(q)
    with lowbit.stream(streams[1]):
        lowbit.quantize(zeros, out=q)
        assert not lowbit.dequantize(q).numpy().any()
    assert_same_bits(y.numpy(), ROUNDED)


def test_a_result_outlives_its_stream(q):
    stream = simt.new_stream()
    with lowbit.stream(stream):
        y = lowbit.dequantize(q)
    simt.destroy(stream)
    y.__dlpack__()
    assert_same_bits(y.numpy(), ROUNDED)


@pytest.mark.parametrize("through", ["dlpack", "address"])
def test_a_shared_result_is_not_freed_under_anothers_kernel(q, streams, through):
    y, seen = lowbit.dequantize(q), np.zeros_like(VALUES)
    lowbit.synchronize()
    if through == "dlpack":
        y.__dlpack__(stream=streams[0])
    simt.enqueue_copy(seen, y.address if through == "address" else y._address, streams[0])
    del y
    lowbit.synchronize()
    simt.finish(streams[0])
    assert_same_bits(seen, ROUNDED)


def test_shared_results_are_freed_in_batches(q, monkeypatch):
    monkeypatch.setattr(_releases, "BATCH_BYTES", 3 * VALUES.nbytes)
    before, held = simt.probe().allocations, []
    for _ in range(6):
        lowbit.dequantize(q).__dlpack__()
        held.append(simt.probe().allocations - before)
    assert held == [1, 2, 0, 1, 2, 0]


def test_running_out_of_memory_frees_what_was_waiting(gpu, q):
    before = simt.probe().allocations
    lowbit.dequantize(q).__dlpack__()
    with pytest.raises(lowbit.Error, match="out of memory"):
        lowbit.DeviceArray.empty((2**40,), np.uint8, q._device)
    assert simt.probe().allocations == before


def test_anothers_input_is_held_until_its_kernel_ends(gpu, q, streams):
    theirs = Foreign(*on(gpu, VALUES))
    memory = weakref.ref(theirs.array._memory)
    with lowbit.stream(streams[0]):
        made = lowbit.quantize(theirs, FORMAT)
    del theirs
    lowbit.synchronize(gpu)
    assert memory() is not None
    assert_same_bits(lowbit.dequantize(made).numpy(), ROUNDED)
    assert memory() is None


def test_calls_are_captured_with_their_results(gpu, q, streams):
    (x,) = on(gpu, np.zeros_like(VALUES))
    graph = simt.Graph()
    with graph.capturing(streams[0]), lowbit.stream(streams[0]):
        y = lowbit.dequantize(lowbit.quantize(x, FORMAT))
    graph.launch(streams[1])
    assert not y.numpy().any()
    lowbit.dequantize(q, out=x)
    expected = lowbit.dequantize(lowbit.quantize(x.numpy(), FORMAT))
    graph.launch(streams[1])
    assert_same_bits(y.numpy(), expected)


@pytest.mark.parametrize("block_is_outside", [False, True])
def test_dropping_older_arrays_does_not_spoil_a_capture(q, streams, block_is_outside, monkeypatch):
    monkeypatch.setattr(_releases, "BATCH_BYTES", 1)
    older, graph = [lowbit.dequantize(q), lowbit.dequantize(q)], simt.Graph()
    older[0].__dlpack__()
    with lowbit.stream(streams[0]):
        older.append(lowbit.dequantize(q))
    blocks = [graph.capturing(streams[0]), lowbit.stream(streams[0])]
    with blocks[block_is_outside], blocks[not block_is_outside]:
        older.clear()
        y = lowbit.dequantize(q)
    graph.launch(streams[0])
    assert_same_bits(y.numpy(), ROUNDED)


def test_a_capture_may_fork_to_another_stream(gpu, q, streams):
    (x,) = on(gpu, VALUES)
    graph = simt.Graph()
    with graph.capturing(streams[0]), lowbit.stream(streams[0]):
        made = lowbit.quantize(x, FORMAT)
        simt.fork(streams[0], streams[1])
        with lowbit.stream(streams[1]):
            y = lowbit.dequantize(made)
        del made
    graph.launch(None)
    assert_same_bits(y.numpy(), ROUNDED)


def test_a_fault_is_raised_on_its_own_stream_or_by_its_result(gpu, q, streams):
    (bad,) = on(gpu, [9])
    with lowbit.stream(streams[0]):
        rows = lowbit.embedding(q, bad)
    simt.finish(streams[0])
    with lowbit.stream(streams[1]):
        lowbit.synchronize(gpu, other_streams=False)
        with pytest.raises(lowbit.Error, match="is 9, which names no row"):
            rows.numpy()


def test_synchronize_raises_another_streams_fault_by_default(gpu, q, streams):
    with lowbit.stream(streams[0]):
        lowbit.embedding(q, *on(gpu, np.array([4])))
    simt.finish(streams[0])
    with lowbit.stream(streams[1]), pytest.raises(lowbit.Error, match="is 4, which names no row"):
        lowbit.synchronize(gpu)


def test_loading_a_tuning_table_loses_no_streams_fault(gpu, q, streams):
    with lowbit.stream(streams[0]):
        lowbit.embedding(q, *on(gpu, [9]))
    with pytest.raises(lowbit.Error, match="is 9, which names no row"):
        lowbit.load_tuning(None, gpu)
