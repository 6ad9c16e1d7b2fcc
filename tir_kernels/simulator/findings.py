"""What the simulator can find, and the statements that it blames."""

from __future__ import annotations

import re
from enum import StrEnum
from functools import cached_property
from typing import Any

from tir_kernels.errors import KernelFault

_LONGEST_STATEMENT = 240


class Kind(StrEnum):
    BOUNDS = "out of bounds"
    MISALIGNED = "misaligned"
    UNWRITTEN = "never written"
    RACE = "race"
    PROXY_FENCE = "missing proxy fence"
    WGMMA_REGISTERS = "wgmma registers"
    BARRIER_OVERWRITTEN = "barrier overwritten"
    DEADLOCK = "deadlock"
    EXPECT_TX = "wrong expect_tx"
    EARLY_EXIT = "early exit"
    REGISTER_COUNT = "setmaxnreg"
    DIVERGENCE = "divergence"
    TENSOR_MAP = "bad tensor map"
    LAUNCH = "bad launch"
    OPERAND = "bad operand"
    TRAP = "trap"
    ENDLESS = "endless loop"
    UNSUPPORTED = "not modelled"


class Finding(KernelFault):
    """A fault whose message starts with its kind."""

    @property
    def kind(self) -> Kind:
        return Kind(str(self).partition(":")[0])


def finding(kind: Kind, text: str) -> Finding:
    return Finding(f"{kind}: {text}")


class Site:
    """A statement of a function. Printing TIR is slow, so it waits until there is a finding."""

    def __init__(self, function: str, node: Any) -> None:
        self.function, self.node = function, node

    @cached_property
    def text(self) -> str:
        lines = [line.strip() for line in str(self.node).splitlines() if line.strip()]
        text = re.sub(r', (source_code|return_type)="([^"\\]|\\.)*"|, ""', "", lines[-1])
        text = re.sub(r'T\.cuda\.func_call\("(\w+)"(, )?', r"\1(", text)
        if len(text) > _LONGEST_STATEMENT:
            text = f"{text[: _LONGEST_STATEMENT // 2]} ... {text[-_LONGEST_STATEMENT // 2 :]}"
        return text

    def __str__(self) -> str:
        return f"{self.function}: {self.text}"
