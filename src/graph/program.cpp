#include "graph/program.hpp"

#include "api/settings.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/memory.hpp"

namespace faltung::graph {

Frame::Frame(std::span<const Buffer> all) : buffers(all) {
  const Resources resources = current_settings().request.resources;
  kernels = resources.kernels;
  threads = resources.threads;
  context.executor = &current_executor();
  context.flush_subnormals = resources.accuracy == Accuracy::fast;
}

void* Frame::address(Place place) const {
  if (place.buffer < 0) return nullptr;
  const Buffer& buffer = buffers[place.buffer];
  const void* base = buffer.data;
  switch (buffer.kind) {
    case Buffer::Kind::constant: break;
    case Buffer::Kind::arena: base = arena + buffer.position; break;
    case Buffer::Kind::input: base = inputs[buffer.position].data; break;
    case Buffer::Kind::output: base = outputs[buffer.position].data; break;
  }
  // An empty tensor may have no address.
  return base == nullptr ? nullptr
                         : static_cast<std::byte*>(const_cast<void*>(base)) + place.offset;
}

Slot Emitter::add(const Buffer& buffer, DType type, const Dims& shape, const Dims& strides) {
  program.buffers.push_back(buffer);
  return {{static_cast<int>(program.buffers.size()) - 1}, type, shape, strides};
}

Slot Emitter::constant(const Tensor& tensor) {
  return add({.kind = Buffer::Kind::constant, .data = tensor.data, .owner = tensor.owner},
             tensor.type, tensor.shape, tensor.strides);
}

Slot Emitter::temporary(DType type, const Dims& shape, const Order& order) {
  const std::size_t bytes = count_bytes(type, shape);
  temporary_bytes += bytes;
  if (mode_ != Mode::eager) return add({.bytes = bytes}, type, shape, strides_in(order, shape));
  // The pool would hoard the many large drafts of a network's weights.
  const std::shared_ptr<void> memory = allocate_once(bytes, "a tensor");
  return add({.kind = Buffer::Kind::constant, .data = memory.get(), .owner = memory}, type, shape,
             strides_in(order, shape));
}

void Emitter::emit(std::initializer_list<Place> touched, Action action) {
  if (mode_ == Mode::eager) {
    Frame frame(program.buffers);
    frame.context.flush_subnormals = false;  // A constant must not depend on the options.
    action(frame);
  }
  if (mode_ != Mode::deferred) return;
  for (const Place place : touched) {
    if (place.buffer < 0) continue;
    Buffer& buffer = program.buffers[place.buffer];
    buffer.last = static_cast<int>(program.actions.size());
    if (buffer.first < 0) buffer.first = buffer.last;
  }
  program.actions.push_back(std::move(action));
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
