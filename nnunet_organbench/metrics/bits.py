"""Processor instructions that Numba does not expose, for kernels that work on bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

# Callers leave out an intrinsic's first argument, which Numba's own annotations do not know.
intrinsic: Callable[..., Any] = extending.intrinsic
# Widens any integer. Numba's `int` keeps an unsigned type, and mixing the two gives floats.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

_WORD = ir.IntType(64)
_ZERO_GIVES_64 = ir.Constant(ir.IntType(1), 0)


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    """Count a word's set bits."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    """Count the zeros below a word's lowest set bit."""
    signature = types.int64(types.uint64)
    return signature, lambda _, builder, __, args: builder.cttz(args[0], _ZERO_GIVES_64)


@intrinsic
def leading_zeros(typing: Any, word: Any) -> Any:
    """Count the zeros above a word's highest set bit."""
    signature = types.int64(types.uint64)
    return signature, lambda _, builder, __, args: builder.ctlz(args[0], _ZERO_GIVES_64)


@intrinsic
def word_at(typing: Any, array: Any, offset: Any) -> Any:
    """Read the 64 bits that start at any byte `offset` of a contiguous array."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _load(context, builder, array, args[0], args[1], _WORD)

    return types.uint64(array, types.int64), build


@intrinsic
def differing_bytes(typing: Any, array: Any, first: Any, second: Any) -> Any:
    """Compare the 64 bytes at two offsets of a contiguous array; bit `i` marks a difference."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), 64)
        one, other = (_load(context, builder, array, args[0], at, block) for at in args[1:])
        return builder.bitcast(builder.icmp_unsigned("!=", one, other), _WORD)

    return types.uint64(array, types.int64, types.int64), build


def _load(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, kind: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    start = builder.gep(builder.bitcast(data, ir.IntType(8).as_pointer()), [offset])
    return builder.load(builder.bitcast(start, kind.as_pointer()), align=1)
