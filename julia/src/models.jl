# Networks from ONNX files. As everywhere in the package, the axes are those of the file, reversed.

const ANY = -1  # FALTUNG_ANY.

"What a file declares about an input or an output. `nothing` stands for whatever it leaves open."
struct Port
    name::String
    eltype::Union{DataType,Nothing}
    size::Union{Tuple{Vararg{Union{Int,Nothing}}},Nothing}
end

"""
    Model

A network from [`load`](@ref). `model(x...)` takes the inputs in order or by name, from any number
of tasks, and returns an array, or a tuple of several. `model.inputs` and `model.outputs` give each
one's `name`, `eltype` and `size`.
"""
struct Model
    handle::Handle
    inputs::Vector{Port}
    outputs::Vector{Port}
end

destroy_model(handle) = @ccall libfaltung.faltung_model_destroy(handle::Ptr{Cvoid})::Cvoid

julia_size(a::CArray) = ntuple(i -> Int(a.shape[a.rank + 1 - i]), a.rank)

function Port(name::Cstring, a::CArray)
    T = a.dtype == ANY ? Nothing : ELEMENT_TYPES[a.dtype + 1]
    dims = a.rank == ANY ? nothing : map(n -> n == ANY ? nothing : n, julia_size(a))
    return Port(unsafe_string(name), T === Nothing ? nothing : T, dims)
end

for side in (:input, :output)
    describe, count, name = (Symbol(:faltung_model_, side, part) for part in ("", :_count, :_name))
    @eval function $(Symbol(side, :_ports))(h::Handle)
        return GC.@preserve h map(0:(@ccall libfaltung.$count(h::Ptr{Cvoid})::Int32) - 1) do number
            declared = Ref(CArray())
            @checked $describe(h::Ptr{Cvoid}, number::Int32, declared::Ref{CArray})
            Port(@ccall(libfaltung.$name(h::Ptr{Cvoid}, number::Int32)::Cstring), declared[])
        end
    end
end

"Call `create(pointer)`, which stores a new `faltung_model` there."
function new_model(create)
    created = Ref(C_NULL)
    create(created)
    handle = Handle(destroy_model, created[])
    return Model(handle, input_ports(handle), output_ports(handle))
end

open_model(path::AbstractString) =
    new_model(to -> @checked faltung_model_load(path::Cstring, to::Ref{Ptr{Cvoid}}))

open_model(bytes::AbstractVector{UInt8}) =
    new_model(to -> @checked faltung_model_load_bytes(Vector(bytes)::Ptr{UInt8},
                                                      length(bytes)::Csize_t, to::Ref{Ptr{Cvoid}}))

function with_size(model::Model, (name, dims))
    shape = Int64[something(n, ANY) for n in reverse(dims)]
    return new_model() do to
        @checked faltung_model_with_shape(model.handle::Ptr{Cvoid}, string(name)::Cstring,
                                          length(shape)::Int32, shape::Ptr{Int64},
                                          to::Ref{Ptr{Cvoid}})
    end
end

"""
    load(path_or_bytes; sizes=()) -> Model

Load an ONNX model. Its axes are reversed, so a batch of images is `(width, height, channels,
batch)`. `sizes` declares inputs anew, as in `["image" => (nothing, nothing, 3, 1)]`, on the
caller's word that the exporter built none of the old sizes into the nodes.
"""
load(source; sizes=()) = foldl(with_size, sizes; init=open_model(source))

# A number is a tensor without axes. Ranges, bit arrays and wrappers are copied.
as_input(x::Number) = fill(x)
as_input(x::StridedArray) = x
as_input(x::AbstractArray) = Array(x)

function check_input(port::Port, x)
    eltype(x) === port.eltype ||
        throw(ArgumentError("$(port.name) holds $(eltype(x)), but the model takes " *
                            "$(something(port.eltype, "bfloat16, which Julia lacks"))"))
    wanted = something(port.size, size(x))
    ndims(x) == length(wanted) && all(map((n, m) -> something(m, n) == n, size(x), wanted)) ||
        throw(DimensionMismatch("$(port.name) has size $(size(x)), but the model takes $wanted"))
    return x
