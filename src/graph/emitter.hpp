// An emitter takes the steps of operators. Its mode decides what becomes of them, so one function
// for an operator can find its result's shape, compute it from constants, or add to a program.
#pragma once

#include "core/function_ref.hpp"
#include "graph/program.hpp"

namespace faltung::graph {

class Emitter {
 public:
  enum class Mode : std::uint8_t {
    dry,       ///< The steps are dropped.
    eager,     ///< The steps run at once.
    deferred,  ///< The steps are added to the program.
  };

  /// An eager emitter that is a part of each run `recurs`, and takes its memory from the pool.
  explicit Emitter(Mode mode, bool recurs = false) : mode_(mode), recurs_(recurs) {}

  /// Returns whether there is no need for a step that writes `result`.
  bool skips(const Slot& result) const { return mode_ == Mode::dry || result.count() == 0; }

  Slot add(const Buffer& buffer, DType type, const Dims& shape, const Dims& strides);
  Slot constant(const Tensor& tensor);
  Slot scalar(double value, DType type) { return constant(Tensor::scalar(value, type)); }
  Slot integer(Index value) { return constant(Tensor::of({value})).split({}); }

  /// Returns a dense constant that fill(data) writes. A dry emitter does not call that.
  Slot table(DType type, const Dims& shape, FunctionRef<void(void*)> fill);

  /// Does the same with numbers that it then converts to the type.
  Slot table_of_reals(DType type, const Dims& shape, FunctionRef<void(double*)> fill);

  Slot temporary(DType type, const Dims& shape, const Order& order);
  Slot temporary(DType type, const Dims& shape) {
    return temporary(type, shape, plain_order(shape.size()));
  }
  Slot temporary_like(const Slot& slot) { return temporary(slot.type, slot.shape, slot.order()); }

  void emit(Step&& step);

  /// Returns the elements of a constant, or of an eager emitter's temporary.
  Tensor tensor(const Slot& slot) const;

  Program program;
  std::size_t temporary_bytes = 0;

 private:
  Mode mode_;
  bool recurs_;
  int dry_buffers_ = 0;  ///< A dry emitter only counts its buffers.
};

}  // namespace faltung::graph
