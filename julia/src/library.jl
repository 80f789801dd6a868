# Finds the C library, calls it, and turns its status codes into exceptions.

const INSTALLED_LIBRARY = joinpath(dirname(@__DIR__), "deps", "libfaltung." * Libdl.dlext)

libfaltung::String = INSTALLED_LIBRARY

function __init__()
    global libfaltung = abspath(get(ENV, "FALTUNG_LIBRARY", INSTALLED_LIBRARY))
    precompiling = ccall(:jl_generating_output, Cint, ()) == 1
    precompiling && return  # Pkg may precompile before it builds.
    isfile(libfaltung) ||
        error("$libfaltung does not exist; build it with `import Pkg; Pkg.build(\"Faltung\")`, ",
              "or name a built library in FALTUNG_LIBRARY")
    Libdl.dlopen(libfaltung)
    return
end

const OK, VALUE_ERROR, TYPE_ERROR, OUT_OF_MEMORY, INTERNAL_ERROR, FILE_ERROR = Int32.(0:5)

# The message belongs to the thread, so nothing may yield between the call and this.
@noinline function raise(status::Int32)
    status == OUT_OF_MEMORY && throw(OutOfMemoryError())
    message = unsafe_string(@ccall libfaltung.faltung_last_error()::Cstring)
    status in (VALUE_ERROR, TYPE_ERROR, FILE_ERROR) ? throw(ArgumentError(message)) : error(message)
end

"""
    @checked faltung_function(argument::Type, ...)

Call a function that returns a status, and throw if it fails. From Julia 1.12 on, other threads can
collect garbage meanwhile.
"""
macro checked(call)
    target = Expr(:., :libfaltung, QuoteNode(call.args[1]))
    typed = :($target($(call.args[2:end]...))::Int32)
    invocation = VERSION >= v"1.12" ? :(@ccall gc_safe = true $typed) : :(@ccall $typed)
    return quote
        status = $(esc(invocation))
        status == OK || raise(status)
        nothing
    end
end

"Owns an object of the library, which `destroy(handle)` frees."
mutable struct Handle
    const pointer::Ptr{Cvoid}
    Handle(destroy, pointer) = finalizer(destroy, new(pointer))
end

Base.unsafe_convert(::Type{Ptr{Cvoid}}, handle::Handle) = handle.pointer

# The object never changes, so copies share it. A copied pointer would outlive its owner.
Base.deepcopy_internal(handle::Handle, ::IdDict) = handle

check_handle(handle::Handle, kind) =
    handle.pointer != C_NULL ||
    throw(ArgumentError("this $kind was serialised or precompiled, which loses its weights; " *
                        "make it in the process that calls it"))
