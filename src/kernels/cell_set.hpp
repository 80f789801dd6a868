// The kernels that multiply narrow numbers, and those that move and convert bytes.
//
// A *cell* is the 32 bits that a dot-product instruction takes for one lane: four bytes, or two
// numbers of 16 bits. The instruction multiplies two cells term by term, and adds the products to
// the lane's sum. So one tile serves every such instruction. Integer sums wrap around, and never
// saturate.
#pragma once

#include "core/quantization.hpp"
#include "kernels/arguments.hpp"
#include "runtime/cpu.hpp"

namespace faltung {

using Cell = std::uint32_t;

struct IntegerStage;

/// C = A B, for one panel of B. A row of A consists of `run_count` runs of `run_cells` cells, and
/// run r of row i starts at the byte a + rows[i] + runs[r].
struct CellProduct {
  const std::byte* a;
  const Index* rows;
  Index row_count;
  const Index* runs;
  Index run_count;
  Index run_cells;

  const Cell* b;  ///< For each cell of a row of A, it has `vectors` vectors.
  Index vectors;
  Rows<Cell> c;
  bool accumulate = false;  ///< Only sums of float32 can be added to what C holds.

  /// Unless it is null, the sums go through this stage and not into C. It must give bytes, and have
  /// no shift.
  const IntegerStage* stage = nullptr;

  /// The kernel prefetches so many bytes from here into L2, but at most a cache line in each step.
  const std::byte* prefetch = nullptr;
  Index prefetch_bytes = 0;
};

/// Makes cells from up to four rows of pixels. Byte j of a pixel's cell i is byte i of that pixel
/// in rows[j], XORed with `flip`. Whole vectors of cells are written.
struct Interleaving {
  const std::byte* rows[4] = {};
  Index count = 0;  ///< A pixel has so many bytes, at most those of a vector.
  Index pixels = 1;
  Index step = 0;
  int flip = 0;

  /// This cell supplies the bytes of a row that is null, and fills so many further pixels.
  Cell padding = 0;
  Index before = 0;
  Index after = 0;
  Rows<Cell> to;
};

enum class CellKind : std::uint8_t { int8, int16, bfloat16 };

/// The record of one dot-product instruction, or of its imitation by several others.
struct CellKernel {
  const char* name;
  bool Cpu::*needs;  ///< It is null if every CPU of the instruction set can run the kernel.
  CellKind kind;
  bool signed_bytes;  ///< The bytes of A are signed. Those of B always are.
  double cost;        ///< A step takes as long as so many multiply-adds of float32.

  void (*multiply)(const CellProduct&);

  /// This is for depthwise filters: each column has cells of A of its own, and a run is the vectors
  /// that hold one cell for each.
  void (*filter)(const CellProduct&);

  /// Writes what a panel's columns must be known by: the sums of their integers, or in the first
  /// cell the result of least_bfloat16().
  void (*summarize)(const Cell* panel, Index cells, Index vectors, Cell* summary);

  /// The instructions for bfloat16 flush subnormal numbers to zero. This kernel does not.
  void (*multiply_gradually)(const CellProduct&);
};

/// Takes a block of sums through the stage of core/quantization.hpp. The output may lie over the
/// sums, if its rows start where theirs do.
struct IntegerStage {
  Rows<const Cell> sums;
  bool sums_are_floats = false;  ///< They are whole numbers of float32, and not int32.
  Index rows;
  Index columns;

  /// The following arrays have a value for each column if this is 1, and one for all if it is 0.
  Index step;
  const std::int32_t* bias;  ///< It may be null, and so may `shift`.
  const float* scale;
  const float* shift;

  /// Unless this is null, `zero` times the sum of each column's weights is taken off its sums.
  const std::int32_t* weight_sums;
  std::int32_t zero;

  const Quantization* quantization;
  Activation activation;
  DType type;
  Rows<const std::byte>
      residual;  ///< It may be null. Its stride counts bytes, as that of `to` does.
  Rows<std::byte> to;
};

/// Winograd's F(4x4, 3x3) on integers, which has 36 points.
struct IntegerTile {
  static constexpr int outputs = 4;
  static constexpr int points = 6;

  /// The sums of so many channels of signed bytes are below 2^25, and so can be told from 576 times
  /// their value modulo 2^32.
  static constexpr Index most_channels = 224;
};

struct Extremes {
  float least;
  float greatest;
};

struct CellSet {
  Index lanes;
  Index nr;  ///< A whole panel has so many columns.
  Index mr;

  /// Of the records of one kind, the first that the CPU can run is the best.
  const CellKernel* kernels;
  Index kernel_count;

  /// Copies a matrix of bytes, each XORed with `flip`. The second also widens them to 16 bits.
  void (*copy_bytes)(const void* from, void* to, CopyAxis rows, CopyAxis columns, int flip);
  void (*widen_bytes)(const void* from, void* to, CopyAxis rows, CopyAxis columns, int flip);

  void (*interleave)(const Interleaving&);
  void (*finish)(const IntegerStage&);

  /// Returns the bits of the least size among those that are not 0, or 0xffff if there is none.
  unsigned (*least_bfloat16)(const void* values, Index count);

  /// Transforms a tile of unsigned bytes, less 128. It takes whole vectors of 16-bit channels, so
  /// it reads and writes past `channels`.
  void (*to_points)(const std::byte* tile, Index row_step, Index pixel_step, Index channels,
                    Rows<std::int16_t> points);

  /// Transforms the sums of a tile back, and adds up those of its `chunks` of channels, whose
  /// points follow each other.
  void (*from_points)(Rows<const Cell> points, Index chunks, Index vectors, Cell* to,
                      Index row_step, Index pixel_step);

  /// These are ONNX's QuantizeLinear and DequantizeLinear, for uint8 and int8. NaN becomes the
  /// lowest number.
  void (*quantize)(const float* from, void* to, Index count, float scale, Rounding);
  void (*dequantize)(const void* from, float* to, Index count, float scale, int zero,
                     bool is_signed);

  /// Returns the extremes of these numbers and 0. It passes over NaN.
  Extremes (*extremes)(const float* values, Index count);

  /// Replaces each byte by its entry in a table of 256.
  void (*look_up)(const void* from, void* to, Index count, const void* table);

  /// Writes the greatest of the bytes at `taps` offsets, for each of `count` neighbours.
  void (*greatest_bytes)(const void* from, const Index* offsets, Index taps, void* to, Index count,
                         bool is_signed);
};

}  // namespace faltung
