// Emits and runs the steps that copy elements, and change their type.
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"
#include "kernels/cell_set.hpp"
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
  if (rank > 1) {
    for (Index at = 0; at < axis.size; ++at)
      convert_all<To, From>(source + at * axis.from, target + at * axis.to, axes, rank - 1);
  } else if (axis.from == 1 && axis.to == 1) {
    std::transform(source, source + axis.size, target, [](From x) { return convert<To>(x); });
  } else {
    for (Index at = 0; at < axis.size; ++at)
      target[at * axis.to] = convert<To>(source[at * axis.from]);
  }
}

/// The nest's first two operands must be the target and the source.
std::array<CopyAxis, max_rank> copy_axes(std::span<const Nest::Axis> box) {
  std::array<CopyAxis, max_rank> axes;
  for (std::size_t at = 0; at < box.size(); ++at)
    axes[at] = {box[at].size, box[at].strides[1], box[at].strides[0]};
  return axes;
}

void truncate_rows(const CopyStep& step, const StepCall& call) {
  const auto kernel =
      call.kernels.operators->truncate[static_cast<int>(step.to) - static_cast<int>(DType::int8)];
  call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
    for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1))
      kernel(call.input<float>(0) + at[1],
             static_cast<std::byte*>(call.output) + at[0] * size_of(step.to), columns.size);
  });
}

void move_bytes(const CopyStep& step, const StepCall& call) {
  call.for_each_plane(step.nest, [&](const auto& at, const auto& rows, const auto& columns) {
    call.kernels.cells->copy_bytes(call.input<std::byte>(0) + at[1],
                                   static_cast<std::byte*>(call.output) + at[0],
                                   {rows.size, rows.strides[1], rows.strides[0]},
                                   {columns.size, columns.strides[1], columns.strides[0]}, 0);
  });
}

}  // namespace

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
  if (step.to == step.from && is_byte(step.to)) return move_bytes(step, call);
  const Copy move = copier(call.kernels, step.to, step.from);
  const bool truncates =
      step.from == DType::float32 && !is_float(step.to) && step.to != DType::boolean;
  if (truncates && step.nest.innermost().strides == Nest::Offsets{1, 1})
    return truncate_rows(step, call);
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

Slot cast_to(Emitter& emitter, const Slot& slot, DType type) {
  if (slot.type == type) return slot;
  const Slot once = slot.without_repeats();
  return arranged(emitter, once, type, once.order()).broadcast(slot.shape);
}

}  // namespace faltung::graph
