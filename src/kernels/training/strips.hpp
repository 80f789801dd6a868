// The interpreter of fused loops. It keeps a strip of vectors in registers while all steps go by,
// so the choice of a step is paid for once in a strip, and few results pass through the cache.
#pragma once

#include "kernels/math.hpp"
#include "kernels/stored.hpp"
#include "kernels/training_set.hpp"

namespace faltung::FALTUNG_ISA {

/// Runs the steps on some vectors from element `at` on, or on a part of one. The accumulator `x` is
/// a pack, since GCC would keep an array in memory.
template <class T, class Part, class... Accumulator>
FALTUNG_INLINE void run_strip(const StripRun<T>& run, Index at, Part part, Index count,
                              Accumulator... x) {
  using V = Vector<T>;
  using enum StripStep::Kind;
  constexpr auto truth = [](auto holds) { return holds ? splat(T{1}) : V{}; };
  constexpr int quarter_bytes = sizeof...(x) * vector_bytes / 4;
  int quarter = 0;
  for (const StripStep* step = run.steps; step != run.end; ++step) {
    for (const int end = min(quarter + run.quarters_each, 4 * run.stream_count); quarter < end;
         ++quarter) {
      const auto* ahead = reinterpret_cast<const char*>(run.streams[quarter >> 2] + at);
      FALTUNG_UNROLL for (int line = 0; line < quarter_bytes; line += cache_line) {
        __builtin_prefetch(ahead + (quarter & 3) * quarter_bytes + line);
      }
    }
    const auto address = [&](int slot) {
      return run.slots[slot].data + (at & run.slots[slot].moves);
    };
    T* const a = address(step->slots[0]);
    const auto each = [&](const auto& body) {
      int i = -lanes<T>;
      (body(x, i += lanes<T>), ...);
    };
    const auto by = [&](const auto& function) {
      if constexpr (std::is_invocable_v<decltype(function), V>) {
        each([&](V& value, int) { value = function(value); });
      } else if constexpr (std::is_invocable_v<decltype(function), V, V>) {
        each([&](V& value, int i) { value = function(value, part.load(a + i)); });
      } else {
        const T* const b = address(step->slots[1]);
        each([&](V& value, int i) { value = function(value, part.load(a + i), part.load(b + i)); });
      }
    };
    const auto round_to = [&]([[maybe_unused]] auto half) {
      if constexpr (sizeof(T) == sizeof(float))
        by([=](V v) { return widen(half, narrow(half, v)); });
    };
    switch (step->kind) {
      case load: by([](V, V p) { return p; }); break;
      case store: each([&](V v, int i) { part.store(a + i, v); }); break;
      case add: by([](V v, V p) { return v + p; }); break;
      case subtract: by([](V v, V p) { return v - p; }); break;
      case subtract_from: by([](V v, V p) { return p - v; }); break;
      case multiply: by([](V v, V p) { return v * p; }); break;
      case divide: by([](V v, V p) { return v / p; }); break;
      case multiply_add: by([](V v, V p, V q) { return fma(v, p, q); }); break;
      case add_product: by([](V v, V p, V q) { return fma(p, q, v); }); break;
      case less: by([=](V v, V p) { return truth(v < p); }); break;
      case less_equal: by([=](V v, V p) { return truth(v <= p); }); break;
      case greater: by([=](V v, V p) { return truth(v > p); }); break;
      case greater_equal: by([=](V v, V p) { return truth(v >= p); }); break;
      case outside: by([=](V v, V p, V q) { return truth((v <= p) | (v >= q)); }); break;
      case select: by([](V v, V p, V q) { return v != 0 ? p : q; }); break;
      case keep_if: by([](V v, V p, V q) { return p != 0 ? v : q; }); break;
      case replace_if: by([](V v, V p, V q) { return p != 0 ? q : v; }); break;
      case relu: by([](V v) { return at_least(v, V{}); }); break;
      case relu6: by([](V v) { return at_most(at_least(v, V{}), splat(T{6})); }); break;
      case round_to_float16: round_to(Float16{}); break;
      case round_to_bfloat16: round_to(BFloat16{}); break;
      case add_to_sums: each([&](V v, int i) { part.store(a + i, part.load(a + i) + v); }); break;
      case add_to_moments: {
        const Index laps =
            (at & ~run.slots[step->slots[0]].moves) / (strip_bytes / Index{sizeof(T)});
        const V share = splat(1 / static_cast<T>(run.round + laps + 1));
        each([&, squares = address(step->slots[1])](V v, int i) {
          const V before = part.load(a + i), after = fma(v - before, share, before);
          part.store(a + i, after);
          part.store(squares + i, fma(v - before, v - after, part.load(squares + i)));
        });
        break;
      }
      case call_map: {
        T* const to = address(step->slots[3]);
        run.map({step->function,
                 step->activation,
                 {{a, 0, 1}, {address(step->slots[1]), 0, 1}, {address(step->slots[2]), 0, 1}},
                 {to, count},
                 1,
                 count});
        each([&](V& value, int i) { value = part.load(to + i); });
      }
    }
  }
}

template <class T>
[[gnu::flatten]] void run_strips(const StripRun<T>& given) {
  const StripRun<T> run = given;
  Index at = 0;
  const auto take_strips = [&]<int... Number>(std::integer_sequence<int, Number...>) {
    constexpr Index length = sizeof...(Number) * lanes<T>;
    static_assert(length * sizeof(T) <= strip_bytes);
    for (; at + length <= run.count; at += length)
      run_strip(run, at, AllLanes<T>(), length, splat(T{0 * Number})...);
  };
  take_strips(std::make_integer_sequence<int, vector_registers / 2>());
  take_strips(std::make_integer_sequence<int, vector_registers / 8>());
  for (; at < run.count; at += lanes<T>) {
    const Index count = min(lanes<T>, run.count - at);
    run_strip(run, at, FirstLanes<T>(static_cast<int>(count)), count, Vector<T>{});
  }
}

}  // namespace faltung::FALTUNG_ISA
