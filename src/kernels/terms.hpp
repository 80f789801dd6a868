// The kernels of the accuracy checks that read the caller's arrays in place, in their stored type.
// check_set.hpp says what each computes.
#pragma once

#include "kernels/checks.hpp"

namespace faltung::FALTUNG_ISA {

constexpr int reversed_lanes(int lane, int count) { return count - 1 - lane; }

/// Accumulators for the terms, and their absolute values, that have not yet been moved to a
/// Subtotal.
template <class Stored, class T = SumType<Stored>, class V = Vector<T>>
struct RunningSums {
  V sums{};
  V magnitudes{};
  T sum = 0;
  T magnitude = 0;
  Index terms = 0;

  FALTUNG_INLINE void add(V x, V w) {
    const V products = x * w;
    sums += products;
    magnitudes += Math<T>::abs(products);
  }

  FALTUNG_INLINE void add_run(const Stored* x, const Stored* w, const CopyAxis& run) {
    constexpr AllLanes<T> all{};
    terms += run.size;
    if (run.from == 1 && run.to == 1) {
      return for_each_vector<T>(
          run.size, [&](Index at, auto part) { add(load(x + at, part), load(w + at, part)); });
    }
    Index at = 0;
    for (; run.from == 1 && run.to == -1 && at + lanes<T> <= run.size; at += lanes<T>) {
      const V flipped = load(w - at - (lanes<T> - 1), all);
      add(load(x + at, all), shuffle<reversed_lanes>(flipped, flipped));
    }
    const auto term = [&](Index i) {
      return load_one(x + i * run.from) * load_one(w + i * run.to);
    };
    for (; at + 4 <= run.size; at += 4) {
      const T a = term(at), b = term(at + 1), c = term(at + 2), d = term(at + 3);
      sum += (a + b) + (c + d);
      magnitude += (absolute(a) + absolute(b)) + (absolute(c) + absolute(d));
    }
    for (; at < run.size; ++at) {
      sum += term(at);
      magnitude += absolute(term(at));
    }
  }

  FALTUNG_INLINE void move_to(Subtotal& subtotal) {
    T totals[dot_width];
    add_lanes<T>({sums, magnitudes, V{}, V{}}, totals);
    subtotal.sum += totals[0] + sum;
    subtotal.magnitude += totals[1] + magnitude;
    subtotal.terms += terms;
    *this = {};
  }
};

template <class Stored>
[[gnu::flatten]] bool add_terms(const TermBox& t, double enough, Subtotal& subtotal) {
  const CopyAxis run = t.axes[4];
  RunningSums<Stored> partial;
  // The magnitude is tested after so many terms. The interval doubles each time, since a test is
  // slow, but stays short enough to keep the accumulators' rounding errors small.
  Index interval = 32;
  const auto add_run = [&](const Stored* x, const Stored* w) {
    for (Index done = 0; done < run.size;) {
      const Index count = min(2 * interval, run.size - done);
      partial.add_run(x + done * run.from, w + done * run.to, {count, run.from, run.to});
      done += count;
      if (partial.terms < interval) continue;
      partial.move_to(subtotal);
      if (subtotal.magnitude >= enough) return false;
      interval = min(2 * interval, 256);
    }
    return true;
  };
  const auto along = [&](int axis, const auto& inner) {
    return [&inner, steps = t.axes[axis]](const Stored* x, const Stored* w) {
      for (Index at = 0; at < steps.size; ++at) {
        if (!inner(x + at * steps.from, w + at * steps.to)) return false;
      }
      return true;
    };
  };
  if (!along(0, along(1, along(2, along(3, add_run))))(static_cast<const Stored*>(t.input),
                                                       static_cast<const Stored*>(t.weight)))
    return false;
  partial.move_to(subtotal);
  return true;
}

template <class Stored>
[[gnu::flatten]] bool are_integers(const void* values, Index count, Index step) {
  using T = SumType<Stored>;
  const auto* from = static_cast<const Stored*>(values);
  const auto has_fraction = [](Vector<T> x) {
    return lanes_reaching(Math<T>::abs(x - Math<T>::round(x)), splat(least_subnormal<T>)) != 0;
  };
  Index at = 0;
  for (; step == 1 && at + lanes<T> <= count; at += lanes<T>) {
    if (has_fraction(load(from + at, AllLanes<T>{}))) return false;
  }
  for (; at < count; ++at) {
    if (has_fraction(splat(load_one(from + at * step)))) return false;
  }
  return true;
}

}  // namespace faltung::FALTUNG_ISA
