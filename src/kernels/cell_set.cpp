// The table of the kernels on cells and bytes. It is compiled once for each instruction set.
#include "kernels/cells/bytes.hpp"
#include "kernels/cells/stage.hpp"
#include "kernels/cells/tiles.hpp"
#include "kernels/cells/winograd.hpp"

namespace faltung::FALTUNG_ISA {

inline void find_least_weight(const Cell* panel, Index cells, Index vectors, Cell* summary) {
  *summary = least_bfloat16(panel, 2 * cells * vectors * cell_lanes);
}

template <class Dot>
constexpr CellKernel cell_kernel(const char* name, bool Cpu::*needs, double cost,
                                 bool signed_bytes = false) {
  if constexpr (Dot::kind == CellKind::bfloat16) {
    return {name,
            needs,
            Dot::kind,
            false,
            cost,
            multiply_cells<Dot, false>,
            nullptr,
            find_least_weight,
            multiply_cells<WidenedDot, false>};
  } else {
    return {name,
            needs,
            Dot::kind,
            signed_bytes,
            cost,
            multiply_cells<Dot, false>,
            multiply_cells<Dot, true>,
            sum_columns<Dot>,
            nullptr};
  }
}

constexpr CellKernel cell_kernels[] = {
#if defined(FALTUNG_AVX512)
    cell_kernel<ByteDot>("vpdpbusd", &Cpu::avx512_vnni, 1),
    cell_kernel<ShortDot>("vpdpwssd", &Cpu::avx512_vnni, 1),
    cell_kernel<BFloatDot>("vdpbf16ps", &Cpu::quick_bf16, 1),
    cell_kernel<BFloatDot>("vdpbf16ps", &Cpu::avx512_bf16, 4),
    cell_kernel<PairDot>("vpmaddwd", nullptr, 1.25),
#elif defined(FALTUNG_AVX2)
    cell_kernel<ByteDot>("vpdpbusd", &Cpu::avx_vnni, 1),
    cell_kernel<ShortDot>("vpdpwssd", &Cpu::avx_vnni, 1),
    cell_kernel<PairDot>("vpmaddwd", nullptr, 1.25),
#elif defined(FALTUNG_NEON)
    cell_kernel<ByteDot>("sdot", &Cpu::arm_dot, 1, true),
    cell_kernel<BFloatDot>("bfdot", &Cpu::arm_bf16, 1),
    cell_kernel<PairDot>("smlal", nullptr, 2.5),
#else
    cell_kernel<PairDot>("pairs of products", nullptr, 1),
#endif
};

extern constexpr CellSet cell_set = {.lanes = cell_lanes,
                                     .nr = Index{cell_panel_vectors} * cell_lanes,
                                     .mr = tallest_cell_tile(cell_panel_vectors),
                                     .kernels = cell_kernels,
                                     .kernel_count = sizeof cell_kernels / sizeof(CellKernel),
                                     .copy_bytes = copy_bytes<std::uint8_t>,
                                     .widen_bytes = copy_bytes<std::uint16_t>,
                                     .interleave = interleave,
                                     .finish = finish_integers,
                                     .least_bfloat16 = least_bfloat16,
                                     .to_points = integers_to_points,
                                     .from_points = integers_from_points,
                                     .quantize = quantize,
                                     .dequantize = dequantize,
                                     .extremes = extremes,
                                     .look_up = look_up,
                                     .greatest_bytes = greatest_bytes};

}  // namespace faltung::FALTUNG_ISA
