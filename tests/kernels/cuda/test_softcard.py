"""The software card gives right kernels right answers, and sees what is wrong with the others."""

import contextlib
import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests import softcard
from tests.softcard import KernelError, card, counts

if not softcard.is_installed():
    pytest.skip("needs the software card", allow_module_level=True)

import cupy

POISON = 0x7B7B7B7B
SOURCES = Path(softcard.__file__).parent / "samples"

needs_hopper = pytest.mark.skipif(card.capability != 90, reason="needs capability 9.0")


@functools.cache
def module_named(name):
    code = (SOURCES / f"{name}.cu").read_text()
    if name != "hopper":
        return cupy.RawModule(code=code)
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(code, "hopper.cu", [], [])
    nvrtc.compileProgram(program, ["-arch=sm_90a"])
    module = cupy.cuda.function.Module()
    module.load(nvrtc.getCUBIN(program))
    nvrtc.destroyProgram(program)
    return module


def launch(name, *arguments, blocks=1, threads=1, shared_bytes=0, module="common"):
    kernel = module_named(module).get_function(name)
    packed = tuple(np.int32(value) if isinstance(value, int) else value for value in arguments)
    kernel((blocks,), (threads,), packed, shared_mem=shared_bytes)


def run(name, *arguments, **options):
    launch(name, *arguments, **options)
    cupy.cuda.get_current_stream().synchronize()


def fresh(length, dtype=np.int32):
    """Return an array with an allocation of its own, since a pool hides where arrays end."""
    memory = cupy.cuda.Memory(length * np.dtype(dtype).itemsize)
    return cupy.ndarray(length, dtype, cupy.cuda.MemoryPointer(memory, 0))


def fresh_pinned(length):
    memory = cupy.cuda.PinnedMemory(4 * length, cupy.cuda.runtime.hostAllocMapped)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.int32, length)


def address(array, offset=0):
    start = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return np.uint64(start + offset)


@contextlib.contextmanager
def setting(name, value):
    usual = getattr(card, name)
    setattr(card, name, value)
    try:
        yield
    finally:
        setattr(card, name, usual)


def test_cupys_own_arrays_and_copies_work():
    values = np.arange(12.0).reshape(3, 4)
    array = cupy.asarray(values)
    assert np.array_equal(array.T[::2].astype(np.float32).get(), values.T[::2])
    assert np.array_equal(np.from_dlpack(array, device="cpu"), values)


@pytest.mark.parametrize("has_barrier", [True, False])
def test_a_missing_barrier_shows(has_barrier):
    result = fresh(128)
    run("reverse", result, int(has_barrier), threads=128)
    assert np.array_equal(result.get(), np.arange(128)[::-1]) == has_barrier


@pytest.mark.parametrize("is_atomic", [True, False])
def test_a_missing_atomic_shows(is_atomic):
    total = cupy.asarray(np.zeros(1, np.int32))
    run("count", total, int(is_atomic), blocks=8, threads=256)
    assert (total.get()[0] == 8 * 256) == is_atomic


def test_the_order_of_threads_is_shuffled_by_the_seed():
    def order(seed):
        arrivals = cupy.asarray(np.zeros(1 + 5 * 64, np.int32))
        with setting("seed", seed):
            run("queue_up", arrivals, blocks=5, threads=64)
        return arrivals.get()[1:].tolist()

    assert sorted(order(1)) == list(range(5 * 64))
    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize("name", ["split_barrier", "spin"])
def test_a_deadlock_is_reported(name):
    with pytest.raises(KernelError, match=f"{name}: .* deadlock"):
        run(name, fresh(1), threads=64)


def test_warps_exchange_values():
    values = np.random.default_rng(0).integers(-100, 100, (2, 32), np.int32)
    results = fresh(6 * 64)
    run("exchange", cupy.asarray(values), results, threads=64)
    mirrored, shifted, votes, least, n_positive, other_warp = results.get().reshape(6, 2, 32)
    assert np.array_equal(mirrored, values[:, ::-1])
    assert np.array_equal(shifted, np.hstack([values[:, :3], values[:, :-3]]))
    assert (votes == np.packbits(values > 0, axis=1, bitorder="little").view(np.int32)).all()
    assert (least == values.min(axis=1, keepdims=True)).all()
    assert (n_positive == np.sum(values > 0)).all()
    assert np.array_equal(other_warp, values[::-1])


def test_work_waits_on_its_stream():
    result = fresh_pinned(1)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        launch("store", address(result), 7)
    cupy.cuda.Stream.null.synchronize()
    assert not stream.done
    assert result[0] == POISON
    stream.synchronize()
    assert result[0] == 7


@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_wait_between_streams_shows(waits):
    value = fresh(1)
    result = fresh_pinned(1)
    with cupy.cuda.Stream(non_blocking=True) as first:
        launch("store", value, 7)
        stored = first.record()
    with cupy.cuda.Stream(non_blocking=True) as second:
        if waits:
            second.wait_event(stored)
        run("copy", value, address(result))
    assert result[0] == (7 if waits else POISON)


def test_fresh_memory_is_poisoned():
    assert (fresh(100).get() == POISON).all()
    assert (fresh_pinned(100) == POISON).all()
    results = fresh(3)
    run("use_shared", results, 0, blocks=3, shared_bytes=4)
    assert (results.get() == POISON + 1).all()


def test_a_vast_allocation_is_poisoned_and_checked_to_its_end():
    result = fresh(1)
    with setting("total_bytes", 1 << 36):
        vast = fresh(2**32 + 1)
    run("copy", address(vast, 2**34), result)
    assert result.get()[0] == POISON
    with pytest.raises(KernelError, match="out of bounds"):
        run("copy", address(vast, 2**34 + 4), result)


