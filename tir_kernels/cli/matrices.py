"""Matrices in .npy files."""

from __future__ import annotations

import io
from pathlib import Path

import ml_dtypes
import numpy as np

from intrinsics.dtypes import BF16, E5M2, DType

from ..packing.host import exactly
from ..runtime.arrays import Array

# numpy.save writes ml_dtypes' types as raw bytes, whose type only --dtype can tell.
UNNAMED = np.dtype("V1")


def load(flag: str, path: Path) -> Array:
    """Mapped, not read, so that one too large is refused at once."""
    try:
        with path.open("rb") as file:
            start = file.read(128)
        if not start.startswith(np.lib.format.MAGIC_PREFIX):
            raise ValueError("it is no .npy file; write one with numpy.save")
        matrix: Array = _mapped_e5m2(path) if b"'<f1'" in start else np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if "mmap length" in reason:
            reason = "it is shorter than its header says"
        raise ValueError(f"{flag}: can't read {path}: {reason}") from None
    if matrix.dtype == np.dtype("V2"):
        matrix = matrix.view(BF16.numpy)
    elif matrix.dtype.kind not in "biuf" and matrix.dtype != UNNAMED:
        raise TypeError(f"{flag}: {path} holds {matrix.dtype}, not real numbers")
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"{flag}: {path} has the shape {matrix.shape}; a non-empty matrix is needed"
        )
    return matrix


def _mapped_e5m2(path: Path) -> Array:
    """numpy.save calls this type f1, which numpy.load then refuses."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        size = file.read(2)
        header = file.read(int.from_bytes(size, "little")).replace(b"'<f1'", b"'|u1'")
        shape, by_columns, _ = np.lib.format.read_array_header_1_0(io.BytesIO(size + header))
        return np.memmap(path, E5M2.numpy, "r", file.tell(), shape, "F" if by_columns else "C")


def converted(flag: str, matrix: Array, dtype: DType) -> Array:
    """Floats are rounded to `dtype`, and must stay finite. Integers must fit."""
    if matrix.dtype == UNNAMED:
        if dtype.numpy.str[1:] != "V1":
            raise TypeError(
                f"{flag} holds bytes of no named type, as numpy.save writes e4m3, int4 and uint4;"
                f" give that one as --dtype, not {dtype}"
            )
        return np.asarray(matrix).view(dtype.numpy)
    if not dtype.is_float:
        return exactly(flag, np.asarray(matrix), dtype)
    with np.errstate(all="ignore"):
        given = matrix.astype(np.float32) if matrix.itemsize == 1 else np.asarray(matrix)
        result = given.astype(dtype.numpy)
        # e4m3 has no infinity, and gives NaN instead.
        lost = np.argwhere(
            np.where(np.isinf(given), np.isnan(result), np.isfinite(given) & ~np.isfinite(result))
        )
    if lost.size:
        row, column = lost[0]
        largest = float(ml_dtypes.finfo(dtype.numpy).max)
        raise ValueError(
            f"{flag}: {matrix[row, column]} at row {row}, column {column} is too large for {dtype},"
            f" which ends at {largest:g}"
        )
    return result


def save(path: Path, matrix: Array) -> None:
    """.npy has no bfloat16, so that is widened to float32, which holds it exactly."""
    with path.open("wb") as file:
        np.save(file, matrix.astype(np.float32) if matrix.dtype == BF16.numpy else matrix)
