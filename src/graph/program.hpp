// A program: a network for inputs of one shape, as a list of actions on buffers. Immutable once
// it is made, and shared between threads.
#pragma once

#include <functional>
#include <variant>

#include "core/context.hpp"
#include "core/problem.hpp"
#include "graph/slot.hpp"
#include "kernels/operator_set.hpp"

namespace faltung::graph {

struct Buffer {
  enum class Kind : std::uint8_t { constant, arena, input, output };

  Kind kind = Kind::arena;
  std::size_t position = 0;  ///< The offset in the arena, or the number of the input or output.
  const void* data = nullptr;
  std::shared_ptr<const void> owner{};

  // For the arena: its size, and the first and the last action that touch it.
  std::size_t bytes = 0;
  int first = -1;
  int last = -1;
};

/// The memory and the threads of one run.
struct Frame {
  std::span<const Buffer> buffers;
  std::byte* arena = nullptr;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  const KernelSet* kernels = nullptr;
  int threads = 1;
  Context context;

  /// Under this thread's options.
  explicit Frame(std::span<const Buffer> all);

  /// Null for no place.
  template <class T = void>
  T* at(Place place) const {
    return static_cast<T*>(address(place));
  }

  template <class T>
  const OperatorKernels<T>& operators() const {
    if constexpr (std::same_as<T, float>) {
      return kernels->operators->f32;
    } else {
      return kernels->operators->f64;
    }
  }

 private:
  void* address(Place place) const;
};

using Action = std::function<void(const Frame&)>;
using AnyProblem = std::variant<std::monostate, ConvProblem, MatmulProblem>;

/// The actions of one node.
struct Step {
  std::size_t end = 0;  ///< They start where the step before ends.
  StepProfile description;
  AnyProblem problem;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Action> actions;
  std::vector<Step> steps;
  std::vector<Slot> outputs;
  std::size_t arena_bytes = 0;
};

/// Takes the actions of operators. The same code of an operator thus finds its result's shape,
/// computes it from constants, or becomes a part of a program.
class Emitter {
 public:
  enum class Mode : std::uint8_t {
    dry,       ///< Drops them.
    eager,     ///< Runs them at once.
    deferred,  ///< Adds them to the program.
  };

  explicit Emitter(Mode mode) : mode_(mode) {}

  /// Whether there is no need for an action that writes `result`.
  bool skips(const Slot& result) const { return mode_ == Mode::dry || result.count() == 0; }

  Slot add(const Buffer& buffer, DType type, const Dims& shape, const Dims& strides);
  Slot constant(const Tensor& tensor);
  Slot scalar(double value, DType type) { return constant(Tensor::scalar(value, type)); }
  Slot temporary(DType type, const Dims& shape, const Order& order);
  Slot temporary(DType type, const Dims& shape) {
    return temporary(type, shape, plain_order(shape.size()));
  }
  Slot temporary_like(const Slot& slot) { return temporary(slot.type, slot.shape, slot.order()); }

  /// `touched` is all that the action reads or writes.
  void emit(std::initializer_list<Place> touched, Action action);

  /// Of a constant, or of an eager emitter's temporary.
  Tensor tensor(const Slot& slot) const;

  Program program;
  AnyProblem problem;  ///< The latest.
  std::size_t temporary_bytes = 0;

 private:
  Mode mode_;
};

}  // namespace faltung::graph
