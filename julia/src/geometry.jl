# How a kernel moves over `S` spatial axes, and which sizes go together.

struct Geometry{S}
    stride::Dims{S}
    pad_low::Dims{S}
    pad_high::Dims{S}
    dilation::Dims{S}
    groups::Int
    flipped::Bool
end

function Geometry(w::AbstractArray{<:Any,N}; stride=1, pad=0, dilation=1, groups=1,
                  flipped::Bool=false, others...) where {N}
    isempty(others) ||
        throw(ArgumentError("this call takes no keyword `$(first(keys(others)))`; those of a " *
                            "convolution's geometry are stride, pad, dilation, groups and flipped"))
    3 <= N <= 5 ||
        throw(DimensionMismatch("w has size $(size(w)); it must be (kernel..., in ÷ groups, " *
                                "out), with one to three kernel sizes"))
    is_whole(groups, 1) ||
        throw(ArgumentError("groups is $(repr(groups)); it must be whole, and at least 1"))
    spatial = Val(N - 2)
    low, high = pad_sides(pad, spatial)
    return Geometry{N - 2}(per_axis("stride", stride, spatial, 1), per_axis("pad", low, spatial, 0),
                           per_axis("pad", high, spatial, 0),
                           per_axis("dilation", dilation, spatial, 1), groups, flipped)
end

const Several = Union{Tuple,AbstractVector}

pad_sides(pad, ::Val{S}) where {S} =
    pad isa Several && length(pad) == 2S ?
    (ntuple(i -> pad[2i - 1], Val(S)), ntuple(i -> pad[2i], Val(S))) : (pad, pad)

function per_axis(name, given, ::Val{S}, least) where {S}
    values = given isa Several ? given : (given,)
    length(values) in (1, S) ||
        throw(ArgumentError("$name is $given, which does not fit $S spatial dimensions"))
    all(value -> is_whole(value, least), values) ||
        throw(ArgumentError("$name is $(repr(given)); it must be one integer or a tuple of " *
                            "them, each at least $least"))
    return ntuple(i -> Int(values[min(i, length(values))]), Val(S))
end

spatial_size(dims::Dims{N}) where {N} = ntuple(i -> dims[i], Val(N - 2))

function output_size(x::Dims{N}, w::Dims{N}, g::Geometry) where {N}
    w[N] % g.groups == 0 ||
        throw(DimensionMismatch("w has size $w; $(g.groups) groups must divide its last dimension"))
    x[N - 1] == w[N - 1] * g.groups ||
        throw(DimensionMismatch("x has size $x, but w of size $w in $(g.groups) group(s) takes " *
                                "(spatial..., $(w[N - 1] * g.groups), batch)"))
    padded = spatial_size(x) .+ g.pad_low .+ g.pad_high
    span = (spatial_size(w) .- 1) .* g.dilation .+ 1
    all(span .<= padded) ||
        throw(DimensionMismatch("the kernel spans $span, but the padded input has only $padded"))
    return ((padded .- span) .÷ g.stride .+ 1..., w[N], x[N])
end

output_size(x::Dims, w::Dims, ::Geometry) =
    throw(DimensionMismatch("x has size $x, but w of size $w takes $(length(w)) dimensions: " *
                            "(spatial..., in, batch)"))

"""
Describe a weight as the library reads it. The library cross-correlates, so for a true convolution
it walks the kernel backwards from the last tap.
"""
function kernel_array(w::AbstractArray{T,N}, g::Geometry) where {T,N}
    (g.flipped || isempty(w)) && return CArray(w)
    start, steps = locate(w)
    last_tap = sum((spatial_size(size(w)) .- 1) .* spatial_size(steps))
    backwards = (.-spatial_size(steps)..., steps[N - 1], steps[N])
    return CArray(start + last_tap * sizeof(T), size(w), backwards)
end

function CConvParams(g::Geometry, bias::Ptr{CArray}=Ptr{CArray}(C_NULL),
                     activation=:identity, slope::Real=DEFAULT_SLOPE)
    none = (0, 0, 0)
    return CConvParams(tag(CConvParams), bias, c_order(g.stride, Val(3), 1),
                       c_order(g.pad_low, Val(3), 0), c_order(g.pad_high, Val(3), 0),
                       c_order(g.dilation, Val(3), 1), none, g.groups, 0, false,
                       activation_code(activation), false, slope, none, none, none)
end
