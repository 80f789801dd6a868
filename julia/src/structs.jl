# The structs of faltung.h. All are bits types, so the `Ref`s that carry them stay on the stack.

const Float = Union{Float32,Float64}

const MAX_RANK = 12

"FALTUNG_TAG."
tag(type::Type) = 0x7A170000 + sizeof(type)

struct CArray
    tag::Csize_t
    data::Ptr{Cvoid}
    dtype::Int32
    rank::Int32
    shape::NTuple{MAX_RANK,Int64}
    strides::NTuple{MAX_RANK,Int64}
end

struct COptions
    tag::Csize_t
    threads::Int32
    tune::Int32
    workspace_limit::Int64
    tune_seconds::Float64
    accuracy::Ptr{UInt8}
    algorithm::Ptr{UInt8}
    isa::Ptr{UInt8}
end

struct CCall
    tag::Csize_t
    residual::Ptr{CArray}
    alpha::Float64
    beta::Float64
    options::Ptr{COptions}
    workspace::Ptr{Cvoid}
    workspace_bytes::Csize_t
    parallel_for::Ptr{Cvoid}
    parallel_user::Ptr{Cvoid}
    explain::Ptr{Ptr{Cvoid}}
end

struct CConvParams
    tag::Csize_t
    bias::Ptr{CArray}
    stride::NTuple{3,Int64}
    padding_low::NTuple{3,Int64}
    padding_high::NTuple{3,Int64}
    dilation::NTuple{3,Int64}
    output_padding::NTuple{3,Int64}
    groups::Int64
    padding_mode::Int32
    transposed::Int32
    activation::Int32
    pool_ceil_mode::Int32
    slope::Float64
    pool_kernel::NTuple{3,Int64}
    pool_stride::NTuple{3,Int64}
    pool_padding::NTuple{3,Int64}
end

struct CMatmulParams
    tag::Csize_t
    bias::Ptr{CArray}
    activation::Int32
    slope::Float64
end

"The values of Julia's axes in C's order, outermost first, filled up to `length`."
c_order(values::Tuple, length::Val, filler) =
    ntuple(i -> Int64(get(reverse(values), i, filler)), length)

"The element types, in the order of their numbers in faltung.h. Julia has no bfloat16."
const ELEMENT_TYPES = (Float32, Float64, Float16, Nothing, Int8, Int16, Int32, Int64, UInt8, UInt16,
                       UInt32, UInt64, Bool)

for (number, T) in enumerate(ELEMENT_TYPES)
    @eval dtype(::Type{$T}) = $(number - 1)
end

"FALTUNG_ARRAY_INIT."
CArray() = CArray(Ptr{Float32}(C_NULL), (), ())

function CArray(data::Ptr{T}, shape::Dims{N}, steps::Dims{N}) where {T,N}
    N <= MAX_RANK || throw(ArgumentError("an array has $N dimensions; it can have $MAX_RANK"))
    return CArray(tag(CArray), data, dtype(T), N, c_order(shape, Val(MAX_RANK), 0),
                  c_order(steps, Val(MAX_RANK), 0))
end

"The first element's address, and the strides."
locate(a::StridedArray) = pointer(a), strides(a)

# No trait tells whether a wrapper, such as a transpose, is strided.
function locate(a::AbstractArray)
    try
        return pointer(a), strides(a)
    catch
        throw(ArgumentError("a $(nameof(typeof(a))) of size $(size(a)) is not a strided array; " *
                            "`collect` it"))
    end
end

"Describe `a` with its axes reversed. The caller keeps `a` alive."
function CArray(a::AbstractArray)
    start, steps = locate(a)
    return CArray(start, size(a), steps)
end

"Call `f` with a pointer to a description of `a`, or with NULL if it is absent. A number is a `T`."
@inline function with_optional(f, a::AbstractArray, T)
    described = Ref(CArray(a))
    return GC.@preserve a described f(Base.unsafe_convert(Ptr{CArray}, described))
end
@inline function with_optional(f, a::Real, ::Type{T}) where {T}
    a === false && return with_optional(f, nothing, T)
    value = Ref{T}(a)
    described = Ref(CArray(Base.unsafe_convert(Ptr{T}, value), (), ()))
    return GC.@preserve value described f(Base.unsafe_convert(Ptr{CArray}, described))
end
@inline with_optional(f, ::Nothing, T) = f(Ptr{CArray}(C_NULL))

CCall(alpha::Real, beta::Real, residual::Ptr{CArray}=Ptr{CArray}(C_NULL)) =
    CCall(tag(CCall), residual, alpha, beta, C_NULL, C_NULL, 0, C_NULL, C_NULL, C_NULL)

# In the order of their codes, from 0.
const ACTIVATIONS =
    (:identity, :relu, :relu6, :leakyrelu, :gelu, :swish, :hardswish, :sigmoid, :tanh)

const DEFAULT_SLOPE = 0.01

function activation_code(activation)
    position = findfirst(==(activation), ACTIVATIONS)
    position === nothing &&
        throw(ArgumentError("activation is $(repr(activation)); it must be a Symbol, one of " *
                            "$ACTIVATIONS"))
    return position - 1
end

CMatmulParams(bias::Ptr{CArray}, activation, slope::Real) =
    CMatmulParams(tag(CMatmulParams), bias, activation_code(activation), slope)
