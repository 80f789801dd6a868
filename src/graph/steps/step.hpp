// A step of a program is plain data: the places that it reads and writes, and one operation. So a
// program can be printed, tested and rewritten. run_step() turns a step into calls of kernels.
#pragma once

#include <memory>
#include <variant>

#include "api/prepared.hpp"
#include "core/problem.hpp"
#include "faltung/errors.hpp"
#include "graph/steps/attention.hpp"
#include "graph/steps/fourier.hpp"
#include "graph/steps/nest.hpp"
#include "graph/steps/random_source.hpp"
#include "graph/steps/recurrence.hpp"
#include "graph/steps/sampling.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::graph {

/// Copies its input, and converts the type. The nest's operands are the output and the input.
struct CopyStep {
  Nest nest;
  DType to;
  DType from;
};

/// Copies the elements of its first input that the second, of int64, names along one axis. The
/// nest's operands are the output, the source and the indices.
struct GatherStep {
  Nest nest;
  DType type;
  Index axis_size;    ///< An index must lie within this size.
  Index axis_stride;  ///< Each unit of an index moves the source by this stride.
};

/// Does the reverse of a GatherStep, on an output that has been written before. The nest's operands
/// are the updates, the output and the indices.
struct ScatterStep {
  Nest nest;
  DType type;
  Index axis_size;
  Index axis_stride;
  std::optional<Fold> fold;  ///< Without a fold, an update replaces what is there.
};

/// Computes a function of three inputs of one type, element by element. The nest's operands are
/// the output and the inputs.
struct MapStep {
  Nest nest;
  DType type;
  Map function;
  Activation activation;
};

constexpr bool compares(Map function) {
  return function >= Map::equal && function <= Map::less_equal;
}

/// Works like a MapStep, for any type and without rounding. A comparison gives bool, and the first
/// input of a selection is bool.
struct ExactMapStep {
  Nest nest;
  DType type;
  Map function;
};

/// Turns the pairs of contiguous rows; see Rotation. The nest walks the rows of the output, the
/// input, the cosines and the sines.
struct RotateStep {
  Nest nest;
  DType type;
  Index pairs;
  bool interleaved;
};

/// Each output is `scale` times the fold of `count` inputs that lie `stride` apart. The nest's
/// operands are the input and the output.
struct ReduceStep {
  Nest nest;
  DType type;
  Fold fold;
  Index count;
  Index stride;
  double scale;
};

/// Works like a ReduceStep, but gives the position of the least or the greatest input, as int64.
struct ArgExtremeStep {
  Nest nest;
  DType type;
  Fold fold;
  Index count;
  Index stride;
  bool takes_last;  ///< If this is set, the last of equal inputs wins, and not the first.
};

/// Gives the positions, as int64, of the `wanted` greatest or least of `count` inputs, the best
/// first. The nest's operands are the input and the output.
struct TopStep {
  Nest nest;
  DType type;
  Fold fold;
  CopyAxis axis;  ///< It has the count, and the strides of the input and the output.
  Index wanted;
};

enum class Cumulation : std::uint8_t { sum, product, log_sum_exp };

/// Folds each prefix of an axis. The nest's operands are the input and the output.
struct CumulateStep {
  Nest nest;
  DType type;
  Cumulation kind;
  CopyAxis axis;
};

/// Fills a dense output with numbers that are uniform from 0 to below 1.
struct RandomStep {
  DType type;
  Index count;
  std::shared_ptr<RandomSource> source;
};

/// Scales contiguous rows by their own statistics. The second and third inputs are a gain and a
/// shift. The nest walks the rows of the output and of the first input.
struct NormalizeStep {
  Nest nest;
  DType type;
  Scaling kind;
  Index width;
  double epsilon;
};

/// The taps of each position along a resampled axis; see Resampling.
struct TapTable {
  std::vector<Index> starts;
  std::vector<Index> offsets;
  std::vector<float> single_weights;  ///< Only the weights of the step's type are filled in.
  std::vector<double> double_weights;
  double outside;
  bool selects;  ///< Each position is a copy of one tap.
};

/// Pools or resizes along one axis. The nest's operands are the output, the input and the table.
struct ResampleStep {
  Nest nest;
  DType type;
  std::shared_ptr<const TapTable> table;
  Index first_entry;

  /// Tells what the nest's innermost axis is.
  enum class Lanes : std::uint8_t {
    across,   ///< It is contiguous, and is not the resampled axis.
    sliding,  ///< It is the resampled axis. All positions have one entry, and lie 1 or 2 apart.
    single,   ///< It is anything, and each element is formed by itself.
  } lanes;
};

/// Pools or resizes along the innermost axis and one other. The `rows` form whole rows of the
/// input's width, a few at a time, which stay in L1 until the parts have formed the output's from
/// them.
struct ResampleTwiceStep {
  static constexpr Index buffer_bytes = 16 << 10;

  /// A range of the output's row. If `step` is 0, each position has an entry of its own. Otherwise
  /// all have the first, each `step` further along the source.
  struct Part {
    Range positions;
    Index entry;
    Index step;
  };

  ResampleStep rows;  ///< Its nest leaves out the innermost axis.
  Index width;
  std::shared_ptr<const TapTable> table;
  std::vector<Part> parts;
};

/// Dequantizes those of its two inputs that are bytes, applies a function, and quantizes the result
/// if that is bytes. The further inputs are a scale and a zero point for the output and for each of
/// the two. The nest's operands are those three.
struct QuantizeStep {
  Nest nest;
  std::array<DType, 3> types;
  Map function;  ///< The identity reads only the first input. Any other gives bytes.
  Activation activation;
};

/// Finds the scale and the zero point with which uint8 covers a dense input and 0. It writes them
/// one after the other.
struct RangeStep {
  Index count;
};

/// Copies a dense bias of int32, and refuses one with which a sum of the given size could overflow.
struct CheckBiasStep {
  Index count;
  double largest_sum;
};

/// Replaces each byte of its first input by its entry in the second. The nest's operands are the
/// output and the first input.
struct LookUpStep {
  Nest nest;
};

/// A convolution or a product, which goes through the planner as any call does. Its inputs are the
/// input, the weight, the bias, the residual and the scale, and for integers the shift and the
/// input's zero point.
template <class Problem>
struct PlannedStep {
  Problem problem;
  std::shared_ptr<Prepared> layer;  ///< If there is one, it supplies the weight.
  Quantization quantization{};
};

using ConvStep = PlannedStep<ConvProblem>;
using MatmulStep = PlannedStep<MatmulProblem>;

/// To add an operation, list its struct here, and overload run() and describe() for it.
using Operation = std::variant<CopyStep, GatherStep, ScatterStep, MapStep, ExactMapStep, RotateStep,
                               ReduceStep, ArgExtremeStep, TopStep, CumulateStep, RandomStep,
                               NormalizeStep, ResampleStep, ResampleTwiceStep, SampleStep,
                               RegionStep, FourierStep, AttentionStep, RecurrenceStep, QuantizeStep,
                               RangeStep, CheckBiasStep, LookUpStep, ConvStep, MatmulStep>;

inline constexpr std::size_t most_step_inputs = 8;
using StepInputs = std::array<Place, most_step_inputs>;

struct Step {
  Place output;
  StepInputs inputs;  ///< Those that the operation does not take name no buffer.
  Operation operation;
};

/// A step throws this for an element that it cannot take, such as an index out of range. The run
/// adds the node's name.
class BadElement : public ValueError {
 public:
  using ValueError::ValueError;
};

}  // namespace faltung::graph
