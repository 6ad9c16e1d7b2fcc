"""Record what a Hopper GPU computes for every form, for the tests to replay without one."""

from pathlib import Path
from typing import Annotated

import typer

import intrinsics
from intrinsics import archs
from tir_kernels.conformance.check import Checker
from tir_kernels.conformance.recording import Recording
from tir_kernels.runtime import backends, driver, nvrtc

RECORDING = Path(__file__).parents[1] / "tests" / "intrinsics" / "hopper.json"


def record(
    output: Path = RECORDING,
    mismatches: Annotated[
        Path | None, typer.Option(help="A folder for the registers that the model gets wrong.")
    ] = None,
) -> None:
    """The GPU's results are recorded whether or not the model agrees with them."""
    if reason := backends.obstacle(archs.SM_90A):
        raise SystemExit(f"recording needs a Hopper GPU, but {reason}")
    verdicts = Checker("gpu", raw=True, keep=mismatches).check_all(intrinsics.forms(archs.SM_90A))
    failures = [failure for verdict in verdicts for failure in verdict.failures]
    digests = {name: found for verdict in verdicts for name, found in verdict.digests.items()}
    complete = all(verdict.digests for verdict in verdicts)
    if not complete:
        output = output.with_suffix(".partial.json")
    Recording(driver.gpu().name, nvrtc.version(), digests).save(output)
    print(*failures, f"{len(digests)} cases are in {output}; {len(failures)} failed", sep="\n")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    typer.run(record)
