"""`tirk`. A command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import typer

from .reporting import ReportingGroup

app = typer.Typer(
    cls=ReportingGroup,
    help="Schedule a plain TVMScript matmul to a tensor-core kernel, check it and time it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
bench_app = typer.Typer(help="Run a benchmark suite on the GPU.")
app.add_typer(bench_app, name="bench")


def main() -> None:
    app(prog_name="tirk")
