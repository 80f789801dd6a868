// The usual packers for A and B. They are made of the strided copies that copy.cpp compiles.
#pragma once

#include "kernels/stored.hpp"

namespace faltung::FALTUNG_ISA {

struct Assign;
struct Add;

/// A strided copy, which copy.cpp instantiates for each conversion to the type of the sums.
template <class From, class To, class Put>
void copy(const void* from, void* to, const CopyAxis* axes, int rank);

extern const PerType<Copies> copies;

/// Copies some of a block's lines, which are rows of A or columns of B. The terms of each are put
/// `term_stride` apart.
template <class Stored, class T>
void pack_lines(const PackBlock<T>& block, CopyAxis panels, CopyAxis lines, Index term_stride) {
  CopyAxis axes[] = {block.repeat, panels, lines, {}, {}, {}, {}};
  for (int axis = 3; axis >= 0; term_stride *= block.terms[axis--].size)
    axes[3 + axis] = {block.terms[axis].size, block.terms[axis].stride, term_stride};
  copy<Stored, T, Assign>(block.from, block.to, axes, 7);
}

/// Packs A so that each row is contiguous.
template <class Stored, class T = SumType<Stored>>
void pack_rows(const PackBlock<T>& block) {
  pack_lines<Stored>(block, {}, {block.lines.size, block.lines.stride, block.width}, 1);
}

/// Packs B into panels, each of which is stored term after term. The last panel may have unwritten
/// columns.
template <class Stored, class T = SumType<Stored>>
void pack_panels(const PackBlock<T>& block) {
  const auto* const first = static_cast<const Stored*>(block.from);
  const Index width = block.width;
  const Index whole = block.lines.size / width;
  const CopyAxis panels = {whole, width * block.lines.stride, block.panel};
  const auto [depth, term_stride] = block.terms[0];
  const bool is_matrix = block.terms[1].size * block.terms[2].size * block.terms[3].size == 1;

  // If B's rows are contiguous, a few of them at a time are read in the order of memory.
  constexpr Index band_rows = 8;
  const Index band = is_matrix && block.lines.stride == 1 && whole > 1 ? band_rows : depth;
  PackBlock<T> part = block;
  for (Index done = 0; whole > 0 && done < depth; done += band) {
    part.from = first + done * term_stride;
    part.to = block.to + done * width;
    part.terms[0].size = min(band, depth - done);
    pack_lines<Stored>(part, panels, {width, block.lines.stride, 1}, width);
  }
  if (const Index rest = block.lines.size - whole * width; rest > 0) {
    part.from = first + whole * panels.from;
    part.to = block.to + whole * panels.to;
    part.terms[0].size = depth;
    pack_lines<Stored>(part, {}, {rest, block.lines.stride, 1}, width);
  }
}

}  // namespace faltung::FALTUNG_ISA
