using Faltung
using Random
using Serialization
using Test

Random.seed!(1)
include("oracle.jl")

@testset verbose = true "Faltung" begin
    for part in ("conv", "matmul", "layers", "models", "streams", "errors", "runtime", "docs")
        @testset "$part" begin
            include("$part.jl")
        end
    end
    @testset "NNlib" begin
        if Base.find_package("NNlib") === nothing
            @warn "Skipped the tests of the NNlib extension: NNlib is not installed."
            @test_skip "NNlib is not installed"
        else
            include("nnlib.jl")
        end
    end
end
