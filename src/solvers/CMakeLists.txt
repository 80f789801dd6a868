target_sources(faltung PRIVATE direct/direct.cpp direct/patch.cpp direct/tiling.cpp dot.cpp gemm.cpp
                               gemm_blocking.cpp machine.cpp phases.cpp pointwise.cpp reference.cpp
                               split_k.cpp table.cpp)
