// Emits and runs the steps that go between real numbers and bytes, and those that replace bytes by
// a table's.
#include <cmath>
#include <cstring>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"
#include "kernels/cell_set.hpp"

namespace faltung::graph {
namespace {

/// Returns the slot in the shape of `to`, and contiguous along its innermost axis.
Slot along_rows_of(Emitter& emitter, const Slot& to, const Slot& slot) {
  const Slot whole = slot.broadcast(to.shape);
  const int inner = to.innermost();
  return inner < 0 || whole.strides[inner] == 1 ? whole
                                                : arranged(emitter, whole, slot.type, to.order());
}

/// Calls emit(target) for `to`, or for a temporary if the rows of `to` are not contiguous.
template <class Emit>
void into_rows(Emitter& emitter, const Slot& to, const Emit& emit) {
  if (emitter.skips(to)) return;
  const int inner = to.innermost();
  const Slot target = inner < 0 || to.strides[inner] == 1 ? to : emitter.temporary_like(to);
  emit(target);
  copy(emitter, to, target);
}

/// The scale and the zero point of one of a step's tensors, which are its inputs from `first` on.
struct Coding {
  DType type;
  float scale = 1;
  int zero = 0;

  Coding(const StepCall& call, DType its_type, int first) : type(its_type) {
    if (!is_byte(type)) return;
    std::memcpy(&scale, call.inputs[first], sizeof scale);
    zero = zero_point_at(call.inputs[first + 1], type);
  }
};

}  // namespace

void requantize(Emitter& emitter, const Quantized& to, Map function,
                const std::vector<Quantized>& operands, Activation activation) {
  into_rows(emitter, to.values, [&](const Slot& target) {
    const Quantized& first = operands.front();
    const Quantized& last = operands.back();
    const Slot a = along_rows_of(emitter, target, first.values);
    const Slot b = operands.size() > 1 ? along_rows_of(emitter, target, last.values) : a;
    Nest nest(target.shape, {&target.strides, &a.strides, &b.strides});
    nest.cut();
    emitter.emit(
        {target.place,
         {a.place, b.place, to.scale, to.zero, first.scale, first.zero, last.scale, last.zero},
         QuantizeStep{std::move(nest), {target.type, a.type, b.type}, function, activation}});
  });
}

void run(const QuantizeStep& step, const StepCall& call) {
  const CellSet& set = *call.kernels.cells;
  const std::array codings = {Coding(call, step.types[0], 2), Coding(call, step.types[1], 4),
                              Coding(call, step.types[2], 6)};
  const Coding& result = codings[0];
  const int lowest = result.type == DType::int8 ? -128 : 0;
  call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
    constexpr Index piece = 1024;
    alignas(64) std::array<std::array<float, piece>, 2> buffers;
    for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
      for (Index done = 0; done < columns.size; done += piece) {
        const Index count = std::min(piece, columns.size - done);
        std::byte* const to =
            static_cast<std::byte*>(call.output) + (at[0] + done) * size_of(result.type);
        const auto reals = [&](int number) -> const float* {
          const Coding& own = codings[number + 1];
          const Index first = at[number + 1] + done;
          if (!is_byte(own.type)) return call.input<float>(number) + first;
          float* const into =
              is_byte(result.type) ? buffers[number].data() : reinterpret_cast<float*>(to);
          set.dequantize(call.input<std::byte>(number) + first, into, count, own.scale, own.zero,
                         own.type == DType::int8);
          return into;
        };
        const float* values = reals(0);
        if (step.function != Map::identity) {
          call.operators<float>().map({step.function,
                                       step.activation,
                                       {{values, 0, 1}, {reals(1), 0, 1}, {values, 0, 1}},
                                       {buffers[0].data(), 0},
                                       1,
                                       count});
          values = buffers[0].data();
        }
        if (is_byte(result.type))
          set.quantize(values, to, count, result.scale, {result.zero, lowest, lowest + 255});
      }
    }
  });
}

std::pair<Slot, Slot> fit_range(Emitter& emitter, const Slot& from) {
  const Slot both = emitter.temporary(DType::float32, {2});
  if (!emitter.skips(both)) {
    const Slot dense = arranged(emitter, from, from.type, from.order());
    emitter.emit({both.place, {dense.place}, RangeStep{dense.count()}});
  }
  Slot zero = both.sliced(0, 1, 1).split({});
  zero.type = DType::uint8;
  return {both.sliced(0, 0, 1).split({}), zero};
}

void run(const RangeStep& step, const StepCall& call) {
  constexpr Index task_elements = 1 << 13;
  constexpr Index most_tasks = 64;
  const Blocks pieces(step.count, std::max(task_elements, ceil_div(step.count, most_tasks)));
  std::array<Extremes, most_tasks> found{};
  const int team = call.team_for(2 * real(step.count));
  parallel_for(call.context, {pieces.count, team}, [&](Index task, const Worker&) {
    found[task] =
        call.kernels.cells->extremes(call.input<float>(0) + pieces[task].first, pieces[task].size);
  });
  // One task keeps the arithmetic in the kernels' floating-point mode.
  parallel_for(call.context, {}, [&](Index, const Worker&) {
    const float least = std::ranges::min(found, {}, &Extremes::least).least;
    const float greatest = std::ranges::max(found, {}, &Extremes::greatest).greatest;
    const float scale = greatest > least ? (greatest - least) / 255 : 1;
    const float zero = std::nearbyint(-least / scale);
    *static_cast<float*>(call.output) = scale;
    static_cast<std::uint8_t*>(call.output)[sizeof scale] =
        zero > 0 ? static_cast<std::uint8_t>(std::min(zero, 255.F)) : 0;
  });
}

void look_up(Emitter& emitter, const Slot& to, const Slot& table, const Slot& from) {
  into_rows(emitter, to, [&](const Slot& target) {
    const Slot bytes = along_rows_of(emitter, target, from);
    Nest nest(target.shape, {&target.strides, &bytes.strides});
    nest.cut();
    emitter.emit({target.place,
                  {bytes.place, arranged(emitter, table, table.type, {0}).place},
                  LookUpStep{std::move(nest)}});
  });
}

void run(const LookUpStep& step, const StepCall& call) {
  call.for_each_plane(step.nest, [&](Nest::Offsets at, const auto& rows, const auto& columns) {
    for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
      call.kernels.cells->look_up(call.input<std::byte>(0) + at[1],
                                  static_cast<std::byte*>(call.output) + at[0], columns.size,
                                  call.inputs[1]);
    }
  });
}

}  // namespace faltung::graph
