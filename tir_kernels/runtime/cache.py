"""The disk cache. An entry is a SHA-256 of its key and contents, then those: zlib over JSON."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

FORMAT = 1


def directory() -> Path:
    moved = os.environ.get("TIRK_CACHE")
    return Path(moved).expanduser() if moved else platformdirs.user_cache_path("tir-kernels")


def fetch(kind: str, key: list[Any], make: Callable[[], Any]) -> Any:
    """What `make` gave for this key, in any process. Both the key and the value are JSON."""
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    path = directory() / f"v{FORMAT}" / kind / name
    with suppress(OSError):
        stored = path.read_bytes()
        contents = stored[hashlib.sha256().digest_size :]
        if stored == _sealed(name, contents):
            return json.loads(zlib.decompress(contents))
    value = make()
    with suppress(OSError):  # a full or read-only disk costs only time
        _replace(path, _sealed(name, zlib.compress(json.dumps(value).encode(), 1)))
    return value


def _sealed(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest() + contents


def _replace(path: Path, data: bytes) -> None:
    """A rename is atomic, so processes need no lock: a reader sees a whole entry or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
