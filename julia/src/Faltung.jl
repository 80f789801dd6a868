"""
Convolution, its gradients and matrix products on the CPU, for `Float32` and `Float64` arrays,
and whole networks from ONNX files.

Nothing is exported, because NNlib, Flux and LinearAlgebra use the same names. Where NNlib is
loaded too, its convolutions run here: see [`route_nnlib`](@ref).
"""
module Faltung

using Libdl: Libdl

# Every other name may change. Julia 1.10 cannot parse the keyword.
const PUBLIC = (:conv, :conv!, :∇conv_data, :∇conv_data!, :∇conv_filter, :∇conv_filter!, :matmul,
                :mul!, :Conv, :Dense, :apply!, :configure, :set_num_threads, :get_num_threads,
                :release_memory, :route_nnlib, :load, :Model, :profile, :stream, :Stream,
                :delay, :reset!)
VERSION >= v"1.11" && eval(Expr(:public, PUBLIC...))

include("library.jl")
include("structs.jl")
include("pages.jl")
include("options.jl")
include("operands.jl")
include("geometry.jl")
include("conv.jl")
include("matmul.jl")
include("layers.jl")
include("models.jl")
include("streams.jl")

end
