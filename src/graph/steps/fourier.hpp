// The step of the discrete Fourier transform, for any length.
#pragma once

#include <memory>

#include "graph/slot.hpp"

namespace faltung::graph {

class Emitter;
struct FourierTables;

enum class Transform : std::uint8_t {
  forward,
  inverse,
  inverse_of_half,  ///< The input is the first half of the spectrum of a real signal.
};

/// The input and the output are dense, (lines, positions, parts), with 1 part for a real number and
/// 2 for a complex one. The input is cut or padded to `length`. The output may end early.
struct FourierStep {
  DType type;
  Transform transform;
  Index length;
  Dims from;
  Dims to;
  std::shared_ptr<const FourierTables> tables;
};

void fourier(Emitter& emitter, const Slot& to, const Slot& from, Index length, Transform transform);

}  // namespace faltung::graph
