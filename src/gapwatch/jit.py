"""Numba kernels, cached on disk and announced when they have to be compiled."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, so threads run it in parallel."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        # Numba caches beside the source, or in the user's cache folder if the install is read-only.
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        _say("No folder is writable for compiled code, so every run compiles. Set NUMBA_CACHE_DIR to one.")
        return cast(Function, numba.njit(**options)(function))


def inline(function: Function) -> Function:
    """A part of a kernel that allocates nothing, so that calling it costs no reference counting."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


@inline
def popcount(word: np.uint64) -> int:
    """The number of set bits. LLVM turns this pattern into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@functools.cache
def _say(message: str) -> None:
    logging.getLogger("gapwatch").warning(message)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("gapwatch."):
            _say("Compiling for this machine. This happens once, and takes about 20 seconds.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
