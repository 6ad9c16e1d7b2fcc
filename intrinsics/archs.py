"""The GPU architectures that we compile for, and what each has."""

from __future__ import annotations

from dataclasses import dataclass

WARP = 32
WARPGROUP = 128
MAX_THREADS = 1024
REGISTERS_PER_SM = 65536
MAX_REGISTERS_PER_THREAD = 255


@dataclass(frozen=True)
class Arch:
    """`shared_bytes` is the most that one block can opt in to, `sm_shared_bytes` an SM's total."""

    name: str
    capability: int
    shared_bytes: int
    sm_shared_bytes: int
    sm_threads: int

    @property
    def is_specific(self) -> bool:
        """Code for an "a" architecture runs there alone; the driver compiles other PTX forward."""
        return self.name.endswith("a")

    @property
    def has_cp_async(self) -> bool:
        return self.capability >= 80

    @property
    def has_tma(self) -> bool:
        """TMA came with mbarrier transactions, clusters and stmatrix."""
        return self.capability >= 90

    @property
    def has_multicast(self) -> bool:
        """On the RTX 50 series and DGX Spark, TMA to a cluster's memory is a call to the driver."""
        return self.has_tma and self.capability < 120

    @property
    def has_wgmma(self) -> bool:
        return self.capability == 90

    @property
    def has_tcgen05(self) -> bool:
        """The data-centre Blackwells and Thor have tensor memory; the RTX 50 series has none."""
        return 100 <= self.capability < 120

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


SM_75 = Arch("sm_75", 75, 64 * 1024, 64 * 1024, 1024)
SM_80 = Arch("sm_80", 80, 163 * 1024, 164 * 1024, 2048)
SM_86 = Arch("sm_86", 86, 99 * 1024, 100 * 1024, 1536)
SM_87 = Arch("sm_87", 87, 163 * 1024, 164 * 1024, 1536)
SM_89 = Arch("sm_89", 89, 99 * 1024, 100 * 1024, 1536)
SM_90A = Arch("sm_90a", 90, 227 * 1024, 228 * 1024, 2048)
SM_100A = Arch("sm_100a", 100, 227 * 1024, 228 * 1024, 2048)
SM_103A = Arch("sm_103a", 103, 227 * 1024, 228 * 1024, 2048)
SM_110A = Arch("sm_110a", 110, 227 * 1024, 228 * 1024, 1536)
SM_120A = Arch("sm_120a", 120, 99 * 1024, 100 * 1024, 1536)
SM_121A = Arch("sm_121a", 121, 99 * 1024, 100 * 1024, 1536)

ALL = (SM_75, SM_80, SM_86, SM_87, SM_89, SM_90A, SM_100A, SM_103A, SM_110A, SM_120A, SM_121A)


def parse(spelling: str | Arch) -> Arch:
    """The architecture meant by "sm_90a", "SM90", "90" or "9.0"."""
    if isinstance(spelling, Arch):
        return spelling
    text = str(spelling).strip().lower()
    digits = text.removeprefix("sm").lstrip("_-").removesuffix("a").replace(".", "")
    for arch in ALL:
        if digits == str(arch.capability):
            return arch
    names = ", ".join(arch.name for arch in ALL)
    raise ValueError(f"unknown architecture {spelling!r}; use one of {names}")
