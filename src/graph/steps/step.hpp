// A step of a program is plain data: the places that it reads and writes, and one operation. So a
// program can be printed, tested and rewritten. run_step() turns a step into calls of kernels.
#pragma once

#include <memory>
#include <variant>

#include "api/prepared.hpp"
#include "core/problem.hpp"
#include "graph/steps/nest.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::graph {

/// Copies its input, and converts the type. The nest's operands are the output and the input.
struct CopyStep {
  Nest nest;
  DType to;
  DType from;
};

/// Copies the slices of its first input that the second, a list of int64, names. The nest's
/// operands are the output, the source and the list.
struct GatherStep {
  Nest nest;
  DType type;
  Index indices;      ///< The list has so many indices.
  Index axis_size;    ///< An index must lie within this size.
  Index axis_stride;  ///< Each unit of an index moves the source by this stride.
};

/// Computes a function of three inputs of one type, element by element. The nest's operands are
/// the output and the inputs.
struct MapStep {
  Nest nest;
  DType type;
  Map function;
  Activation activation;
  bool in_vectors;  ///< If this is false, the function is exact, and takes one element at a time.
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
};

/// Pools or resizes along one axis. The nest's operands are the output, the input and the table.
struct ResampleStep {
  Nest nest;
  DType type;
  std::shared_ptr<const TapTable> table;
  Index first_entry;
  bool in_vectors;  ///< The nest's innermost axis is contiguous, and is not the resampled one.
};

/// A convolution or a product, which goes through the planner as any call does. Its inputs are the
/// input, the weight, the bias, the residual and the scale.
template <class Problem>
struct PlannedStep {
  Problem problem;
  std::shared_ptr<Prepared> layer;  ///< It is null unless the weight is packed ahead.
};

using ConvStep = PlannedStep<ConvProblem>;
using MatmulStep = PlannedStep<MatmulProblem>;

/// To add an operation, list its struct here, and overload run() and describe() for it.
using Operation = std::variant<CopyStep, GatherStep, MapStep, ReduceStep, ArgExtremeStep,
                               NormalizeStep, ResampleStep, ConvStep, MatmulStep>;

struct Step {
  Place output;
  std::array<Place, 5> inputs;  ///< Those that the operation does not take name no buffer.
  Operation operation;
};

}  // namespace faltung::graph
