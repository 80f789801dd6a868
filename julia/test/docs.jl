const MANUAL = read(joinpath(@__DIR__, "..", "..", "docs", "julia.md"), String)

"Run each Julia block of the manual that has `note` on the line before it, in a module of its own."
function run_examples(note)
    blocks = eachmatch(r"^(.*)\n```julia\n((?s).*?)^```"m, MANUAL)
    programs = [block[2] for block in blocks if block[1] == note]
    @test !isempty(programs)
    foreach(program -> include_string(Module(), program), programs)
end

@testset "the manual's examples run" begin
    run_examples("")
    models = joinpath(@__DIR__, "..", "..", "tests", "models")
    cd(mktempdir()) do
        cp(joinpath(models, "scores.onnx"), "resnet18.onnx")
        run_examples("<!-- needs resnet18.onnx -->")
    end
end

@testset "the public names have docstrings, and are in the manual" begin
    @test issubset(Faltung.PUBLIC, binding.var for binding in keys(Docs.meta(Faltung)))
    @test all(name -> occursin(Regex("[`.]$name[`(]"), MANUAL), Faltung.PUBLIC)
    VERSION >= v"1.11" && @test Set(names(Faltung)) == Set((:Faltung, Faltung.PUBLIC...))
end
