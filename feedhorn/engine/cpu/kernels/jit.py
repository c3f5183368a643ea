"""How kernels are compiled and cached, and how they reach memory."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable

from feedhorn.engine.cpu.kernels.stored_code import StoredCode

Function = TypeVar("Function", bound=Callable[..., Any])

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compile would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compiled(function: Function, nogil: bool = True) -> Any:
    """Compile a function at its first call, and keep the result on disk. This checks nothing: see `bounds.kernel`."""
    dispatcher = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Where neither the package nor the home folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = StoredCode(function)
    if not numba.config.DISABLE_JIT:  # With it, `njit` returns the function itself.
        dispatcher.compile = functools.partial(_uncollected, dispatcher.compile)
    return dispatcher


def _uncollected(compile: Callable[[Any], Any], signature: Any) -> Any:
    """Compiling makes enough objects to set off full garbage collections, which are slow once torch is imported."""
    with global_compiler_lock:
        enabled = gc.isenabled()
        gc.disable()
        try:
            return compile(signature)
        finally:
            if enabled:
                gc.enable()


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def shared(*functions: Callable[..., Any]) -> None:
    """Let kernels call these functions of plain Python, with their indices checked."""
    for function in functions:
        register_jitable(boundscheck=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def inlined(function: Function) -> Function:
    """As `helper`, but copied into its caller first, so that what it calls is not optimised one more time."""
    return cast(Function, numba.njit(inline="always", no_cpython_wrapper=True)(function))


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`pointer(address, like)`: an indexable pointer to the element type of the array `like`, or to bytes for None."""
    result = types.CPointer(like.dtype if isinstance(like, types.Array) else types.uint8)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, like), generate