end

"Call `run(inputs, count)` with the inputs as the C interface takes them."
function with_inputs(run, model::Model, given, named)
    check_handle(model.handle, "model")
    rest = [Symbol(port.name) for port in Iterators.drop(model.inputs, length(given))]
    length(given) <= length(model.inputs) && issetequal(keys(named), rest) ||
        throw(ArgumentError("the model takes the inputs $([port.name for port in model.inputs])"))
    ordered = (given..., (named[name] for name in rest)...)
    arrays = Any[check_input(port, as_input(x)) for (port, x) in zip(model.inputs, ordered)]
    views = CArray[CArray(a) for a in arrays]
    GC.@preserve arrays views run([pointer(views, i) for i in eachindex(views)], length(views))
    return
end

function copy_of_output(view, number)
    found = Ref(CArray())
    view(number, found)
    T = ELEMENT_TYPES[found[].dtype + 1]
    dims = julia_size(found[])
    T === Nothing || return copy(unsafe_wrap(Array, Ptr{T}(found[].data), dims))
    bfloats = unsafe_wrap(Array, Ptr{UInt16}(found[].data), dims)
    return map(bits -> reinterpret(Float32, UInt32(bits) << 16), bfloats)
end

"Return one output or a tuple of several, each of which `view(number, array)` describes."
function copies_of(view, count)
    results = ntuple(i -> copy_of_output(view, i - 1), count)
    return count == 1 ? results[1] : results
end

function (model::Model)(given...; named...)
    outputs = Ref(C_NULL)
    with_inputs(model, given, named) do inputs, count
        @checked faltung_model_run(model.handle::Ptr{Cvoid}, inputs::Ptr{Ptr{CArray}}, count::Int32,
                                   C_NULL::Ptr{CCall}, outputs::Ref{Ptr{Cvoid}})
    end
    try
        return copies_of(length(model.outputs)) do number, found
            @checked faltung_outputs_get(outputs[]::Ptr{Cvoid}, number::Int32, found::Ref{CArray})
        end
    finally
        @ccall libfaltung.faltung_outputs_destroy(outputs[]::Ptr{Cvoid})::Cvoid
    end
end

for field in (:name, :operators, :algorithm, :problem, :flops, :seconds)
    getter = Symbol(:step_, field)
    R, from_c = field in (:flops, :seconds) ? (Float64, identity) : (Cstring, unsafe_string)
    c_name = Symbol(:faltung_, getter)
    @eval $getter(p, i) = $from_c(@ccall libfaltung.$c_name(p::Ptr{Cvoid}, i::Int32)::$R)
end

"""
    profile(model, x...) -> Vector{NamedTuple}

Run the model once, and return each step's `name`, `operators`, `algorithm`, `problem`, `flops` and
`seconds`. The first run at a size also plans it, so call the model before.
"""
function profile(model::Model, given...; named...)
    created = Ref(C_NULL)
    with_inputs(model, given, named) do inputs, count
        @checked faltung_model_profile(model.handle::Ptr{Cvoid}, inputs::Ptr{Ptr{CArray}},
                                       count::Int32, C_NULL::Ptr{CCall}, created::Ref{Ptr{Cvoid}})
    end
    p = created[]
    try
        steps = @ccall libfaltung.faltung_profile_step_count(p::Ptr{Cvoid})::Int32
        return [(name=step_name(p, i), operators=step_operators(p, i),
                 algorithm=step_algorithm(p, i), problem=step_problem(p, i), flops=step_flops(p, i),
                 seconds=step_seconds(p, i)) for i in 0:(steps - 1)]
    finally
        @ccall libfaltung.faltung_profile_destroy(p::Ptr{Cvoid})::Cvoid
    end
end

Base.show(io::IO, model::Model) =
    print(io, "Faltung.Model(", join((p.name for p in model.inputs), ", "), " -> ",
          join((p.name for p in model.outputs), ", "), ")")
