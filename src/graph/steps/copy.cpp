// Emits and runs the steps that copy or gather elements, and change their type.
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"
#include "kernels/select.hpp"

namespace faltung::graph {
namespace {

/// Integers wrap around, and other numbers saturate.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): they are numbers.
}

template <class To, class From>
void convert_all(const void* from, void* to, const CopyAxis* axes, int rank) {
  const auto* source = static_cast<const From*>(from);
  auto* target = static_cast<To*>(to);
  const CopyAxis axis = axes[rank - 1];
  for (Index at = 0; at < axis.size; ++at) {
    if (rank > 1) {
      convert_all<To, From>(source + at * axis.from, target + at * axis.to, axes, rank - 1);
    } else {
      target[at * axis.to] = convert<To>(source[at * axis.from]);
    }
  }
}

/// Returns the kernel that copies between these types. A 16-bit floating-point type goes only with
/// itself or with float32.
Copy copier(const KernelSet& set, DType to, DType from) {
  if (is_half(to) || is_half(from) || (to == from && is_float(to))) {
    const Copies& copies = copies_for(set, is_half(to) ? to : from);
    return to == from ? copies.move : is_half(to) ? copies.write : copies.read;
  }
  // Any byte but 0 is true, which a C++ bool need not know.
  if (from == DType::boolean) from = DType::uint8;
  return with_type(to, [&]<class To>(To) {
    return with_type(from, []<class From>(From) -> Copy {
      if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>)
        return convert_all<To, From>;
      return nullptr;  // The 16-bit types have gone to the kernels above.
    });
  });
}

/// The nest's first two operands must be the target and the source.
std::array<CopyAxis, max_rank> copy_axes(std::span<const Nest::Axis> box) {
  std::array<CopyAxis, max_rank> axes;
  for (std::size_t at = 0; at < box.size(); ++at)
    axes[at] = {box[at].size, box[at].strides[1], box[at].strides[0]};
  return axes;
}

}  // namespace

void copy(Emitter& emitter, const Slot& to, const Slot& from) {
  const Slot source = from.broadcast(to.shape);
  if (emitter.skips(to) || to.is(source)) return;
  const auto is_wide = [](DType type) { return type == DType::float32; };
  if ((is_half(to.type) || is_half(from.type)) && to.type != from.type && !is_wide(to.type) &&
      !is_wide(from.type)) {
    return copy(emitter, to, arranged(emitter, from, DType::float32, from.order()));
  }
  Nest nest(to.shape, {&to.strides, &source.strides});
  nest.cut(1, nest.contiguous_axis(1));  // A transposition needs a run of the source in each box.
  emitter.emit({to.place, {from.place}, CopyStep{std::move(nest), to.type, from.type}});
}

void run(const CopyStep& step, const StepCall& call) {
  const Copy move = copier(call.kernels, step.to, step.from);
  call.for_each_box(step.nest, [&](const auto& offsets, auto box) {
    move(static_cast<const std::byte*>(call.inputs[0]) + offsets[1] * size_of(step.from),
         static_cast<std::byte*>(call.output) + offsets[0] * size_of(step.to),
         copy_axes(box).data(), static_cast<int>(box.size()));
  });
}

void copy_reshaped(Emitter& emitter, const Slot& to, const Slot& from) {
  if (const std::optional<Slot> view = to.reshaped(from.shape)) return copy(emitter, *view, from);
  copy(emitter, to, arranged(emitter, from, from.type, plain_order(from.rank())).split(to.shape));
}

Slot arranged(Emitter& emitter, const Slot& slot, DType type, const Order& order) {
  const Slot wanted = {slot.place, type, slot.shape, strides_in(order, slot.shape)};
  if (slot.is(wanted)) return wanted;
  const Slot fresh = emitter.temporary(type, slot.shape, order);
  copy(emitter, fresh, slot);
  return fresh;
}

void gather(Emitter& emitter, const Slot& to, const Slot& from, int axis, const Slot& indices) {
  if (emitter.skips(to)) return;
  const Slot list = arranged(emitter, indices, DType::int64, plain_order(indices.rank()));
  Dims source;
  Dims position;
  for (int at = 0; at < to.rank(); ++at) {
    const bool indexed = at >= axis && at < axis + list.rank();
    source.push_back(indexed ? 0 : from.strides[at < axis ? at : at - list.rank() + 1]);
    position.push_back(indexed ? list.strides[at - axis] : 0);
  }
  Nest nest(to.shape, {&to.strides, &source, &position});
  nest.cut();
  emitter.emit(
      {to.place,
       {from.place, list.place},
       GatherStep{std::move(nest), to.type, list.count(), from.shape[axis], from.strides[axis]}});
}

void run(const GatherStep& step, const StepCall& call) {
  const auto* chosen = static_cast<const Index*>(call.inputs[1]);
  const Index size = step.axis_size;
  for (const Index index : std::span(chosen, step.indices)) {
    if (index < -size || index >= size)
      fail("Gather's index ", index, " is outside an axis of size ", size);
  }
  const Copy move = copier(call.kernels, step.type, step.type);
  const Index bytes = size_of(step.type);
  // One copy takes all that shares an index.
  const auto walk = [&](const auto& self, Nest::Offsets at, auto box) -> void {
    if (std::ranges::all_of(box, [](const auto& a) { return a.strides[2] == 0; })) {
      const Index index = chosen[at[2]] + (chosen[at[2]] < 0 ? size : 0);
      return move(static_cast<const std::byte*>(call.inputs[0]) +
                      (at[1] + index * step.axis_stride) * bytes,
                  static_cast<std::byte*>(call.output) + at[0] * bytes, copy_axes(box).data(),
                  std::max(1, static_cast<int>(box.size())));
    }
    for (Index done = 0; done < box.back().size; ++done, Nest::advance(at, box.back(), 1))
      self(self, at, box.first(box.size() - 1));
  };
  call.for_each_box(step.nest, [&](const auto& offsets, auto box) { walk(walk, offsets, box); });
}

}  // namespace faltung::graph
