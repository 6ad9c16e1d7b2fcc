"""Packing on the GPU, by our own kernels. Each works along `axis`, from one view into another."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tvm import s_tir

from intrinsics.archs import Arch
from intrinsics.dtypes import DType

from ..kernel import Kernel, build
from ..programs import packing
from ..runtime import backends
from ..runtime.arrays import View, view_of
from .host import last_word_mask

THREADS = 256
# TVM doesn't read or write these element by element, so they are taken as the bytes they are.
_BYTES = {"bool": "uint8", "int4": "uint8", "uint4": "uint8"}
INTEGERS = (*_BYTES, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def pack(values: View, words: View, dtype: DType, axis: int) -> None:
    (values, x_axis), (words, y_axis) = _as_stored(values, axis), _as_stored(words, axis)
    _run(values, words, packing.packing, dtype, values.dtype, x_axis, y_axis)


def unpack(words: View, values: View, dtype: DType, axis: int) -> None:
    (words, x_axis), (values, y_axis) = _as_stored(words, axis), _as_stored(values, axis)
    _run(words, values, packing.unpacking, dtype, x_axis, y_axis)


def clear(words: View, copy: View, dtype: DType, axis: int, length: int) -> None:
    (words, x_axis), (copy, y_axis) = _as_stored(words, axis), _as_stored(copy, axis)
    _run(words, copy, packing.clearing, last_word_mask(dtype, length), x_axis, y_axis)


def _as_stored(view: View, axis: int) -> tuple[View, int]:
    if view.dtype in _BYTES:
        as_bytes = view._replace(dtype=_BYTES[view.dtype])
        view = view_of(view.numpy().view("uint8"), "x") if view.device is None else as_bytes
    if view.is_contiguous:
        return view, axis
    if view.transposed().is_contiguous:
        return view.transposed(), 1 - axis
    raise ValueError("on the GPU, a matrix must be contiguous by rows or by columns; pass a copy")


def _run(source: View, target: View, program: Callable[..., Any], *arguments: Any) -> None:
    if 0 not in target.shape:
        _kernel(program, arguments, backends.default_arch(source.device or 0))(source, target)


@lru_cache(maxsize=256)
def _kernel(program: Callable[..., Any], arguments: tuple[Any, ...], arch: Arch) -> Kernel:
    return build(program(*arguments), _one_thread_each, arch=arch)


def _one_thread_each(sch: s_tir.Schedule) -> None:
    (block,) = sch.get_child_blocks(sch.get_sblock("root"))
    blocks, threads = sch.split(sch.fuse(*sch.get_loops(block)), [None, THREADS])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
