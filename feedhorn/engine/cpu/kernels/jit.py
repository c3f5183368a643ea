"""How kernels are compiled and cached, and how they reach memory."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache misses an edit to a helper in another file, so cache entries are named after all the kernels' sources.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compile would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Function, nogil: bool = True) -> Function:
    """Compile a function that Python calls, at its first call, and keep the result on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Where neither the package nor the home folder is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def brief_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL: getting it back from another thread would take longer than the work."""
    return kernel(function, nogil=False)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`pointer(address, like)`: an indexable pointer to the element type of the array `like`, or to bytes for None."""
    result = types.CPointer(like.dtype if isinstance(like, types.Array) else types.uint8)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, like), generate
