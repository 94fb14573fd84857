"""Numba kernels, cached on disk and announced when they have to be compiled."""

import functools
import logging
import re
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, so threads run it in parallel."""
    return _cached(function, nogil=True, error_model="numpy")


def tight_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to the arrays it passes around."""
    return _cached(function, nogil=True, error_model="numpy", _nrt=False)


def _cached(function: Function, **options: object) -> Function:
    compiled = numba.njit(**options)(function)
    try:
        # Numba caches beside the source, or in the user's cache folder if the install is read-only.
        compiled._cache = _QuickCache(function)
    except RuntimeError:
        _say("No folder is writable for compiled code, so every run compiles. Set NUMBA_CACHE_DIR to one.")
    return cast(Function, compiled)


@functools.cache
def _source(module: str) -> bytes:
    path = Path(__file__).parent.parent.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module and of the modules of ours that it imports, other than plain types."""
    imported = re.findall(r"^from (gapwatch[\w.]*) import ([\w, ]+)?", _source(module).decode(), re.MULTILINE)
    names = {
        name for home, what in imported for name in (home, *(f"{home}.{part}" for part in what.split(", ")))
    }
    parts = [
        _fingerprint(name)
        for name in sorted(names - {"gapwatch.findings", "gapwatch.errors"})
        if _source(name)
    ]
    return sha256(_source(module) + "".join(parts).encode()).hexdigest()


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, less its loading of the whole compiler before it loads code that is already compiled.

    Numba looks for changes only in a kernel's own file. This also looks in the files that it imports.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def inline(function: Function) -> Function:
    """A part of a kernel. It may allocate nothing."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


@inline
def popcount(word: np.uint64) -> int:
    """The number of set bits. LLVM turns this pattern into one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """In a kernel, `prefetch(array, offset)` starts to load the memory `offset` bytes into an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = cgutils.voidptr_t, cgutils.int32_t
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        load = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            load,
            [builder.gep(builder.bitcast(data, pointer), [arguments[1]]), number(0), number(3), number(1)],
        )

    return numba.void(array, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def move_up(_: Any, array: Any, start: Any, stop: Any) -> Any:
    """In a kernel, `move_up(array, start, stop)` moves a stretch of a contiguous array up by one place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, (start, stop) = (
            context.make_array(signature.args[0])(context, builder, arguments[0]),
            arguments[1:],
        )
        source = builder.gep(array.data, [start])
        target = builder.gep(source, [start.type(1)])
        cgutils.raw_memmove(builder, target, source, builder.sub(stop, start), array.itemsize)

    return numba.void(array, numba.int64, numba.int64), generate


@functools.cache
def _say(message: str) -> None:
    logging.getLogger("gapwatch").warning(message)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("gapwatch."):
            _say("Compiling for this machine. This happens once, and takes about 15 seconds.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
