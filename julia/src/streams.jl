# Streams: a model or a layer that takes its signal in chunks.

"""
    Stream

From [`stream`](@ref). `s(chunk...)` returns the outputs that the chunks complete, and `flush(s)` the
rest. `copy(s)` has a history of its own. One task may use it at a time.
"""
struct Stream{S<:Union{Model,Conv}}
    handle::Handle
    source::S
    lock::ReentrantLock  # The outputs belong to the stream until they have been copied.
end

destroy_stream(handle) = @ccall libfaltung.faltung_stream_destroy(handle::Ptr{Cvoid})::Cvoid

"Call `create(pointer)`, which stores a new `faltung_stream` there."
function new_stream(create, source)
    check_handle(source.handle, source isa Model ? "model" : "layer")
    created = Ref(C_NULL)
    create(created)
    return Stream(Handle(destroy_stream, created[]), source, ReentrantLock())
end

function time_axis(dims::Integer)
    dims >= 1 || throw(ArgumentError("dims is $dims; it must be at least 1"))
    return Int32(-dims)
end

"""
    stream(model_or_layer; dims=1) -> Stream

Return a stream that takes the inputs in chunks of any length along `dims`. Joined, its results equal
one call on the whole signal. A node that needs the whole signal is refused by name.
"""
stream(model::Model; dims=1) = new_stream(model) do to
    @checked faltung_model_stream(model.handle::Ptr{Cvoid}, time_axis(dims)::Int32,
                                  C_NULL::Ptr{Cvoid}, to::Ref{Ptr{Cvoid}})
end

stream(layer::Conv; dims=1) = new_stream(layer) do to
    @checked faltung_layer_stream(layer.handle::Ptr{Cvoid}, time_axis(dims)::Int32,
                                  C_NULL::Ptr{Cvoid}, to::Ref{Ptr{Cvoid}})
end

function with_inputs(run, layer::Conv, given, named)
    length(given) == 1 && isempty(named) || throw(ArgumentError("a layer takes one input"))
    x = as_input(only(given))
    common_type(; layer, x)
    views = [CArray(x)]
    GC.@preserve x views run([pointer(views)], 1)
    return
end

"Call `advance()`, and return the outputs that it leaves in the stream."
function results_of(advance, s::Stream)
    check_handle(s.handle, "stream")
    return @lock s.lock GC.@preserve s begin
        advance()
        copies_of(s.source isa Model ? length(s.source.outputs) : 1) do number, found
            @checked faltung_stream_output(s.handle::Ptr{Cvoid}, number::Int32, found::Ref{CArray})
        end
    end
end

(s::Stream)(given...; named...) = results_of(s) do
    with_inputs(s.source, given, named) do chunks, count
        @checked faltung_stream_run(s.handle::Ptr{Cvoid}, chunks::Ptr{Ptr{CArray}}, count::Int32)
    end
end

Base.flush(s::Stream) = results_of(() -> @checked(faltung_stream_flush(s.handle::Ptr{Cvoid})), s)

"Drop the stream's history, and start anew."
reset!(s::Stream) = (@lock s.lock @checked faltung_stream_reset(s.handle::Ptr{Cvoid}); s)

"Return by how many positions of the input an output may lag behind its own time."
function delay(s::Stream)
    found = Ref{Int64}()
    @lock s.lock @checked faltung_stream_delay(s.handle::Ptr{Cvoid}, found::Ref{Int64})
    return Int(found[])
end

Base.copy(s::Stream) = new_stream(s.source) do to
    @lock s.lock @checked faltung_stream_copy(s.handle::Ptr{Cvoid}, to::Ref{Ptr{Cvoid}})
end

Base.deepcopy_internal(s::Stream, known::IdDict) = get!(() -> copy(s), known, s)

Base.show(io::IO, s::Stream) = print(io, "Faltung.stream(", s.source, ")")
