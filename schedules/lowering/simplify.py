"""TVM's simplifier, kept from copying each named integer's formula into all its uses."""

from __future__ import annotations

import tvm
from tvm import tirx

from .. import ir
from ..ir import Stmt
from .front import stock

_OPAQUE = "tirk_opaque"


def simplify(func: tirx.PrimFunc) -> tirx.PrimFunc:
    hidden = set()

    def hide(bind: Stmt) -> Stmt | None:
        if not tvm.ir.is_prim_expr(bind.var) or isinstance(bind.value, tirx.Var | tirx.IntImm):
            return None
        hidden.add(bind.var)
        return tirx.Bind(bind.var, tirx.call_extern(bind.var.ty.dtype, _OPAQUE, bind.value))

    def show(bind: Stmt) -> Stmt | None:
        return tirx.Bind(bind.var, bind.value.args[1]) if bind.var in hidden else None

    func = func.with_body(ir.rewrite(func.body, tirx.Bind, hide))
    func = stock(tirx.transform.StmtSimplify(), func=func)
    body = ir.rewrite(func.body, tirx.Bind, show)
    for bind in reversed(ir.find(body, tirx.Bind)):
        if len(ir.find(body, tirx.Var, bind.var.same_as)) == 1:
            body = ir.rewrite(
                body, tirx.Bind, lambda n, b=bind: ir.seq() if n.var.same_as(b.var) else None
            )
    return func.with_body(body)
