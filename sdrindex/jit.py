"""numba decorators for hot loops, their disk cache, and the LLVM instructions that those loops may use.

numba invalidates a cached kernel only when the kernel's own file changes. So a kernel may use functions and constants
only from its own module and from this one, whose hash names the cache directory.
"""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import platformdirs
from llvmlite import binding, ir
from numba.extending import intrinsic, register_jitable

LANES = 16  # 32-bit values in a vector; LLVM splits it where registers are narrower
_INT32, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()
_SOURCE_HASH = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
_config: Any = numba.config
_config_lock = threading.Lock()


def get_cpu_features() -> list[str]:
    """Return the host's LLVM feature flags, such as "+avx2"; none if numba is set to target another processor."""
    is_native = _config.CPU_NAME is None and _config.CPU_FEATURES is None and _config.ENABLE_AVX
    return binding.get_host_cpu_features().flatten().split(",") if is_native else []


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate `function` to be compiled on its first call and to run without the GIL.

    The machine code is cached under NUMBA_CACHE_DIR or else the user's cache directory, and not at all if that is
    unwritable: files inside the package would outlive an uninstall and shadow the next install.
    There is no fastmath, since results must not depend on batch shapes.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    with _config_lock:
        host_settings = _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES
        cache_root = Path(_config.CACHE_DIR or platformdirs.user_cache_dir("sdrindex"))
        _config.CACHE_DIR = str(cache_root / f"kernels-{_SOURCE_HASH}")
        _config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        except RuntimeError:
            return cast(F, numba.njit(**options)(function))
        finally:
            _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = host_settings


@jit_kernel
def warm_up_jit() -> None:
    """Initialise numba's runtime, which otherwise delays a process's first kernel call by a third of a second."""


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Decorate `function` to be compiled inline into the kernels that call it."""
    return cast(F, cast(Any, register_jitable)(forceinline=True, error_model="numpy")(function))


def llvm_intrinsic(typing_function: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """Decorate a function that returns (signature, LLVM IR generator), so that kernels can call the generated code."""
    return cast(Callable[..., Any], intrinsic(typing_function))


def emit_intrinsic_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic with the full name `name`, and return its result."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments)


def emit_load(builder: Any, address: Any, value_type: Any) -> Any:
    """Emit an unaligned load of a `value_type` from the integer `address`."""
    return builder.load(builder.inttoptr(address, value_type.as_pointer()), align=1, typ=value_type)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    """Emit an unaligned store of `value` at the integer `address`."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """Emit a vector of `lanes` copies of the scalar `value`."""
    vector = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, lanes)(None))


def emit_loop(builder: Any, count: Any, state: list[Any], step: Callable[[Any, list[Any]], list[Any]]) -> list[Any]:
    """Emit `for index in range(count): state = step(index, state)` for `count` >= 1, and return the final state."""
    entry_block, body_block, exit_block = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body_block)
    builder.position_at_end(body_block)
    initial_values = [count.type(0), *state]
    phis = [builder.phi(value.type) for value in initial_values]
    next_values = [builder.add(phis[0], count.type(1)), *step(phis[0], phis[1:])]
    for phi, initial_value, next_value in zip(phis, initial_values, next_values, strict=True):
        phi.add_incoming(initial_value, entry_block)
        phi.add_incoming(next_value, body_block)
    builder.cbranch(builder.icmp_signed("<", next_values[0], count), body_block, exit_block)
    builder.position_at_end(exit_block)
    return next_values[1:]


@llvm_intrinsic
def count_trailing_zeros(_: Any, value: Any) -> tuple[Any, Any]:
    """Return the index of the lowest set bit of the int64 `value`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return numba.int64(numba.int64), emit_code


@llvm_intrinsic
def pop_nonzero_mask(_: Any, address: Any) -> tuple[Any, Any]:
    """Zero the 64 bytes at `address`, and return an int64 with a set bit for each byte that was not zero."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bytes_type = ir.VectorType(ir.IntType(8), 64)
        is_nonzero = builder.icmp_unsigned("!=", emit_load(builder, arguments[0], bytes_type), bytes_type(None))
        emit_store(builder, arguments[0], bytes_type(None))
        return builder.bitcast(is_nonzero, ir.IntType(64))

    return numba.int64(numba.int64), emit_code


@llvm_intrinsic
def _prefetch_address(_: Any, address: Any) -> tuple[Any, Any]:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for_reading, high_locality, data_cache = map(_INT32, (0, 3, 1))
        pointer = builder.inttoptr(arguments[0], _POINTER)
        emit_intrinsic_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, high_locality, data_cache)

    return numba.void(numba.intp), emit_code


@jit_inline
def prefetch(array: np.ndarray, index: Any) -> None:
    """Start loading the element of `array` at the flat `index` into the CPU cache. Any `index` is safe."""
    _prefetch_address(np.intp(array.ctypes.data) + np.intp(index) * array.itemsize)
