// Declares the functions by which operators emit steps. Each takes its result first, and operands
// of any strides: where a kernel needs other strides, the data goes through a temporary.
#pragma once

#include "graph/emitter.hpp"

namespace faltung::graph {

/// Copies `from`, which it broadcasts and converts to the type of `to`.
void copy(Emitter& emitter, const Slot& to, const Slot& from);

/// Copies between shapes with equally many elements, in row-major order.
void copy_reshaped(Emitter& emitter, const Slot& to, const Slot& from);

/// Returns the slot itself if it has this type and lies in this order without gaps, and otherwise a
/// copy that does.
Slot arranged(Emitter& emitter, const Slot& slot, DType type, const Order& order);

/// Returns the slot itself if it has this type, and otherwise a copy that has, in the same layout.
Slot cast_to(Emitter& emitter, const Slot& slot, DType type);

/// `to` has the shape of `from`, with the axes of the indices in place of `axis`. An index out of
/// range makes the run throw ValueError.
void gather(Emitter& emitter, const Slot& to, const Slot& from, int axis, const Slot& indices);

/// `to` has the shape of the indices, and each takes the place of its own position along `axis`.
void gather_elements(Emitter& emitter, const Slot& to, const Slot& from, int axis,
                     const Slot& indices);

/// Writes the updates where gather_elements() would read them. With a fold, it combines them with
/// what is there, and then does not take the halves.
void scatter(Emitter& emitter, const Slot& to, const Slot& updates, int axis, const Slot& indices,
             std::optional<Fold> fold = {});

/// Folds each prefix of the axis. This function and the next take any type but the halves.
void cumulate(Emitter& emitter, const Slot& to, Cumulation kind, const Slot& from, int axis);

/// Finds the positions of the greatest or the least elements, as many as `to` has along the axis.
void find_top(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis);

/// Returns a temporary of float32 or float64 whose elements each run draws anew, from 0 to below 1.
Slot draw_uniform(Emitter& emitter, DType type, const Dims& shape,
                  std::shared_ptr<RandomSource> source);

/// Applies a function element by element. The operands broadcast, and integers wrap around.
void map(Emitter& emitter, const Slot& to, Map function, const std::vector<Slot>& operands,
         Activation activation = {});

/// Maps into a new temporary, and returns it. The temporary has the first operand's type, and its
/// layout too if that operand has the full shape. For a selection, that goes for the second.
Slot mapped(Emitter& emitter, Map function, const std::vector<Slot>& operands);

/// A tensor of float32, or one of bytes with its scale. Its zero point may be left out.
struct Quantized {
  Slot values;
  Place scale{};
  Place zero{};
};

/// Works as map() does on the real numbers that one or two operands stand for; see QuantizeStep.
void requantize(Emitter& emitter, const Quantized& to, Map function,
                const std::vector<Quantized>& operands, Activation activation = {});

/// Returns the scale and the zero point of DynamicQuantizeLinear.
std::pair<Slot, Slot> fit_range(Emitter& emitter, const Slot& from);

/// Returns a copy of a bias of int32. The run fails if a sum of this size could overflow with it.
Slot checked_bias(Emitter& emitter, const Slot& bias, double largest_sum);

/// Replaces each byte by one of the 256 in the table.
void look_up(Emitter& emitter, const Slot& to, const Slot& table, const Slot& from);

/// Turns pairs of elements of the last axis by the angles, which broadcast along the other axes. A
/// pair is two neighbours if they are `interleaved`, and otherwise one from each half.
void rotate(Emitter& emitter, const Slot& to, const Slot& from, const Slot& cosines,
            const Slot& sines, bool interleaved);

/// Reduces the axes along which `to` has size 1. This function and those below it take only float32
/// and float64.
void reduce(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, double scale = 1);

/// Finds the position along `axis` of the greatest or the least element. `last` picks the last of
/// equal ones.
void find_extreme(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis,
                  bool last);

struct RowStatistics {
  Scaling kind;
  int first_axis;  ///< A row spans the axes from this one to before `end_axis`.
  int end_axis;
  double epsilon = 0;
  Slot gain{};  ///< The gain and the shift have a row's shape. A softmax has neither.
  Slot shift{};
};
void scale_rows(Emitter& emitter, const Slot& to, const Slot& from, const RowStatistics& how);

/// Describes how each position along one axis of a result is made from positions of its source.
struct Taps {
  int axis = 0;
  std::vector<Index> starts{0};  ///< Position i has the taps from starts[i] to starts[i + 1].
  std::vector<Index> sources{};
  std::vector<double> weights{};  ///< Without weights, a position is the largest of its taps.
  double outside = 0;             ///< A position without taps gets this value.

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

/// Resamples along one axis after another. It takes bytes too, if it only selects among them.
void resample(Emitter& emitter, const Slot& to, const Slot& from, std::vector<Taps> axes);

}  // namespace faltung::graph
