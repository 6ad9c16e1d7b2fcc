"""What choosing gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    """`cycles` is a model's estimate, or None where there is nothing to rank."""

    spec: str
    cycles: float | None
    reason: str
