"""SIMD intrinsics for what Numba cannot auto-vectorize: maxima, and short vectors that stay in registers.

An array is addressed as a flat sequence of vectors, so `index` counts vectors, not elements. Callers omit the
first parameter of each intrinsic, which is Numba's typing context. LLVM lowers all of them for any CPU,
except `add_int8_dot_products`.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.extending import intrinsic, models, register_model

_CPU_FEATURES = (config.CPU_FEATURES or get_host_cpu_features().flatten()).split(",")
HAS_VNNI, HAS_AMX = "+avx512vnni" in _CPU_FEATURES, "+amx-int8" in _CPU_FEATURES

_FASTMATH, _CONTRACT = ("fast",), ("contract",)
_INT8, _INT32 = ir.IntType(8), ir.IntType(32)
_CACHE_LINE_BYTES = 64


class Vector(types.Type):
    """The Numba type of a SIMD vector with `size` elements of `dtype`."""

    def __init__(self, dtype: types.Type, size: int) -> None:
        super().__init__(f"Vector({dtype}, {size})")
        self.dtype, self.size = dtype, size


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector value."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.size))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Return the vector of `size` elements at `index` of `array`. `size` must be a compile-time constant."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        address = _emit_address(context, builder, array, args[0], args[1], vector_type)
        return builder.load(address, typ=vector_type, align=1)

    return Vector(array.dtype, size.literal_value)(array, types.intp, size), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at `index` of `array`."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        array_value, index_value, vector_value = args
        address = _emit_address(context, builder, array, array_value, index_value, vector_value.type)
        builder.store(vector_value, address, align=1)

    return types.void(array, types.intp, vector), codegen


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Prefetch the cache lines that `load(array, index, size)` will read."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector_type = context.get_value_type(Vector(array.dtype, size.literal_value))
        address = _emit_address(context, builder, array, args[0], args[1], vector_type)
        byte_address = builder.bitcast(address, _INT8.as_pointer())
        options = [*map(_INT32, (0, 3, 1))]  # Read access, maximum locality, data cache.
        for offset in range(0, vector_type.count * array.dtype.bitwidth // 8, _CACHE_LINE_BYTES):
            line_address = builder.gep(byte_address, [_INT32(offset)])
            _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), line_address, *options)

    return types.void(array, types.intp, size), codegen


@intrinsic
def upcast_vector(_: Any, vector: Any) -> Any:
    """Return `vector` as fp32. It holds either fp32, or bf16 bits as int16."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if vector.dtype == types.float32:
            return args[0]
        int32_vector = ir.VectorType(_INT32, vector.size)
        bits = builder.shl(builder.zext(args[0], int32_vector), int32_vector(16))
        return builder.bitcast(bits, context.get_value_type(signature.return_type))

    return Vector(types.float32, vector.size)(vector), codegen


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """Return the dot product of the fp32 vectors `left` and `right`."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        products, zero = builder.fmul(*args, flags=_FASTMATH), ir.FloatType()(0)
        name = f"llvm.vector.reduce.fadd.v{left.size}f32"
        return _emit_call(builder, name, zero.type, zero, products, flags=_FASTMATH)

    return types.float32(left, right), codegen


@intrinsic
def reduce_vector_max(_: Any, vector: Any) -> Any:
    """Return the maximum element of the fp32 `vector`, whose elements must be finite."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{vector.size}f32"
        return _emit_call(builder, name, ir.FloatType(), *args, flags=_FASTMATH)

    return types.float32(vector), codegen


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger of the finite fp32 scalars `left` and `right`."""

    # Numba's `max` handles NaN, which prevents vectorization.
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args, flags=_FASTMATH), *args, flags=_FASTMATH)

    return types.float32(types.float32, types.float32), codegen


@intrinsic
def add_scaled(_: Any, accumulator: Any, factor: Any, vector: Any) -> Any:
    """Return `accumulator + factor * vector`, for a scalar `factor`."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        factors = _emit_broadcast(builder, args[1], accumulator.size)
        return builder.fadd(args[0], builder.fmul(factors, args[2], flags=_FASTMATH), flags=_FASTMATH)

    return accumulator(accumulator, types.float32, vector), codegen


