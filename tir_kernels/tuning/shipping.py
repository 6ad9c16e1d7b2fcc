"""A user's functions and values, pickled for a worker that may be unable to import them."""

from __future__ import annotations

import io
import marshal
import pickle
import sys
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

_OWN_PACKAGES = ("tir_kernels", "schedules", "intrinsics")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        # cloudpickle drops a function's file name, by which TVMScript finds its source.
        if isinstance(thing, CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def pickled(thing: Any, beside: Any) -> bytes:
    """What is defined in the module of the function `beside` goes by value."""
    module, file = _users_module(beside), io.BytesIO()
    if module:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file).dump(thing)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise TypeError(
            "a schedule function and its knobs are sent to other processes, and these can't be:"
            f" {error}; make that object inside the function"
        ) from None
    finally:
        if module:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _users_module(function: Any) -> ModuleType | None:
    home = getattr(getattr(function, "func", function), "__module__", None) or ""
    if home.split(".")[0] in _OWN_PACKAGES or home in cloudpickle.list_registry_pickle_by_value():
        return None
    return sys.modules.get(home)
