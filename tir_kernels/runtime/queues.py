"""Which stream a call's work goes on, and where its scratch memory comes from."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import tvm_ffi

from . import driver
from .arrays import Array, View, is_torch
from .launch import Allocator


@contextmanager
def queue_for(views: Sequence[View]) -> Iterator[tuple[int, Allocator]]:
    """The caller's stream, with the views' GPU current.

    If their libraries don't name one and the same stream, only waiting puts the work in order.
    """
    first, streams = views[0], {_stream_of(view) for view in views}
    with driver.gpu(first.device or 0):
        if len(streams) > 1 or (stream := streams.pop()) is None:
            driver.synchronize_all()
            yield 0, driver.allocated
            driver.synchronize_all()
        elif is_torch(first.owner):
            yield stream, partial(_allocated_by_torch, first.owner)
        else:
            yield stream, driver.allocated


def upload(target: View, array: Array, name: str) -> None:
    """Both are contiguous."""
    with queue_for([target]) as (stream, _):
        if driver.is_capturing(stream):
            raise ValueError(f"a CUDA graph can't read {name} in host memory; move it to the GPU")
        driver.upload_on(stream, target.address, array)


def _stream_of(view: View) -> int | None:
    if is_torch(view.owner):
        # What torch.cuda.current_stream().cuda_stream gives, without building an object.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(view.device))
    return view.stream or tvm_ffi.get_raw_stream(_device(view.device)) or view.stream


@cache
def _device(index: int) -> Any:
    return tvm_ffi.device("cuda", index)


@contextmanager
def _allocated_by_torch(beside: Any, size: int, stream: int) -> Iterator[int]:
    """Torch keeps freed memory for itself, so the driver may have none. It knows the stream."""
    scratch = beside.new_empty(size, dtype=sys.modules["torch"].uint8)
    yield scratch.data_ptr()
