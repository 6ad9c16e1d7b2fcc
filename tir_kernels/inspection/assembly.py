"""Reading PTX and SASS."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)", re.MULTILINE)
_LINE = re.compile(r"^\s*(?:/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;|(\$?[.\w$]+:)$)", re.MULTILINE)
_TARGET = re.compile(r"`\(([^)]*)\)")
_REGISTER = re.compile(r"\b(U?[RP]|B)\d+\b(?:\.reuse)?")
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
# After D, wgmma has A: a descriptor, or registers in braces.
_MATRIX_OPCODE = re.compile(r"\b((?:wgmma\.mma_async|mma)\.[\w.:]+)\s*\{[^}]*\},\s*(\{?)")
_TENSOR_CORE = re.compile(r"[A-Z]+MMA\b")


def instructions(sass: str) -> dict[str, list[str]]:
    """Each kernel's, without addresses or padding. Labels are numbered from the kernel's top."""
    _, *parts = _SECTION.split(sass)
    return {name: _listing(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _listing(text: str) -> list[str]:
    lines = [" ".join((code or label).split()) for code, label in _LINE.findall(text)]
    targets = set(_TARGET.findall(text))
    lines = [line for line in lines if not _is_label(line) or line[:-1] in targets]
    while lines and lines[-1] == "NOP":
        lines.pop()
    labels = {line[:-1]: f"L{n}" for n, line in enumerate(filter(_is_label, lines))}
    return [
        f"{labels[line[:-1]]}:"
        if _is_label(line)
        else _TARGET.sub(lambda target: f"`({labels.get(target[1], target[1])})", line)
        for line in lines
    ]


def _is_label(line: str) -> bool:
    return line.endswith(":")


def opcodes(listing: Iterable[str]) -> Counter[str]:
    """With their modifiers, such as LDS.128."""
    code = (line.split() for line in listing if not _is_label(line))
    return Counter(words[words[0].startswith("@")] for words in code)


def unordered(listing: Iterable[str]) -> Counter[str]:
    """What is left without the order, the registers' numbers and the branches' targets."""
    code = (line for line in listing if not _is_label(line) and line != "NOP")
    return Counter(_REGISTER.sub(r"\1", _TARGET.sub("", line)) for line in code)


def tensor_core_opcodes(listing: Iterable[str]) -> list[str]:
    """HFMA2.MMA is none: it only borrows their pipe."""
    return [opcode for opcode in opcodes(listing) if _TENSOR_CORE.match(opcode)]


def matrix_opcodes(ptx: str) -> dict[str, list[tuple[str, str]]]:
    """Each kernel's distinct mma and wgmma opcodes, with where A comes from."""
    _, *parts = _ENTRY.split(ptx)
    return {
        name: [
            (opcode, "reg" if brace else "smem")
            for opcode, brace in dict.fromkeys(_MATRIX_OPCODE.findall(text))
        ]
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }
