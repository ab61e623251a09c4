"""Two primitives of the kernels, in plain Python and, for compiled kernels, in LLVM IR."""

import re
from functools import cache
from typing import Any

_LANES = 16


def unchecked(data: Any) -> Any:
    """The bytes themselves. A compiled kernel gets a bare pointer, which skips negative-index tests."""
    return data


def seek(data: Any, at: int, stop: int, a: int, b: int, c: int, low: int = 0, high: int = 255) -> int:
    """The offset of the first byte from `at` that is `a`, `b`, `c` or not `low` to `high`; else `stop`."""
    return _skip_pattern(a, b, c, low, high).match(data, at, stop).end() if at < stop else at


@cache
def _skip_pattern(a: int, b: int, c: int, low: int, high: int) -> Any:
    return re.compile(b"[%s]*" % re.escape(bytes(set(range(low, high + 1)) - {a, b, c})))


@cache
def register_overloads() -> None:
    """Register the compiled forms of `unchecked` and `seek`, which tests 16 bytes at a time."""
    from llvmlite import ir
    from numba import types
    from numba.extending import intrinsic, overload

    byte, lanes = ir.IntType(8), ir.VectorType(ir.IntType(8), _LANES)

    @intrinsic
    def pointer(_: Any, array: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.make_array(array)(context, builder, args[0]).data

        return types.CPointer(types.uint8)(array), emit

    @intrinsic
    def first_lane(_: Any, data: Any, at: Any, a: Any, b: Any, c: Any, low: Any, high: Any) -> Any:
        """As `seek`, in the sixteen bytes from `at` and counted from there."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place = builder.bitcast(builder.gep(args[0], [args[1]]), lanes.as_pointer())
            block, found = builder.load(place, align=1), None
            for test, value in zip(("==", "==", "==", "<", ">"), args[2:], strict=True):
                one = builder.insert_element(lanes(None), builder.trunc(value, byte), ir.IntType(32)(0))
                every = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _LANES)(None))
                hits = builder.icmp_unsigned(test, block, every)
                found = hits if found is None else builder.or_(found, hits)
            lane = builder.cttz(builder.bitcast(found, ir.IntType(_LANES)), ir.IntType(1)(0))
            return builder.zext(lane, ir.IntType(64))

        return types.int64(data, *[types.int64] * 6), emit

    def compiled_unchecked(data: Any) -> Any:
        return pointer(data)

    def compiled_seek(
        data: Any, at: int, stop: int, a: int, b: int, c: int, low: int = 0, high: int = 255
    ) -> int:
        while at + _LANES <= stop:
            lane = first_lane(data, at, a, b, c, low, high)
            at += lane
            if lane < _LANES:
                return at
        while at < stop and (data[at] != a) & (data[at] != b) & (data[at] != c) & (low <= data[at] <= high):
            at += 1
        return at

    options = {"jit_options": {"_nrt": False, "forceinline": True}, "strict": False}
    overload(unchecked, **options)(lambda data: compiled_unchecked)
    overload(seek, **options)(lambda data, at, stop, a, b, c, low=0, high=255: compiled_seek)
