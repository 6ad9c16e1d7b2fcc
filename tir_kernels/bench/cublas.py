"""The baseline: cuBLAS, through torch, on the same memory and stream as our kernels."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from ..runtime.signature import Parameter, Sizes


def is_available() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return bool(torch.version.cuda and torch.cuda.is_available())


def enqueuer(
    parameters: Sequence[Parameter],
    sizes: Sizes,
    layout: str,
    sets: Sequence[Sequence[int]],
    stream: int,
) -> Callable[[int], None]:
    """`sets` holds the addresses of A, B and C for each turn of the rotation."""
    import torch

    def tensor(parameter: Parameter, address: int, order: str) -> Any:
        shape = (parameter.nbytes(sizes),)
        interface = {"shape": shape, "typestr": "|u1", "data": (address, False), "version": 2}
        memory = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface), device="cuda:0"
        )
        stored = memory.view(getattr(torch, parameter.dtype)).view(parameter.shape(sizes))
        return stored if order == "n" else stored.T

    tensors = [list(map(tensor, parameters, addresses, layout + "n")) for addresses in sets]
    queue = torch.cuda.ExternalStream(stream, device="cuda:0")

    def enqueue(number: int) -> None:
        a, b, c = tensors[number % len(tensors)]
        with torch.cuda.stream(queue):
            torch.mm(a, b, out=c, **({} if c.dtype == a.dtype else {"out_dtype": c.dtype}))

    return enqueue
