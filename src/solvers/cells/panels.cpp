// Packs weights into panels of cells, and unpacks them.
#include "solvers/cells/panels.hpp"

#include <cstring>

namespace faltung {
namespace {

/// Reads an element at any address, as checkpoints leave them.
template <class T>
T element_at(const std::byte* first, Index offset) {
  T value;
  std::memcpy(&value, first + offset * Index{sizeof(T)}, sizeof value);
  return value;
}

/// Returns visit(Weight{}, Term{}). A bfloat16 is moved as the integer that has its bits.
template <class Visit>
void with_term_types(DType weight, CellKind kind, const Visit& visit) {
  if (kind == CellKind::int8) return visit(std::int8_t{}, std::int8_t{});
  if (weight == DType::int8) return visit(std::int8_t{}, std::int16_t{});
  visit(std::int16_t{}, std::int16_t{});
}

}  // namespace

Panels::Panels(const KernelSet& kernels, const CellKernel& kernel, DType weight,
               std::vector<Index> terms, Index column_stride)
    : kernels_(kernels),
      kernel_(kernel),
      type_(weight),
      terms_(std::move(terms)),
      cells_(std::ssize(terms_) / cell_terms(kernel.kind)),
      column_stride_(column_stride) {
  if (size_of(weight) != term_bytes(kernel.kind)) return;
  if (column_stride % cell_terms(kernel.kind) != 0) return;
  Index straight = 0;
  while (straight < std::ssize(terms_) && terms_[straight] == straight) ++straight;
  straight_cells_ = straight / cell_terms(kernel.kind);
}

double Panels::term_cycles(Index term_stride, Index column_stride) {
  return term_stride == 1 || column_stride == 1 ? 0.15 : 1;
}

template <class Weight, class Term>
void Panels::pack_panel(const std::byte* weight, Index columns, Cell* to) const {
  constexpr Index each = sizeof(Cell) / sizeof(Term);
  const Index width = round_up(columns, kernels_.cells->lanes);
  if (width > columns) std::fill_n(to, cells_ * width, 0);
  const bool aligned = reinterpret_cast<std::uintptr_t>(weight) % sizeof(Cell) == 0;
  const Index straight = aligned ? straight_cells_ : 0;
  if (straight > 0) {
    copy(kernels_.kernels.f32, reinterpret_cast<const float*>(weight), reinterpret_cast<float*>(to),
         {{straight, 1, width}, {columns, column_stride_ / each, 1}});
  }
  for (Index cell = straight; cell < cells_; ++cell) {
    std::array<const std::byte*, each> rows;
    for (Index at = 0; at < each; ++at) {
      const Index term = terms_[cell * each + at];
      rows[at] = term == filler ? nullptr : weight + term * Index{sizeof(Weight)};
    }
    Cell* const row = to + cell * width;
    const auto gather = [&](auto stride, auto is_whole) {
      for (Index column = 0; column < columns; ++column) {
        Cell bits = 0;
        for (Index at = 0; at < each; ++at) {
          if (!is_whole && rows[at] == nullptr) continue;
          const auto term = static_cast<Term>(element_at<Weight>(rows[at], column * stride));
          bits |= Cell{static_cast<std::make_unsigned_t<Term>>(term)} << at * 8 * sizeof(Term);
        }
        row[column] = bits;
      }
    };
    if (column_stride_ == 1 && each == 4) {
      kernels_.cells->interleave(rows.data(), row, columns);
    } else if (rows.back() == nullptr) {
      gather(column_stride_, std::false_type{});
    } else if (column_stride_ == 1) {
      gather(std::integral_constant<Index, 1>{}, std::true_type{});
    } else {
      gather(column_stride_, std::true_type{});
    }
  }
}

void Panels::pack(const void* weight, Range columns, std::byte* to) const {
  const CellSet& set = *kernels_.cells;
  for (Index done = 0; done < columns.size; done += set.nr) {
    const Index count = std::min(set.nr, columns.size - done);
    const Index vectors = ceil_div(count, set.lanes);
    auto* const summary = reinterpret_cast<Cell*>(to + done * column_bytes(cells_));
    Cell* const cells = summary + vectors * set.lanes;
    const Source first = Source(weight, type_) + (columns.first + done) * column_stride_;
    with_term_types(type_, kernel_.kind, [&]<class Weight, class Term>(Weight, Term) {
      pack_panel<Weight, Term>(first.data, count, cells);
    });
    kernel_.summarize(cells, cells_, vectors, summary);
  }
}

void Panels::unpack(const std::byte* from, Range columns, void* weight) const {
  const CellSet& set = *kernels_.cells;
  with_term_types(type_, kernel_.kind, [&]<class Weight, class Term>(Weight, Term) {
    constexpr Index each = sizeof(Cell) / sizeof(Term);
    for (Index column = 0; column < columns.size; ++column) {
      const Index start = column / set.nr * set.nr;
      const Index width = round_up(std::min(set.nr, columns.size - start), set.lanes);
      const std::byte* const panel = from + start * column_bytes(cells_);
      Weight* const to = static_cast<Weight*>(weight) + (columns.first + column) * column_stride_;
      for (Index term = 0; term < std::ssize(terms_); ++term) {
        if (terms_[term] == filler) continue;
        const Index cell = (1 + term / each) * width + column - start;
        to[terms_[term]] = static_cast<Weight>(element_at<Term>(panel, cell * each + term % each));
      }
    }
  });
}

}  // namespace faltung
