"""Whether a product is as plain as those that tiles were timed on."""

from __future__ import annotations

from ..ir import epilogues
from ..ir.views import views
from .decodes import decoded_side
from .matmul import Matmul


def types_are_plain(mm: Matmul) -> bool:
    """Whether it sums the products of its operands as they are stored, over all of K."""
    return mm.is_sum and not (mm.chained or mm.scales or mm.has_groups or decoded_side(mm))


def arrays_are_plain(mm: Matmul) -> bool:
    """Whether its operands and its result are matrices, and its epilogue elementwise."""
    func = mm.sch.mod[mm.sch.func_working_on]
    return not (views(func) or epilogues.columns(func) or epilogues.reductions(func))
