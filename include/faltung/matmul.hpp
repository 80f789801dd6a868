// The matrix product, with the meaning of numpy.matmul: leading axes broadcast, and an operand
// with one axis is a row on the left and a column on the right.
#pragma once

#include <memory>
#include <optional>

#include "faltung/array.hpp"
#include "faltung/explain.hpp"
#include "faltung/fused.hpp"

namespace faltung {

struct MatmulParams {
  Bias bias{};  ///< A bias that is an array holds one value for each column of the result.
  Activation activation{};
  Scale scale{};
};

/// The arrays of one call besides its factors.
struct MatmulArrays {
  /// The residual is added before the activation. It broadcasts to the result's shape.
  std::optional<View> residual{};
  /// If this is given, the result is written here. It may overlap the other operands.
  std::optional<MutableView> out{};
  Blend blend{};
};

/// Returns the result, or an empty Array if it went to `arrays.out`.
Array matmul(const View& a, const View& b, const MatmulParams& params = {},
             const MatmulArrays& arrays = {});

/// Returns what matmul() would do with these arguments. It reads no data and computes nothing.
Explanation explain_matmul(const View& a, const View& b, const MatmulParams& params = {},
                           const MatmulArrays& arrays = {});

/// A layer that computes input x weight^T, as torch.nn.Linear does. It has its own copy of the
/// (out, in) weight and the bias, packed once for the kernels. Any number of threads may call it.
/// Copies share their state. A layer that was moved from throws ValueError until another is
/// assigned to it.
class Linear {
 public:
  explicit Linear(const View& weight, const MatmulParams& params = {});

  /// Returns the result, or an empty Array if it went to `arrays.out`.
  Array operator()(const View& input, const MatmulArrays& arrays = {}) const;
  Explanation explain(const View& input, const MatmulArrays& arrays = {}) const;

  /// Returns the size of the layer's copies, and of the packed forms that calls have asked for. The
  /// layer keeps at most four packed forms.
  std::size_t held_bytes() const;

  /// These return the layer's own copies, which are dense, and valid while the layer lives.
  View weight() const;
  const MatmulParams& params() const;

 private:
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace faltung
