"""Where `tirk` starts. `python -m tir_kernels` is the same."""

import sys
from pathlib import Path

from .runtime import interrupts, toolchain

INTERRUPTED = 130


def main() -> None:
    try:
        if hidden := toolchain.hidden_package():
            print(f"tirk: {hidden}", file=sys.stderr)
            sys.exit(2)
        with interrupts.kept():
            from .cli import app
        app(prog_name="tirk")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    # `python -m` puts the working folder first on the path, where `tirk` doesn't have it.
    if not sys.flags.safe_path and Path(sys.path[0]).resolve() != toolchain.HOME:
        del sys.path[0]
    main()
