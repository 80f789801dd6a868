// Checks that a call on integers has an exact result in 32 bits.
#include "api/integers.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "core/text.hpp"
#include "solvers/blocks.hpp"

namespace faltung {
namespace {

constexpr double largest_int32 = INT32_MAX;

double largest_term(const Types& types, bool has_zero_point) {
  return (types.input == DType::int8 && !has_zero_point ? 128. : 255.) *
         (types.weight == DType::int8 ? 128 : 255);
}

/// Widens `range` to hold the elements from this axis on. `axes` lists them by falling stride.
void widen_range(const std::byte* first, const View& view, std::span<const int> axes,
                 std::pair<std::int32_t, std::int32_t>& range) {
  const Index step = axes.empty() ? 0 : view.strides[axes[0]] * Index{sizeof(std::int32_t)};
  const Index size = step == 0 ? 1 : view.shape[axes[0]];
  if (axes.size() > 1) {
    for (Index at = 0; at < size; ++at)
      widen_range(first + at * step, view, axes.subspan(1), range);
    return;
  }
  const auto scan = [&](auto stride) {
    auto [low, high] = range;
    for (Index at = 0; at < size; ++at) {
      std::int32_t value = 0;
      std::memcpy(&value, first + at * stride, sizeof value);
      low = std::min(low, value);
      high = std::max(high, value);
    }
    range = {low, high};
  };
  step == sizeof(std::int32_t) ? scan(std::integral_constant<Index, 4>{}) : scan(step);
}

}  // namespace

void check_integer_steps(const Epilogue& epilogue, bool pools) {
  const Activation::Kind activation = epilogue.activation.kind;
  if (activation != Activation::none && activation != Activation::relu)
    fail("activation is '", name_of(activation), "'; a call on integers takes only 'relu'");
  if (epilogue.scales || epilogue.blends || pools) {
    fail("a call on integers takes no ",
         pools             ? "pool"
         : epilogue.scales ? "scale"
                           : "alpha or beta",
         "; apply it to the result");
  }
}

double largest_sum(const ConvProblem& p, bool has_zero_point) {
  double terms = real(p.in_channels);
  for (const Window& w : p.axes) {
    // Of a transposed convolution's taps, only those of one phase meet in a sum.
    const Index apart = p.pass == Pass::forward ? 1 : w.stride / std::gcd(w.stride, w.dilation);
    terms *= real(ceil_div(w.kernel, apart));
  }
  return terms * largest_term(p.types, has_zero_point);
}

double largest_sum(const MatmulProblem& p, bool has_zero_point) {
  return real(p.k) * largest_term(p.types, has_zero_point);
}

double largest_size(const View& view) {
  if (std::ranges::count(view.shape, 0) > 0) return 0;
  std::array<int, max_rank> order;
  const std::span axes(order.data(), view.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater{}, [&](int axis) {
    const bool moves = view.shape[axis] > 1 && view.strides[axis] != 0;
    return moves ? std::abs(view.strides[axis]) : INT64_MAX;
  });
  std::pair<std::int32_t, std::int32_t> range = {0, 0};
  widen_range(static_cast<const std::byte*>(view.data), view, axes, range);
  return std::max<double>(-real(range.first), range.second);
}

void check_sums(double largest, const Bias& bias, const std::optional<View>& residual) {
  const auto whole = [](double size) { return concat(std::fixed, std::setprecision(0), size); };
  if (largest > largest_int32) {
    fail("a sum could overflow 32 bits: it has so many terms that it can reach ", whole(largest),
         ", and the limit is ", INT32_MAX, "; split the channels, and add the parts in int64");
  }
  const double* const number = std::get_if<double>(&bias);
  const View* const array = std::get_if<View>(&bias);
  const double added = (number != nullptr ? std::abs(*number) : 0) +
                       (array != nullptr ? largest_size(*array) : 0) +
                       (residual ? largest_size(*residual) : 0);
  if (largest + added <= largest_int32) return;
  fail("a sum could overflow 32 bits: its terms can reach ", whole(largest), ", the ",
       residual ? "bias and the residual add" : "bias adds", " up to ", whole(added),
       ", and the limit is ", INT32_MAX, "; add ", residual ? "them" : "it",
       " to the result in int64");
}

}  // namespace faltung
