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

CellPanels::CellPanels(const KernelSet& kernels, const CellKernel& kernel, DType weight,
                       std::vector<Index> terms, Index column_stride, Groups groups)
    : kernels_(kernels),
      kernel_(kernel),
      type_(weight),
      terms_(std::move(terms)),
      cells_(std::ssize(terms_) / groups.count / cell_terms(kernel.kind)),
      column_stride_(column_stride),
      groups_(groups) {
  const Index each = cell_terms(kernel.kind);
  if (groups.count > 1 || size_of(weight) != term_bytes(kernel.kind) || cells_ == 0 ||
      terms_[1] == filler)
    return;
  Index even = 0;
  while (even < std::ssize(terms_) && terms_[even] == even * terms_[1]) ++even;
  even_cells_ = even / each;
}

double CellPanels::term_cycles(CellKind kind, Index term_stride, Index column_stride) {
  return term_stride == 1 || column_stride == 1 ? 0.2 * real(term_bytes(kind)) : 1;
}

template <class Weight, class Term>
void CellPanels::pack_columns(const std::byte* weight, const Index* terms, Index columns,
                              Rows<Cell> to) const {
  constexpr Index each = sizeof(Cell) / sizeof(Term);
  const bool aligned = reinterpret_cast<std::uintptr_t>(weight) % sizeof(Cell) == 0;
  Index done = 0;
  if (even_cells_ > 0 && terms[1] == 1 && aligned && column_stride_ % each == 0) {
    done = even_cells_;  // The weight consists of cells already, so they are only transposed.
    copy(kernels_.kernels.f32, reinterpret_cast<const float*>(weight),
         reinterpret_cast<float*>(to.data),
         {{done, 1, to.stride}, {columns, column_stride_ / each, 1}});
  } else if (even_cells_ > 0 && column_stride_ == 1 && each == 4) {
    done = even_cells_;
    const Index row = terms[1];
    kernels_.cells->interleave({.rows = {weight, weight + row, weight + 2 * row, weight + 3 * row},
                                .count = columns,
                                .pixels = done,
                                .step = 4 * row,
                                .to = to});
  }
  for (Index cell = done; cell < cells_; ++cell) {
    Interleaving pattern = {.count = columns, .to = {to.data + cell * to.stride}};
    bool is_whole = true;
    for (Index at = 0; at < each; ++at) {
      const Index term = terms[cell * each + at];
      pattern.rows[at] = term == filler ? nullptr : weight + term * Index{sizeof(Weight)};
      is_whole = is_whole && term != filler;
    }
    const auto gather = [columns, given = pattern](auto stride, auto has_all) {
      for (Index column = 0; column < columns; ++column) {
        Cell bits = 0;
        for (Index at = 0; at < each; ++at) {
          if (!has_all && given.rows[at] == nullptr) continue;
          // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number.
          const auto term = static_cast<Term>(element_at<Weight>(given.rows[at], column * stride));
          bits |= Cell{static_cast<std::make_unsigned_t<Term>>(term)} << at * 8 * sizeof(Term);
        }
        given.to.data[column] = bits;
      }
    };
    if (column_stride_ == 1 && each == 4 && groups_.count == 1) {
      kernels_.cells->interleave(pattern);
    } else if (!is_whole) {
      gather(column_stride_, std::false_type{});
    } else if (column_stride_ == 1) {
      gather(std::integral_constant<Index, 1>{}, std::true_type{});
    } else {
      gather(column_stride_, std::true_type{});
    }
  }
}

void CellPanels::pack(const void* weight, Range columns, std::byte* to) const {
  const CellSet& set = *kernels_.cells;
  const Index terms = cells_ * cell_terms(kernel_.kind);
  for (Index done = 0; done < columns.size; done += set.nr) {
    const Index count = std::min(set.nr, columns.size - done);
    const Index width = round_up(count, set.lanes);
    auto* const summary = reinterpret_cast<Cell*>(to + done * column_bytes(cells_));
    Cell* const cells = summary + width;
    if (width > count) std::fill_n(cells, cells_ * width, 0);
    for (Index group = 0; group < groups_.count; ++group) {
      const Source first = Source(weight, type_) +
                           ((columns.first + done) * column_stride_ + group * groups_.stride);
      with_term_types(type_, kernel_.kind, [&]<class Weight, class Term>(Weight, Term) {
        pack_columns<Weight, Term>(first.data, terms_.data() + group * terms, count / groups_.count,
                                   {cells + group * groups_.columns, width});
      });
    }
    kernel_.summarize(cells, cells_, width / set.lanes, summary);
  }
}

void CellPanels::unpack(const std::byte* from, Range columns, void* weight) const {
  const CellSet& set = *kernels_.cells;
  with_term_types(type_, kernel_.kind, [&]<class Weight, class Term>(Weight, Term) {
    constexpr Index each = sizeof(Cell) / sizeof(Term);
    for (Index column = 0; column < columns.size; ++column) {
      const Index start = column / set.nr * set.nr;
      const Index width = round_up(std::min(set.nr, columns.size - start), set.lanes);
      const std::byte* const panel = from + start * column_bytes(cells_);
      const Index group = groups_.count > 1 ? column / groups_.columns : 0;
      const Index* const terms = terms_.data() + group * cells_ * each;
      Weight* const to = static_cast<Weight*>(weight) + group * groups_.stride +
                         (columns.first + column - group * groups_.columns) * column_stride_;
      for (Index term = 0; term < cells_ * each; ++term) {
        if (terms[term] == filler) continue;
        const Index cell = (1 + term / each) * width + column - start;
        to[terms[term]] = static_cast<Weight>(element_at<Term>(panel, cell * each + term % each));
      }
    }
  });
}

}  // namespace faltung
