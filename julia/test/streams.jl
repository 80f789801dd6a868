@testset "a layer's chunks join to the whole" begin
    layer = Faltung.Conv(randn(Float32, 5, 3, 8), randn(Float32, 8); pad=2, stride=2)
    x = randn(Float32, 50, 3, 2)
    s = Faltung.stream(layer)
    @test Faltung.delay(s) == 2
    Faltung.reset!((s(x); s))
    head = [s(view(x, part, :, :)) for part in (1:1, 2:1, 2:20)]
    for twin in (copy(s), deepcopy(s), s)
        @test vcat(head..., twin(x[21:end, :, :]), flush(twin)) ≈ layer(x)
    end
    @test_throws ArgumentError s(Float64.(x))
    @test_throws ArgumentError Faltung.stream(layer; dims=2)
end

@testset "a model streams unless a node needs the whole signal" begin
    @test_throws "NonZero" Faltung.stream(Faltung.load(MODEL_FILE))
    model = Faltung.load(joinpath(dirname(MODEL_FILE), "scores.onnx"))
    s, video = Faltung.stream(model; dims=4), rand(Float32, 4, 5, 3, 6)
    @test hcat(s(video[:, :, :, 1:2]), s(image=video[:, :, :, 3:6]), flush(s)) ≈ model(video)
end
