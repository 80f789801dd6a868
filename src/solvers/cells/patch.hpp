// The copy of the input that a box of outputs reads. It has its channels last, its padding written
// out, and the type that a kernel on cells takes.
#pragma once

#include "solvers/cells/layer.hpp"

namespace faltung {

/// How the input's elements become a kernel's terms.
struct Recoding {
  DType from;
  Index bytes;  ///< A term has so many.
  int flip;     ///< It is 0x80 if a byte changes its signedness, which moves its value by 128.

  Recoding(DType input, Index size, bool signed_bytes)
      : from(input),
        bytes(size),
        flip(is_byte(input) && signed_bytes != (input == DType::int8) ? 0x80 : 0) {}

  bool changes() const { return flip != 0 || bytes != size_of(from); }

  /// Returns the term that stands for the input's zero point.
  std::int32_t zero(const Operands& operands) const {
    return operands.quantization->input_zero + (from == DType::int8 ? flip : -flip);
  }
};

class CellPatch {
 public:
  /// These lead from the box to the patch. Where the windows skip much of the input, they lie side
  /// by side in the patch, each with a copy of its taps.
  PerPixelAxis<Window> windows;
  PixelStrides strides;

  /// The patch serves boxes up to these sizes. If `joins_taps` is set, the taps of a row must be
  /// neighbours.
  CellPatch(const ConvProblem& p, Index channels, const BoxSizes& box, const Recoding& recoding,
            bool joins_taps = false);

  /// Returns the size, with room for a kernel to read a vector past the end.
  Index bytes() const { return round_up(elements() * recoding_.bytes, 64) + 64; }
  Index elements() const { return windows[0].input * strides.pixel[0]; }

  /// Returns the cycles of fill() for a whole box.
  double cycles(const ConvProblem& p, double vector_bytes) const;

  /// Copies these channels of what `box` reads. A smaller box leaves the rest as it was.
  void fill(const ConvProblem& p, const KernelSet& kernels, const Operands& operands,
            Range channels, const Box& box, std::byte* to) const;

 private:
  Recoding recoding_;
  PerPixelAxis<bool> unrolled_{};
};

}  // namespace faltung
