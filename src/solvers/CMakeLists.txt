target_sources(faltung PRIVATE
  machine.cpp patch.cpp table.cpp
  direct/direct.cpp direct/tiling.cpp
  product/dot.cpp product/gemm.cpp product/gemm_blocking.cpp product/split_k.cpp product/strassen.cpp
  transform/fft.cpp transform/fft_tiling.cpp transform/winograd.cpp transform/winograd_tiling.cpp
  transposed/phases.cpp transposed/shuffle.cpp
  depthwise.cpp pointwise.cpp reference.cpp shift_add.cpp trimmed.cpp)
