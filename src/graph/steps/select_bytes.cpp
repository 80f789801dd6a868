// Runs the steps that take the maxima of bytes, or resize them to the nearest.
#include "graph/steps/run_step.hpp"
#include "kernels/cell_set.hpp"

namespace faltung::graph {

void select_bytes(const ResampleStep& step, const StepCall& call) {
  const TapTable& table = *step.table;
  const CellSet& set = *call.kernels.cells;
  const auto select = [&](const Nest::Offsets& at, void* to, Index count) {
    const Index* const entry = &table.starts[step.first_entry + at[2]];
    set.greatest_bytes(call.input<std::byte>(0) + at[1], table.offsets.data() + entry[0],
                       entry[1] - entry[0], to, count, step.type == DType::int8);
  };
  call.for_each_plane(step.nest, [&](Nest::Offsets start, const auto& rows, const auto& columns) {
    constexpr Index most_pairs = 2048;
    const bool is_dense = columns.strides == Nest::Offsets{1, 1};
    const bool skips = columns.strides == Nest::Offsets{1, 2};
    const Index width = is_dense ? columns.size : skips ? most_pairs : 1;
    for (Index row = 0; row < rows.size; ++row, Nest::advance(start, rows, 1)) {
      Nest::Offsets at = start;
      for (Index done = 0; done < columns.size; done += width, Nest::advance(at, columns, width)) {
        std::byte* const to = static_cast<std::byte*>(call.output) + at[0];
        const Index count = std::min(width, columns.size - done);
        if (skips) {  // The windows in between are formed too, and dropped.
          std::array<std::byte, 2 * most_pairs> all;
          select(at, all.data(), 2 * count - 1);
          set.copy_bytes(all.data(), to, {}, {count, 2, 1}, 0);
        } else if (table.selects && count == 1) {
          *to = call.input<std::byte>(0)[at[1] + table.offsets[step.first_entry + at[2]]];
        } else {
          select(at, to, count);
        }
      }
    }
  });
}

}  // namespace faltung::graph
