"""Explicit vector arithmetic for kernels, where LLVM finds poor code or none in a plain loop.

A `@traced` function runs once, at compile time, on `Lanes` that record what is done to them. What they record is
portable LLVM IR, tied to no processor.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_I32 = ir.IntType(32)


def _element(kind: np.dtype[Any]) -> Any:
    if kind.kind == "f":
        return ir.FloatType() if kind.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if kind.kind == "b" else 8 * kind.itemsize)


def _operator(signed: str, unsigned: str = "", floating: str = "", swap: bool = False) -> Any:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        left, right = self.beside(other)[:: -1 if swap else 1]
        name = {"f": floating, "u": unsigned or signed}.get(left.kind.kind, signed)
        return Lanes(self.code, getattr(self.code.builder, name)(left.value, right.value), left.kind)

    return apply


def _comparison(sign: str) -> Any:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        left, right = self.beside(other)
        name = {"f": "fcmp_ordered", "u": "icmp_unsigned"}.get(left.kind.kind, "icmp_signed")
        return Lanes(self.code, getattr(self.code.builder, name)(sign, left.value, right.value), np.bool_)

    return apply


class Lanes:
    """A vector, or with one lane a scalar. Arithmetic keeps the type and wraps; a scalar takes the vector's type."""

    def __init__(self, code: "Code", value: Any, kind: Any) -> None:
        self.code, self.value, self.kind = code, value, np.dtype(kind)

    __add__ = __radd__ = _operator("add", floating="fadd")
    __sub__, __rsub__ = _operator("sub", floating="fsub"), _operator("sub", floating="fsub", swap=True)
    __mul__ = __rmul__ = _operator("mul", floating="fmul")
    __truediv__ = _operator("sdiv", "udiv", "fdiv")
    __and__, __or__, __lshift__, __rshift__ = map(_operator, ("and_", "or_", "shl", "ashr"), ("", "", "", "lshr"))
    __lt__, __gt__, __ge__, equals = map(_comparison, ("<", ">", ">=", "=="))

    def __len__(self) -> int:
        return int(self.value.type.count)

    def __abs__(self) -> "Lanes":
        name, flag = f"llvm.abs.v{len(self)}i{8 * self.kind.itemsize}", ir.IntType(1)(0)
        return Lanes(self.code, self.code.call(name, self.value.type, self.value, flag), self.kind)

    def beside(self, other: Any) -> tuple["Lanes", "Lanes"]:
        """This and another value, with one type and length."""
        if not isinstance(other, Lanes):
            return self, self.code.constant([other] * len(self), self.kind)
        if len(self) < len(other):
            return other.beside(self)[::-1]
        other = other.to(self.kind)
        return self, other if len(other) == len(self) else other.pick([0] * len(self))

    def to(self, kind: Any) -> "Lanes":
        """Convert each lane. Floats are cut towards zero, and integers to their low bits."""
        old, new = self.kind, np.dtype(kind)
        if "f" in (old.kind, new.kind):
            name = "fptrunc" if old.kind == new.kind else {"f": "fptosi", "i": "sitofp"}.get(old.kind, "uitofp")
        else:
            name = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        convert = getattr(self.code.builder, name)
        return self if old == new else Lanes(self.code, convert(self.value, _vector(new, len(self))), new)

    def view(self, kind: Any) -> "Lanes":
        """The same bits as lanes of another type."""
        count = len(self) * self.kind.itemsize // np.dtype(kind).itemsize
        return Lanes(self.code, self.code.builder.bitcast(self.value, _vector(kind, count)), kind)

    def pick(self, places: Iterable[int], more: "Lanes | None" = None) -> "Lanes":
        """The lanes at these places, in this vector followed by `more`."""
        second, mask = self if more is None else more, self.code.constant(places, np.int32)
        return Lanes(self.code, self.code.builder.shuffle_vector(self.value, second.value, mask.value), self.kind)

    def choose(self, chosen: "Lanes", otherwise: Any) -> "Lanes":
        """`chosen` where this condition holds."""
        first, second = chosen.beside(otherwise)
        condition = self if len(self) == len(first) else self.pick([0] * len(first))
        return Lanes(self.code, self.code.builder.select(condition.value, first.value, second.value), first.kind)

    def at_least(self, other: Any) -> "Lanes":
        return (self > other).choose(self, other)

    def at_most(self, other: Any) -> "Lanes":
        return (self < other).choose(self, other)

    def times_high(self, other: Any) -> "Lanes":
        """The upper halves of the products of 16-bit lanes."""
        wide = np.dtype(f"{self.kind.kind}4")
        left, right = self.beside(other)
        return (left.to(wide) * right.to(wide) >> 16).to(self.kind)

    def total(self) -> "Lanes":
        name = f"llvm.vector.reduce.add.v{len(self)}i{8 * self.kind.itemsize}"
        return self.code.lane(self.code.call(name, _element(self.kind), self.value), self.kind)

    def clip_to(self, kind: Any) -> "Lanes":
        return self.at_least(np.iinfo(kind).min).at_most(np.iinfo(kind).max).to(kind)

    def store(self, address: "Lanes") -> None:
        self.code.builder.store(self.value, address.pointer(self.value.type), align=1)

    def store_first(self, address: "Lanes", count: "Lanes") -> None:
        """Store at most `count` lanes. The memory under the others is read, and written back as it was."""

        def some() -> None:
            kept = self.code.load(address, len(self), self.kind)
            self.code.first(count, len(self)).choose(self, kept).store(address)

        self.code.either(count >= len(self), lambda: self.store(address), some)

    def stream(self, address: "Lanes", mask: "Lanes") -> None:
        """As `store`, but past the processor's caches where `address & mask` is 0. A `fence` must follow."""
        builder = self.code.builder

        def past() -> None:
            store = builder.store(self.value, address.pointer(self.value.type), align=64)
            store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

        self.code.either((address & (mask | 63)).equals(0), past, lambda: self.store(address))

    def scalar(self) -> Any:
        return self.code.builder.extract_element(self.value, _I32(0))

    def pointer(self, kind: Any) -> Any:
        return self.code.builder.inttoptr(self.scalar(), kind.as_pointer())


