"""Several systems of equations side by side, one in each lane of the processor's vectors.

A *bundle* is an array (bundles, P, LANES). Numba vectorises only long loops, and a term's rows are short, so
the two products that every pass is made of are spelled out as vector instructions. LLVM fits them to any
processor.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlmtl_cli.core.arrays import Floats

LANES = 4
STRIDE = 4  # columns that one instruction takes
_FAST = "reassoc", "contract"


def bundled(systems: Floats, dtype: type = float) -> Floats:
    """(systems, P) → a bundle, whose spare lanes hold zeros."""
    bundle: Floats = np.zeros((-(-len(systems) // LANES), systems.shape[1], LANES), dtype)
    for at, values in enumerate(systems):
        bundle[at // LANES, :, at % LANES] = values
    return bundle


def unbundled(bundle: Floats, systems: int) -> Floats:
    return np.array([bundle[at // LANES, :, at % LANES] for at in range(systems)], dtype=float)


class _Code:
    """Emits the body of `function(z, at, count, many, first, one, place)`."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder, values = builder, []
        for kind, value in zip(signature.args, arguments, strict=True):
            is_array = isinstance(kind, types.Array)
            values.append(
                context.make_array(kind)(context, builder, value).data
                if is_array
                else context.cast(builder, value, kind, types.intp)
            )
        z, at, self.count, many, first, one, place = values
        self.number = context.get_data_type(signature.args[0].dtype)
        self.z, self.many = builder.gep(z, [at]), self._row(many, first)
        self.one = self.vector(self._row(one, place), LANES)

    def _row(self, pointer: Any, row: Any) -> Any:
        return self.builder.gep(pointer, [self.builder.mul(row, row.type(LANES))])

    def vector(self, pointer: Any, width: int) -> Any:
        return self.builder.bitcast(pointer, ir.VectorType(self.number, width).as_pointer())

    def load(self, pointer: Any) -> Any:
        return self.builder.load(pointer, align=1)

    def add_to(self, pointer: Any, value: Any) -> None:
        self.builder.store(self.builder.fadd(self.load(pointer), value, flags=_FAST), pointer, align=1)

    def times(self, first: Any, second: Any) -> Any:
        return self.builder.fmul(first, second, flags=_FAST)

    def pick(self, vector: Any, places: Any) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(map(int, places)))
        return self.builder.shuffle_vector(vector, vector, mask)

    def stretches(self) -> Iterator[tuple[int, Any, Any]]:
        """The columns that go STRIDE at a time, and then the rest: each with its width, start and end."""
        builder, count = self.builder, self.count
        whole = builder.and_(count, count.type(-STRIDE))
        for width, start, end in (STRIDE, count.type(0), whole), (1, whole, count):
            with builder.if_then(builder.icmp_signed("<", start, end)):
                yield width, start, end

    @contextmanager
    def loop(self, width: int, start: Any, end: Any) -> Iterator[tuple[Any, Any]]:
        """Gives `width` values of z, each in every lane, and the address of their rows in `many`."""
        with cgutils.for_range_slice(self.builder, start, end, start.type(width)) as (column, _):
            values = self.load(self.vector(self.builder.gep(self.z, [column]), width))
            rows = self.vector(self._row(self.many, column), width * LANES)
            yield self.pick(values, np.arange(width).repeat(LANES)), rows


def _gather(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    code = _Code(context, builder, signature, arguments)
    for width, start, end in code.stretches():
        total = cgutils.alloca_once_value(builder, ir.VectorType(code.number, width * LANES)(None))
        with code.loop(width, start, end) as (values, rows):
            code.add_to(total, code.times(values, code.load(rows)))
        for lanes in np.arange(width * LANES).reshape(width, LANES):
            code.add_to(code.one, code.pick(code.load(total), lanes))


def _scatter(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    code = _Code(context, builder, signature, arguments)
    for width, start, end in code.stretches():
        factors = code.pick(code.load(code.one), np.tile(np.arange(LANES), width))
        with code.loop(width, start, end) as (values, rows):
            code.add_to(rows, code.times(values, factors))


def _product(generate: Any) -> Any:
    def typed(_: Any, z: Any, at: Any, count: Any, many: Any, first: Any, one: Any, place: Any) -> Any:
        if all(each.layout == "C" and each.dtype == z.dtype for each in (z, many, one)):
            return types.void(z, at, count, many, first, one, place), generate
        return None

    return intrinsic(typed)


# Both take (z, at, count, many, first, one, place), where `many` and `one` are (rows, LANES).
gather = _product(_gather)  # one[place] += z.flat[at : at + count] @ many[first : first + count]
scatter = _product(_scatter)  # many[first : first + count] += outer(z.flat[at : at + count], one[place])
