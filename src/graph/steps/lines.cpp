// Emits and runs the steps that go through each line of an axis in order: running sums and
// products, and the search for the greatest few.
#include <cmath>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

/// Returns the nest of all lines along the axis. Its operands are the input and the output.
Nest lines_of(const Slot& to, const Slot& from, int axis) {
  Dims others = to.shape;
  others[axis] = 1;
  Nest nest(others, {&from.strides, &to.strides});
  // Lines that are neighbours in memory want long runs.
  nest.cut(from.innermost() == axis ? from.shape[axis] : ceil_div(from.shape[axis], 16));
  return nest;
}

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const auto [low, high] = std::minmax(a, b);
  return std::isinf(high) ? high : high + std::log1p(std::exp(low - high));
}

/// Several lines advance together, which hides the latency of each and follows the memory if they
/// are neighbours. Sums are kept in 64 bits, which for integers wrap around.
template <class T, class Wide, class Combine>
void cumulate_lines(const CumulateStep& step, const StepCall& call, const Combine& combine) {
  constexpr Index most_lines = 512;
  const CopyAxis axis = step.axis;
  call.for_each_plane(
      step.nest, [&](Nest::Offsets at, const Nest::Axis rows, const Nest::Axis columns) {
        const Index from_step = columns.strides[0];
        const Index to_step = columns.strides[1];
        const Index together = from_step == 1 ? most_lines : 4;
        for (Index row = 0; row < rows.size; ++row, Nest::advance(at, rows, 1)) {
          for (Index first = 0; first < columns.size; first += together) {
            const Index lines = std::min(together, columns.size - first);
            const T* from = call.input<T>(0) + at[0] + first * from_step;
            T* to = static_cast<T*>(call.output) + at[1] + first * to_step;
            std::array<Wide, most_lines> totals;
            if constexpr (std::is_floating_point_v<T>) {
              if (step.kind == Cumulation::sum && from_step == 1 && to_step == 1) {
                call.operators<T>().add_up_columns({to, axis.to}, {from, axis.from}, axis.size,
                                                   lines, totals.data());
                continue;
              }
            }
            for (Index k = 0; k < lines; ++k)
              totals[k] = static_cast<Wide>(+(to[k * to_step] = from[k * from_step]));
            for (Index done = 1; done < axis.size; ++done) {
              from += axis.from;
              to += axis.to;
              const auto advance = [&](Index from_stride, Index to_stride) {
                for (Index k = 0; k < lines; ++k) {
                  totals[k] = combine(totals[k], static_cast<Wide>(from[k * from_stride]));
                  to[k * to_stride] = static_cast<T>(totals[k]);
                }
              };
              from_step == 1 && to_step == 1 ? advance(1, 1) : advance(from_step, to_step);
            }
          }
        }
      });
}

template <class T>
struct Candidate {
  T value;
  Index position;
};

/// Keeps the candidates that beat the worst of the best so far, and thins them out when they fill
/// their buffer. A NaN is greater than all numbers, and of equal values the first is the better.
template <class T, bool Greatest>
void find_best(const TopStep& step, const T* from, Index* to, std::span<Candidate<T>> buffer) {
  const auto exceeds = [](T a, T b) { return !(a <= b) && !std::isnan(b); };
  const auto beats = [&](T a, T b) { return Greatest ? exceeds(a, b) : exceeds(b, a); };
  const auto is_better = [&](const Candidate<T>& a, const Candidate<T>& b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position);
  };
  // Most blocks hold no candidate, which a loop without branches tells quickly.
  constexpr Index block = 32;
  const auto any_beats = [](const T* values, T threshold) {
    int losers = 0;
#pragma GCC unroll 1
    for (Index k = 0; k < block; ++k)
      losers += Greatest ? values[k] <= threshold : values[k] >= threshold;
    return losers < block;
  };
  const auto first = buffer.begin();
  const auto worst = first + (step.wanted - 1);
  const CopyAxis axis = step.axis;
  auto end = first;
  Index at = 0;
  for (; end != buffer.end(); ++at) *end++ = {from[at * axis.from], at};
  while (true) {
    std::nth_element(first, worst, end, is_better);
    if (at == axis.size) break;
    const T threshold = worst->value;
    for (end = worst + 1; at < axis.size && end != buffer.end();) {
      const Index stop = std::min(at + block, axis.size);
      if (axis.from == 1 && stop == at + block && !any_beats(from + at, threshold)) at = stop;
      for (; at < stop && end != buffer.end(); ++at) {
        if (beats(from[at * axis.from], threshold)) *end++ = {from[at * axis.from], at};
      }
    }
  }
  std::sort(first, worst, is_better);
  for (Index rank = 0; rank < step.wanted; ++rank) to[rank * axis.to] = buffer[rank].position;
}

}  // namespace

void cumulate(Emitter& emitter, const Slot& to, Cumulation kind, const Slot& from, int axis) {
  if (emitter.skips(to)) return;
  const CopyAxis line = {from.shape[axis], from.strides[axis], to.strides[axis]};
  emitter.emit(
      {to.place, {from.place}, CumulateStep{lines_of(to, from, axis), from.type, kind, line}});
}

void run(const CumulateStep& step, const StepCall& call) {
  with_number(step.type, [&]<class T>(T) {
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
    if constexpr (std::is_floating_point_v<T>) {
      if (step.kind == Cumulation::log_sum_exp)
        return cumulate_lines<T, Wide>(step, call, log_add_exp);
    }
    if (step.kind == Cumulation::sum) return cumulate_lines<T, Wide>(step, call, std::plus());
    cumulate_lines<T, Wide>(step, call, std::multiplies());
  });
}

void find_top(Emitter& emitter, const Slot& to, Fold fold, const Slot& from, int axis) {
  if (emitter.skips(to)) return;
  const CopyAxis line = {from.shape[axis], from.strides[axis], to.strides[axis]};
  emitter.emit({to.place,
                {from.place},
                TopStep{lines_of(to, from, axis), from.type, fold, line, to.shape[axis]}});
}

void run(const TopStep& step, const StepCall& call) {
  const auto room = static_cast<std::size_t>(std::min(step.axis.size, 2 * step.wanted + 8));
  with_number(step.type, [&]<class T>(T) {
    const auto find = step.fold == Fold::greatest ? find_best<T, true> : find_best<T, false>;
    const Division division = {step.nest.boxes(), call.threads, room * sizeof(Candidate<T>)};
    call.for_each_task(division, [&](Index box, const Worker& worker) {
      const std::span buffer(reinterpret_cast<Candidate<T>*>(worker.scratch), room);
      const auto visit = [&](Nest::Offsets start, const Nest::Axis& rows,
                             const Nest::Axis& columns) {
        for (Index row = 0; row < rows.size; ++row, Nest::advance(start, rows, 1)) {
          Nest::Offsets at = start;
          for (Index column = 0; column < columns.size; ++column, Nest::advance(at, columns, 1))
            find(step, call.input<T>(0) + at[0], static_cast<Index*>(call.output) + at[1], buffer);
        }
      };
      step.nest.visit_box(
          box, [&](const auto& offsets, auto axes) { Nest::visit_planes(offsets, axes, visit); });
    });
  });
}

}  // namespace faltung::graph