@pytest.mark.parametrize(
    ("offset", "cause"), [(-4, "out of bounds"), (8, "to 1 bytes past"), (2, "misaligned")]
)
def test_a_wrong_address_is_reported(offset, cause):
    wrong = fresh(11, np.uint8)
    with pytest.raises(KernelError, match=f"copy: .*{cause}.*ld.global"):
        run("copy", address(wrong, offset), fresh(1))
    with pytest.raises(KernelError, match=f"store: .*{cause}.*st.global"):
        run("store", address(wrong, offset), 7)


def test_freed_and_pageable_memory_are_refused():
    freed = address(fresh(1))
    with pytest.raises(KernelError, match="writes freed memory"):
        run("store", freed, 7)
    pageable = np.zeros(1, np.int32)
    with pytest.raises(KernelError, match="in no allocation"):
        run("store", address(pageable), 7)


def test_a_copy_beyond_an_allocation_is_refused():
    target = fresh(2)
    source = np.zeros(3, np.int32)
    with pytest.raises(KernelError, match="writes out of bounds"):
        cupy.cuda.runtime.memcpy(target.data.ptr, source.ctypes.data, 9, 1)


def test_shared_memory_has_bounds_and_a_limit():
    result = fresh(1)
    with pytest.raises(KernelError, match="shared memory out of bounds"):
        run("use_shared", result, 10, shared_bytes=40)
    most = card.max_shared_bytes
    kernel = module_named("common").get_function("use_shared")
    with pytest.raises(KernelError, match="its limit is 49152"):
        kernel((1,), (1,), (result, np.int32(0)), shared_mem=most)
    kernel.max_dynamic_shared_size_bytes = most
    kernel((1,), (1,), (result, np.int32(most // 4 - 1)), shared_mem=most)
    assert result.get()[0] == POISON + 1


def test_subnormals_are_flushed_and_roundings_are_directed():
    tiny = np.float32(1e-40)
    results = fresh(6, np.float64)
    run("round_floats", tiny, np.float32(1), np.float32(3), results)
    cast, widened, product, down, up, total = results.get()
    assert cast == product == total == 0
    assert widened == tiny
    assert down < 1 / 3 < up == np.nextafter(np.float32(down), np.float32(1))


def test_an_unknown_instruction_is_named():
    with pytest.raises(NotImplementedError, match=r"unknown: .*pmevent"):
        run("unknown")


def test_work_is_counted():
    values = fresh(4)
    result = fresh(1)
    before = counts.copy()
    with softcard.watch("all", values.data.ptr, 16), softcard.watch("half", values.data.ptr, 2):
        run("copy", values, result, threads=3)
    run("copy", values, result)
    done = counts - before
    assert (done["launches"], done["copy"], done["waits"]) == (2, 2, 2)
    assert (done["all"], done["half"], done["allocations"]) == (12, 6, 0)


def test_a_card_that_does_not_execute_still_counts():
    result = fresh(1)
    before = counts["launches"]
    with setting("execute", False):
        run("store", result, 7)
    assert counts["launches"] == before + 1
    assert result.get()[0] == POISON


def test_the_card_can_be_filled_and_broken():
    with setting("total_bytes", 0), pytest.raises(RuntimeError, match="MemoryAllocation"):
        fresh(1)
    with setting("error", 700), pytest.raises(RuntimeError, match="IllegalAddress"):
        cupy.cuda.Stream.null.synchronize()


def test_threads_share_the_card():
    def work(value):
        with cupy.cuda.Stream(non_blocking=True):
            result = fresh(1)
            launch("store", result, value, blocks=20, threads=64)
            return result.get()[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == list(range(100))


def test_a_child_process_installs_the_card_and_ends_quietly():
    code = "import cupy; kept = cupy.asarray([1, 2]), cupy.cuda.Stream(); print(kept[0].get())"
    variables = os.environ | softcard.environment()
    child = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
    assert (child.returncode, child.stdout, child.stderr) == (0, b"[1 2]\n", b"")


def multiply_on_hopper(fault):
    """Return the card's product of two (rows, 64) matrices, and NumPy's."""
    random = np.random.default_rng(0)
    left = random.integers(-128, 128, (64, 64), np.int8)
    right = random.integers(-128, 128, (128, 64), np.int8)
    in_chunks = [rows.reshape(-1, 4, 16).swapaxes(0, 1).copy() for rows in (left, right)]
    product = fresh(64 * 128)
    run(fault, *map(cupy.asarray, in_chunks), product, threads=128, module="hopper")
    return product.get().reshape(64, 128), left.astype(int) @ right.T


@needs_hopper
def test_wgmma_multiplies_what_a_bulk_copy_brings():
    before = counts["multiply_adds"]
    assert np.array_equal(*multiply_on_hopper("no_fault"))
    assert counts["multiply_adds"] - before == 64 * 128 * 64


@needs_hopper
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("no_mbarrier_wait", "bulk copy that nobody waits for"),
        ("late_mbarrier_wait", "overwritten before its wait"),
        ("too_many_bytes_expected", "deadlock"),
        ("no_proxy_fence", "no fence.proxy.async"),
        ("no_wgmma_wait", "accumulator before its wgmma wait"),
    ],
)
def test_a_fault_in_asynchronous_work_is_reported(fault, cause):
    with pytest.raises(KernelError, match=f"{fault}: .*{cause}"):
        multiply_on_hopper(fault)
