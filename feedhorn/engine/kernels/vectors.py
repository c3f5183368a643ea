"""The few vector operations that LLVM does not find in plain loops. They are portable IR, tied to no processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

LANES = 32
BLOCK = 16
# Pillow's fixed-point precision, which makes a resize equal to Pillow's.
WEIGHT_BITS = 22

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_HALF, _BYTES, _SUMS = ir.VectorType(_I8, BLOCK), ir.VectorType(_I8, LANES), ir.VectorType(_I32, LANES)


def _load(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _transpose_halves(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose the two 16 by 16 blocks that lie side by side in 16 vectors: four rounds of interleaving."""
    low = [half + i + other for half in (0, BLOCK) for i in range(8) for other in (0, LANES)]
    high = [lane + 8 for lane in low]
    for _ in range(4):
        vectors = [_shuffle(builder, vectors[i], vectors[i + 8], lanes) for i in range(8) for lanes in (low, high)]
    return vectors


@intrinsic
def rows_to_columns(_: Any, rows: Any, offset: Any, target: Any) -> Any:
    """Read 16 bytes at `offset` in each of 32 rows, and write them as 16 columns of 32 bytes.

    `rows` is the address of the rows' addresses.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, offset, target = arguments
        starts = [_load(builder, _I64, builder.add(rows, _I64(8 * i))) for i in range(LANES)]
        halves = [_load(builder, _HALF, builder.add(start, offset)) for start in starts]
        vectors = [_shuffle(builder, halves[i], halves[i + BLOCK], range(LANES)) for i in range(BLOCK)]
        for i, column in enumerate(_transpose_halves(builder, vectors)):
            _store(builder, column, builder.add(target, _I64(i * LANES)))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def columns_to_rows(_: Any, source: Any, target: Any, pitch: Any) -> Any:
    """Read 16 columns of 32 bytes, and write them as 16 bytes in each of 32 rows, `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target, pitch = arguments
        columns = [_load(builder, _BYTES, builder.add(source, _I64(i * LANES))) for i in range(BLOCK)]
        for i, pair in enumerate(_transpose_halves(builder, columns)):
            for half in (0, BLOCK):
                row = _shuffle(builder, pair, pair, range(half, half + BLOCK))
                _store(builder, row, builder.add(target, builder.mul(pitch, _I64(i + half))))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def weighted_sum(_: Any, source: Any, pitch: Any, weights: Any, taps: Any, target: Any) -> Any:
    """Add up `taps` runs of 32 bytes, `pitch` apart, each times its int32 weight; round, clip and write 32 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, pitch, weights, taps, target = arguments
        total = cgutils.alloca_once_value(builder, ir.Constant(_SUMS, [1 << (WEIGHT_BITS - 1)] * LANES))
        with cgutils.for_range(builder, taps) as loop:
            pixels = builder.zext(_load(builder, _BYTES, builder.add(source, builder.mul(loop.index, pitch))), _SUMS)
            weight = _load(builder, ir.VectorType(_I32, 1), builder.add(weights, builder.mul(loop.index, _I64(4))))
            product = builder.mul(pixels, _shuffle(builder, weight, weight, [0] * LANES))
            builder.store(builder.add(builder.load(total), product), total)
        result = builder.ashr(builder.load(total), ir.Constant(_SUMS, [WEIGHT_BITS] * LANES))
        for comparison, limit in (("<", 0), (">", 255)):
            bound = ir.Constant(_SUMS, [limit] * LANES)
            result = builder.select(builder.icmp_signed(comparison, result, bound), bound, result)
        _store(builder, builder.trunc(result, _BYTES), target)

    return types.void(*[types.int64] * 5), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line ahead of its use. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], _I8.as_pointer()), _I32(0), _I32(2), _I32(1)])

    return types.void(types.int64), generate