def _vector(kind: Any, count: int) -> Any:
    return ir.VectorType(_element(np.dtype(kind)), count)


class Code:
    """The function that is being compiled."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def constant(self, values: Iterable[Any], kind: Any) -> Lanes:
        items = np.array(list(values), kind).tolist()
        return Lanes(self, ir.Constant(_vector(kind, len(items)), items), kind)

    def lane(self, scalar: Any, kind: Any) -> Lanes:
        return Lanes(self, self.builder.insert_element(_vector(kind, 1)(ir.Undefined), scalar, _I32(0)), kind)

    def load(self, address: Lanes, count: int, kind: Any = np.uint8) -> Lanes:
        return Lanes(self, self.builder.load(address.pointer(_vector(kind, count)), align=1), kind)

    def gather(self, address: Lanes, offsets: Lanes, kind: Any) -> Lanes:
        """One value from each of these byte offsets, none negative."""
        result = _vector(kind, len(offsets))(ir.Undefined)
        for lane in range(len(offsets)):
            value = self.load(address + offsets.pick([lane]).view(np.uint32), 1, kind)
            result = self.builder.insert_element(result, value.scalar(), _I32(lane))
        return Lanes(self, result, kind)

    def first(self, count: Lanes, lanes: int) -> Lanes:
        """Which of `lanes` lanes are among the first `count`."""
        return self.constant(range(lanes), np.int8) < count.at_most(lanes)

    def each(self, count: Lanes) -> Iterator[Lanes]:
        """A `for` over this is traced once, and runs `count` times."""
        with cgutils.for_range(self.builder, count.scalar()) as loop:
            yield self.lane(loop.index, np.int64)

    def add_up(self, count: Lanes, sums: list[Lanes], terms: Callable[[Lanes], list[Lanes]]) -> list[Lanes]:
        """`sums`, each with its own of `terms(i)` added for every i below `count`."""
        slots = [cgutils.alloca_once_value(self.builder, start.value) for start in sums]

        def current() -> list[Lanes]:
            return [Lanes(self, self.builder.load(slot), start.kind) for slot, start in zip(slots, sums, strict=True)]

        for index in self.each(count):
            for slot, total, term in zip(slots, current(), terms(index), strict=True):
                self.builder.store((total + term).value, slot)
        return current()

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def prefetch(self, address: Lanes) -> None:
        """Ask for a cache line ahead of its use. Any address is safe."""
        self.call("llvm.prefetch.p0", ir.VoidType(), address.pointer(ir.IntType(8)), _I32(0), _I32(3), _I32(1))

    def either(self, condition: Lanes, usual: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self.builder.if_else(condition.scalar(), likely=True) as branches:
            for branch, emit in zip(branches, (usual, otherwise), strict=True):
                with branch:
                    emit()


def traced(function: Callable[..., Lanes | None]) -> Any:
    """Make `function(code, ...)` callable, without `code`, from kernels. It returns an int64 scalar, or nothing.

    Parameters annotated `Lanes` take the kernel's numbers; the others take constants.
    """
    variable = [parameter.annotation is Lanes for parameter in inspect.signature(function).parameters.values()][1:]

    @functools.wraps(function)
    def declare(_: Any, *given: Any) -> Any:
        if not all(free or isinstance(kind, types.Literal) for free, kind in zip(variable, given, strict=True)):
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            code = Code(builder)
            arguments = (
                code.lane(value, getattr(kind, "literal_type", kind).name) if free else kind.literal_value
                for free, kind, value in zip(variable, given, values, strict=True)
            )
            result = function(code, *arguments)
            return ir.IntType(64)(0) if result is None else result.to(np.int64).scalar()

        return types.int64(*given), generate

    return intrinsic(prefer_literal=True)(declare)


@traced
def prefetch(code: Code, address: Lanes) -> None:
    code.prefetch(address)


@traced
def fence(code: Code) -> None:
    """Finish every streamed store before another thread is told of it."""
    code.builder.fence("seq_cst")
