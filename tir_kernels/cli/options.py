"""The PROBLEM flags, which several commands share."""

from __future__ import annotations

from typing import Annotated

from typer import Option

Op = Annotated[str, Option("--op", metavar="OP", help="What to compute: matmul.")]
Dtype = Annotated[
    str | None, Option("--dtype", metavar="TYPE", help="Of A and B: fp16 (default) or bf16.")
]
Shape = Annotated[
    str | None, Option("--shape", metavar="MxNxK", help="One number stands for all three.")
]
OutDtype = Annotated[
    str | None,
    Option("--out-dtype", metavar="TYPE", help="Of C: fp16, bf16 or fp32. Default: as A and B."),
]
Layout = Annotated[
    str | None,
    Option(
        "--layout",
        metavar="nn|nt|tn|tt",
        help="For A and B: n is stored as written, t transposed. Default: nt.",
    ),
]
Arch = Annotated[
    str | None, Option("--arch", metavar="ARCH", help="Default: this GPU's, or else sm_90a.")
]
Schedule = Annotated[
    str | None,
    Option(
        "--schedule",
        metavar="NAME[:knob=value,...]|FILE.py:function",
        help="See `tirk schedules`. Default: the best known.",
    ),
]
Program = Annotated[
    str | None,
    Option("--program", metavar="FILE.py:prim_func", help="Your own loop nest, for the matmul."),
]
Backend = Annotated[
    str, Option("--backend", metavar="auto|gpu|sim", help="auto is the GPU if there is one.")
]
Processes = Annotated[
    int, Option("--processes", min=0, help="Fresh processes to time in; 0 is quicker: this one.")
]
