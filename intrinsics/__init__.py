"""What the hardware does: the instruction table and the PTX primitives."""

from .form import Form
from .table import forms, lookup

__all__ = ["Form", "forms", "lookup"]
