// The functions by which operators emit steps. Each takes its result first, and
// operands of any strides: where a kernel needs others, it goes through a temporary.
#pragma once

#include "graph/emitter.hpp"

namespace faltung::graph {

/// Broadcasts, and converts the type.
void copy(Emitter& emitter, const Slot& to, const Slot& from);

/// For equal counts, in the order in which the last axis runs fastest.
void copy_reshaped(Emitter& emitter, const Slot& to, const Slot& from);

/// The slot itself if it has this type and lies in this order without gaps; otherwise a copy.
Slot arranged(Emitter& emitter, const Slot& slot, DType type, const Order& order);

/// `to` has the shape of `from`, with the axes of the indices in place of `axis`. An index out of
/// range makes the run throw ValueError.
void gather(Emitter& emitter, const Slot& to, const Slot& from, int axis, const Slot& indices);

/// The operands broadcast. Integers are computed in 64 bits.
void map(Emitter& emitter, const Slot& to, Map function, const std::vector<Slot>& operands,
         Activation activation = {});

/// Into a new temporary of the first operand's type, and of its layout if it has the full shape.
Slot mapped(Emitter& emitter, Map function, const std::vector<Slot>& operands);

/// Folds the axes along which `to` has size 1. The rest of this file takes float32 and float64.
void reduce(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, double scale = 1);

/// Likewise, but gives the position along `axis` of the largest or least element.
void find_extreme(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis,
                  bool last);

struct RowStatistics {
  Scaling kind;
  int first_axis;  ///< A row is these axes.
  int end_axis;
  double epsilon = 0;
  Slot gain{};  ///< Both have a row's shape; a softmax has neither.
  Slot shift{};
};
void scale_rows(Emitter& emitter, const Slot& to, const Slot& from, const RowStatistics& how);

/// How the positions along one axis of a result are made of those of its source.
struct Taps {
  int axis = 0;
  std::vector<Index> starts{0};  ///< Of each position's taps, and their end.
  std::vector<Index> sources{};
  std::vector<double> weights{};  ///< Without any, a position is the largest of its taps.
  double outside = 0;             ///< For a position that has none.

  /// The entry at `first` stands for `count` positions, each `step` further along the source, so
  /// that the table of a pool need not grow with its input.
  struct Run {
    Index first = 0;
    Index count = 1;
    Index step = 0;
  } run{};

  void end_position() { starts.push_back(std::ssize(sources)); }
  Index size() const { return (std::ssize(starts) - 1) + (run.count - 1); }
};

/// One axis after another.
void resample(Emitter& emitter, const Slot& to, const Slot& from, std::vector<Taps> axes);

}  // namespace faltung::graph
