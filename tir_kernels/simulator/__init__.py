"""Runs lowered device TIR on the CPU, and checks it for races, deadlocks and stray accesses."""

from .findings import Finding, Kind
from .simulation import require_within_limit, simulate

__all__ = ["Finding", "Kind", "require_within_limit", "simulate"]