@intrinsic
def hadamard_transform(_: Any, vector: Any) -> Any:
    """Return the unnormalized Walsh-Hadamard transform of `vector`, which scales its norm by sqrt(size)."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result, indices = args[0], range(vector.size)
        for bit in (1 << power for power in range(vector.size.bit_length() - 1)):
            signs = result.type([-1.0 if index & bit else 1.0 for index in indices])
            signed = builder.fmul(result, signs, flags=_CONTRACT)
            swapped = _emit_shuffle(builder, result, result, [index ^ bit for index in indices])
            result = builder.fadd(signed, swapped, flags=_CONTRACT)
        return result

    return vector(vector), codegen


@intrinsic
def add_int8_dot_products(_: Any, accumulators: Any, unsigned: Any, signed: Any) -> Any:
    """Return each `accumulators[i]` plus the dot product of the 8 bytes of `unsigned` and of `signed[i]`.

    `unsigned` is a pair of int32 scalars and `signed` a pair of int32 vectors, with 4 bytes per int32.
    The sum of any four products must fit in 16 bits. Requires AVX2.
    """
    emit_dot_products, register_size = (
        (_emit_vnni_dot_products, 16) if HAS_VNNI else (_emit_avx2_dot_products, 8)
    )

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = [[builder.extract_value(operand, index) for operand in args[1:]] for index in range(2)]

        def emit_elements(indices: range) -> Any:
            if len(indices) > register_size:
                half = len(indices) // 2
                low, high = emit_elements(indices[:half]), emit_elements(indices[half:])
                return _emit_shuffle(builder, low, high, range(len(indices)))
            register_pairs = [
                (_emit_broadcast(builder, left, register_size), _emit_shuffle(builder, right, right, indices))
                for left, right in pairs
            ]
            return emit_dot_products(
                builder, _emit_shuffle(builder, args[0], args[0], indices), register_pairs
            )

        return emit_elements(range(accumulators.size))

    return accumulators(accumulators, unsigned, signed), codegen


@intrinsic
def dequantize(_: Any, integers: Any, column_scales: Any, row_scale: Any) -> Any:
    """Return the fp32 vector `(integers * column_scales) * row_scale`, for a scalar `row_scale`."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scaled = builder.fmul(builder.sitofp(args[0], args[1].type), args[1])
        return builder.fmul(scaled, _emit_broadcast(builder, args[2], column_scales.size))

    return column_scales(integers, column_scales, types.float32), codegen


def _emit_vnni_dot_products(builder: Any, accumulators: Any, pairs: Sequence[tuple[Any, Any]]) -> Any:
    for operands in pairs:
        accumulators = _emit_call(
            builder, "llvm.x86.avx512.vpdpbusd.512", accumulators.type, accumulators, *operands
        )
    return accumulators


def _emit_avx2_dot_products(builder: Any, accumulators: Any, pairs: Sequence[tuple[Any, Any]]) -> Any:
    int8_vector, int16_vector = ir.VectorType(_INT8, 32), ir.VectorType(ir.IntType(16), 16)
    sums_of_two = (
        _emit_call(
            builder,
            "llvm.x86.avx2.pmadd.ub.sw",
            int16_vector,
            *(builder.bitcast(operand, int8_vector) for operand in operands),
        )
        for operands in pairs
    )
    sums_of_eight = _emit_call(
        builder, "llvm.x86.avx2.pmadd.wd", accumulators.type, builder.add(*sums_of_two), int16_vector(1)
    )
    return builder.add(accumulators, sums_of_eight)


def _emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector_type: Any
) -> Any:
    """Return a pointer to the `vector_type` at `index` of `array`."""
    data = context.make_array(array_type)(context, builder, array).data
    element_offset = builder.mul(index, index.type(vector_type.count))
    return builder.bitcast(builder.gep(data, [element_offset]), vector_type.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any, size: int) -> Any:
    """Return a vector of `size` copies of `scalar`."""
    vector = builder.insert_element(ir.VectorType(scalar.type, size)(None), scalar, _INT32(0))
    return _emit_shuffle(builder, vector, vector, [0] * size)


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: Sequence[int]) -> Any:
    """Return the elements at `indices` of the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(list(indices)))


def _emit_call(
    builder: Any, name: str, return_type: Any, *arguments: Any, flags: tuple[str, ...] = ()
) -> Any:
    """Return the result of calling the LLVM intrinsic `name`, which is declared on first use."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments, fastmath=flags)
