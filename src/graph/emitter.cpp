// Gives operators their buffers, and drops, runs or records their steps.
#include "graph/emitter.hpp"

#include "graph/run_state.hpp"
#include "runtime/memory.hpp"

namespace faltung::graph {

Slot Emitter::add(const Buffer& buffer, DType type, const Dims& shape, const Dims& strides) {
  if (mode_ == Mode::dry) return {{dry_buffers_++}, type, shape, strides};
  program.buffers.push_back(buffer);
  return {{static_cast<int>(program.buffers.size()) - 1}, type, shape, strides};
}

Slot Emitter::constant(const Tensor& tensor) {
  if (mode_ == Mode::dry) return add({}, tensor.type, tensor.shape, tensor.strides);
  return add({.kind = Buffer::Kind::constant, .data = tensor.data, .owner = tensor.owner},
             tensor.type, tensor.shape, tensor.strides);
}

Slot Emitter::table(DType type, const Dims& shape, FunctionRef<void(void*)> fill) {
  const std::size_t bytes = count_bytes(type, shape);
  temporary_bytes += bytes;
  Tensor tensor(nullptr, type, shape);
  if (mode_ != Mode::dry) {
    const std::shared_ptr<void> memory = allocate_once(bytes, "a table");
    fill(memory.get());
    tensor.data = memory.get();
    tensor.owner = memory;
  }
  return constant(tensor);
}

Slot Emitter::table_of_reals(DType type, const Dims& shape, FunctionRef<void(double*)> fill) {
  const std::size_t bytes = count_bytes(DType::float64, shape);
  temporary_bytes += bytes;
  if (mode_ == Mode::dry) return constant(Tensor(nullptr, type, shape));
  const std::shared_ptr<void> memory = allocate_once(bytes, "a table");
  fill(static_cast<double*>(memory.get()));
  return constant(converted(Tensor(memory.get(), DType::float64, shape), type));
}

Slot Emitter::temporary(DType type, const Dims& shape, const Order& order) {
  const std::size_t bytes = count_bytes(type, shape);
  temporary_bytes += bytes;
  if (mode_ != Mode::eager) return add({.bytes = bytes}, type, shape, strides_in(order, shape));
  // The pool would hoard the many large drafts of a network's weights.
  const std::shared_ptr<void> memory =
      recurs_ ? allocate(bytes, "a tensor") : allocate_once(bytes, "a tensor");
  return add({.kind = Buffer::Kind::constant, .data = memory.get(), .owner = memory}, type, shape,
             strides_in(order, shape));
}

void Emitter::emit(Step&& step) {
  if (mode_ == Mode::eager) run_on_constants(step, program.buffers);
  if (mode_ == Mode::deferred) program.steps.push_back(std::move(step));
}

Tensor Emitter::tensor(const Slot& slot) const {
  const Buffer& buffer = program.buffers[slot.place.buffer];
  const auto* base = static_cast<const std::byte*>(buffer.data);
  Tensor tensor(base == nullptr ? base : base + slot.place.offset, slot.type, slot.shape);
  tensor.strides = slot.strides;
  tensor.owner = buffer.owner;
  return tensor;
}

}  // namespace faltung::graph
