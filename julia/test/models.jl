const MODEL_FILE = joinpath(@__DIR__, "..", "..", "tests", "models", "small.onnx")

"What the file computes; tests/models/small.txt is its text."
function small_model(x, least)
    sums = max.(x[:, :, 1:1, :] .* reshape([1, 3], 1, 1, 2) .+
                x[:, :, 2:2, :] .* reshape([-2, 4], 1, 1, 2), 0)
    return sums, findall(>(least), vec(sums)) .- 1
end

whole_numbers(dims...) = Float32.(rand(-5:5, dims...))

@testset "a model tells what its file declares" begin
    model = Faltung.load(MODEL_FILE)
    @test [(p.name, p.eltype, p.size) for p in model.inputs] ==
          [("image", Float32, (nothing, nothing, 2, 1)), ("least", Int64, ())]
    @test [p.name for p in model.outputs] == ["maps", "places"]
    @test repr(model) == "Faltung.Model(image, least -> maps, places)"
end

@testset "a model takes inputs in order or by name, with any strides" begin
    x = view(whole_numbers(9, 5, 2, 1), 9:-2:1, :, :, :)
    for model in Faltung.load.((MODEL_FILE, read(MODEL_FILE)))
        for (maps, places) in (model(x, 3), model(x; least=3), model(least=3, image=x))
            @test (maps, vec(places)) == small_model(x, 3)
        end
        @test size(model(x, 100)[2]) == (0, 1)
    end
end

@testset "tasks call one model at once" begin
    model = Faltung.load(MODEL_FILE)
    images = [whole_numbers(20 + n % 3, 30, 2, 1) for n in 1:16]
    results = fetch.([Threads.@spawn model(x, 0)[1] for x in images])
    @test results == [small_model(x, 0)[1] for x in images]
end

@testset "sizes declares an input anew" begin
    x = whole_numbers(4, 3, 2, 5)
    @test_throws DimensionMismatch Faltung.load(MODEL_FILE)(x, 0)
    model = Faltung.load(MODEL_FILE; sizes=["image" => (4, 3, 2, nothing)])
    @test model(x, 0)[1] == small_model(x, 0)[1]
end

@testset "a profile names the fused steps" begin
    steps = Faltung.profile(Faltung.load(MODEL_FILE), whole_numbers(4, 3, 2, 1), 0)
    step = only(filter(step -> step.operators == "Conv+Relu", steps))
    @test step.flops == 96 && step.seconds > 0 && startswith(step.problem, "conv")
end

@testset "bad files and inputs are refused" begin
    model = Faltung.load(MODEL_FILE)
    x = whole_numbers(4, 3, 2, 1)
    @test_throws "absent.onnx" Faltung.load("absent.onnx")
    @test_throws "truncated" Faltung.load(read(MODEL_FILE)[1:end-9])
    @test_throws "holds Float64" model(Float64.(x), 0)
    @test_throws "takes the inputs" model(x)
    stored = IOBuffer()
    serialize(stored, model)
    @test_throws "serialised" deserialize(seekstart(stored))(x, 0)
end
