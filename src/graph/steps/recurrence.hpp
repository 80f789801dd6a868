// The step that holds the time loop of an RNN, a GRU or an LSTM.
#pragma once

#include "graph/slot.hpp"

namespace faltung::graph {

enum class Cell : std::uint8_t {
  plain,
  gru,              ///< The reset gate scales the state, before its product.
  gru_reset_after,  ///< The reset gate scales the product, as in PyTorch.
  lstm,
};

constexpr Index gates_of(Cell cell) { return cell == Cell::plain ? 1 : cell == Cell::lstm ? 4 : 3; }

struct GateFunction {
  /// The kernels have the first three.
  enum class Kind : std::uint8_t {
    sigmoid,
    tanh,
    relu,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus
  };

  Kind kind = Kind::tanh;
  double alpha = 0;
  double beta = 0;
};

/// All arrays are dense. The output is (steps + 2, directions, batch, hidden): each time step's
/// result, and then the state h and the cell c, which the step finds there and leaves there. The
/// inputs are:
///
///   0. The inputs' products plus the biases, (steps, batch, directions, gates x hidden). They are
///      overwritten.
///   1. The recurrent weights, (directions, gates x hidden, hidden).
///   2. An LSTM's peepholes, (directions, 3 x hidden), or the bias that the reset gate of a
///      gru_reset_after scales, (directions, hidden). It is optional.
///   3. Each sequence's length, as int64. It is optional.
struct RecurrenceStep {
  struct Direction {
    bool is_reverse = false;
    std::array<GateFunction, 3> functions{};  ///< ONNX calls them f, g and h.
  };

  DType type;
  Cell cell;
  Index steps;
  Index batch;
  Index hidden;
  std::vector<Direction> directions;
  std::optional<double> clip;  ///< It bounds what goes into a gate's function.
  bool couples_gates;          ///< An LSTM's forget gate is then 1 minus its input gate.
};

}  // namespace faltung::graph
