"""Compare the mma forms on one problem: python scripts/compare_forms.py [MxNxK]"""

import sys

import tir_kernels as tirk
from tir_kernels import intrinsics

problem = tirk.Problem(dtype="bf16", shape=sys.argv[1] if sys.argv[1:] else 4096)
forms = [
    form
    for form in intrinsics.forms("sm_90a")
    if form.opcode.startswith("mma.sync") and form.a == problem.dtype
]
rows = tirk.tune(problem, {"form": forms}, budget=None, schedule="mma")
print(rows)
