# Prepared layers: the library copies their weights, and packs them once for all calls.

destroy_layer(handle) = @ccall libfaltung.faltung_layer_destroy(handle::Ptr{Cvoid})::Cvoid

abstract type Layer{T<:Float} end

held_type(::Layer{T}) where {T} = T

"""
    Conv(w, bias=nothing; activation=:identity, slope=0.01, stride, pad, dilation, groups, flipped)

A prepared [`conv`](@ref), for inference. `layer(x; residual=nothing)` takes any batch and spatial
size, from any number of tasks. Later changes to `w` and `bias` do not reach the layer.
"""
struct Conv{T,N,S} <: Layer{T}
    handle::Handle
    weight_size::Dims{N}
    geometry::Geometry{S}
end

function Conv(w::AbstractArray{T,N}, bias=nothing; activation=:identity, slope=DEFAULT_SLOPE,
              geometry...) where {T,N}
    common_type(; w, bias)
    g = Geometry(w; geometry...)
    check_bias(bias, size(w, N))
    created = Ref(C_NULL)
    GC.@preserve w with_optional(bias, T) do c_bias
        params = CConvParams(g, c_bias, activation, slope)
        @checked faltung_conv_layer_create(kernel_array(w, g)::Ref{CArray},
                                           params::Ref{CConvParams}, created::Ref{Ptr{Cvoid}})
    end
    return Conv{T,N,N - 2}(Handle(destroy_layer, created[]), size(w), g)
end

output_size(layer::Conv, x::Dims) = output_size(x, layer.weight_size, layer.geometry)

"""
    Dense(W, bias=nothing; activation=:identity, slope=0.01)

A prepared `activation(W * x .+ bias)`, for inference. `layer(x; residual=nothing)` takes an `x` of
size `(size(W, 2), batch...)`, from any number of tasks. Later changes to `W` and `bias` do not
reach the layer.
"""
struct Dense{T} <: Layer{T}
    handle::Handle
    weight_size::Dims{2}
end

function Dense(W::AbstractMatrix{T}, bias=nothing; activation=:identity,
               slope=DEFAULT_SLOPE) where {T}
    common_type(; W, bias)
    check_bias(bias, size(W, 1))
    start, steps = locate(W)
    created = Ref(C_NULL)
    GC.@preserve W with_optional(bias, T) do c_bias
        out_by_in = CArray(start, reverse(size(W)), reverse(steps))
        params = CMatmulParams(c_bias, activation, slope)
        @checked faltung_linear_layer_create(out_by_in::Ref{CArray}, params::Ref{CMatmulParams},
                                             created::Ref{Ptr{Cvoid}})
    end
    return Dense{T}(Handle(destroy_layer, created[]), size(W))
end

function output_size(layer::Dense, x::Dims)
    outputs, inputs = layer.weight_size
    !isempty(x) && x[1] == inputs ||
        throw(DimensionMismatch("x has size $x, but the layer takes ($inputs, batch...)"))
    return (outputs, Base.tail(x)...)
end

function (layer::Layer)(x::AbstractArray; residual=nothing)
    T = common_type(; layer, x, residual)
    return apply!(Array{T}(undef, output_size(layer, size(x))), layer, x; residual)
end

"""
    apply!(y, layer, x; residual=nothing, alpha=1, beta=0) -> y

Store `alpha * layer(x; residual) + beta * y` in `y`, for a [`Conv`](@ref) or a [`Dense`](@ref). If
`beta` is 0, `y` is never read.
"""
function apply!(y::AbstractArray, layer::Layer, x::AbstractArray; residual=nothing, alpha=1, beta=0)
    T = common_type(; layer, y, x, residual)
    check_handle(layer.handle, "layer")
    check_size("y", y, output_size(layer, size(x)))
    check_residual(residual, size(y))
    prefer_huge_pages(y)
    GC.@preserve y x with_optional(residual, T) do c_residual
        @checked faltung_layer_run(layer.handle::Ptr{Cvoid}, CArray(x)::Ref{CArray},
                                   CArray(y)::Ref{CArray},
                                   CCall(alpha, beta, c_residual)::Ref{CCall})
    end
    return y
end

Base.show(io::IO, layer::Layer{T}) where {T} =
    print(io, "Faltung.", nameof(typeof(layer)), "(", join(layer.weight_size, "×"), " ", T, ")")
