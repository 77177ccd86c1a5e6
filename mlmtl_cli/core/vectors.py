"""The processor's vectors as values in compiled code. By itself, Numba vectorises only long loops.

A vector holds WIDTH numbers, and has +, − and ×.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Wider vectors than the processor's would not fit in its registers. Numba keys its cache by these features.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[-1].split(",")
WIDTH = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
_FAST = "reassoc", "contract"
_DOUBLES, _INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _Vector()
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _instruction(typed: Any) -> Any:
    """Its callers leave out the first argument, which mypy cannot see."""
    return intrinsic(typed)


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(operation, _Vector, _Vector)(
        lambda _, builder, __, pair: getattr(builder, instruction)(*pair, flags=_FAST)
    )


for _name in "add", "sub", "mul":
    _define(getattr(operator, _name), f"f{_name}")
    _define(getattr(operator, f"i{_name}"), f"f{_name}")


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """The address of array[index], whether its row has a whole vector left, and which lanes it has."""
    kind, places = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), places, strict=True)
    index = [context.cast(builder, value, place, types.intp) for value, place in pairs]
    left = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    lanes = _INTEGERS(list(range(WIDTH)))
    return (
        builder.bitcast(
            cgutils.get_item_pointer(context, builder, kind, array, index), _DOUBLES.as_pointer()
        ),
        builder.icmp_signed(">=", left, left.type(WIDTH)),
        builder.icmp_signed("<", lanes, _repeated(builder, builder.trunc(left, ir.IntType(32)))),
    )


def _holds_vectors(array: Any, index: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64 and array.ndim == len(index))


@_instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The numbers from array[index] on, with zeros past the end of the last axis."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, is_whole, lanes = _locate(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, _DOUBLES)
        with builder.if_else(is_whole) as (whole, part):  # some processors can only imitate a mask
            with whole:
                builder.store(builder.load(address, align=8), result)
            with part:
                rest = address, ir.IntType(32)(8), lanes, _DOUBLES(None)
                builder.store(_call(builder, f"llvm.masked.load.v{WIDTH}f64.p0", _DOUBLES, *rest), result)
        return builder.load(result)

    return (_VECTOR(array, index), generate) if _holds_vectors(array, index) else None


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write from array[index] on, but not past the end of the last axis."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, is_whole, lanes = _locate(context, builder, signature, arguments)
        with builder.if_else(is_whole) as (whole, part):
            with whole:
                builder.store(arguments[2], address, align=8)
            with part:
                rest = arguments[2], address, ir.IntType(32)(8), lanes
                _call(builder, f"llvm.masked.store.v{WIDTH}f64.p0", ir.VoidType(), *rest)

    return (types.void(array, index, _VECTOR), generate) if _holds_vectors(array, index) else None


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring array[index] into the cache. The index may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_locate(context, builder, signature, arguments)[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 2, 1)))

    return (types.void(array, index), generate) if _holds_vectors(array, index) else None


@_instruction
def spread(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _VECTOR(types.float64), lambda _, builder, __, arguments: _repeated(builder, arguments[0])


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType()(-0.0)
        return _call(builder, name, zero.type, zero, arguments[0])

    return types.float64(_VECTOR), generate
