// Strided copies that convert between any type of real numbers and the type of a filter's sums.
#pragma once

#include "core/merge_axes.hpp"
#include "kernels/packing.hpp"
#include "kernels/signal_set.hpp"

namespace faltung::FALTUNG_ISA {

/// NumPy's bool, in which any byte but 0 is true.
struct ByteBool {
  std::uint8_t byte;
};

template <class To, class From>
FALTUNG_INLINE To wrapped(From x) {
  if constexpr (std::is_same_v<From, ByteBool>) {
    return x.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<To, ByteBool>) {
    return {x != 0};
  } else if constexpr (std::is_integral_v<From> || !std::is_integral_v<To>) {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): they are numbers.
  } else {
    // A float beyond 32 bits is no exact sum, and every instruction set converts the rest quickly.
    using Whole = std::conditional_t<sizeof x == 4 && sizeof(To) < 4, std::int32_t, std::int64_t>;
    constexpr From limit = sizeof(Whole) == 4 ? 0x1p31 : 0x1p63;
    if constexpr (std::is_same_v<To, std::uint64_t>) x = x >= limit ? x - 2 * limit : x;
    return static_cast<To>(static_cast<Whole>(((x >= -limit) & (x < limit)) ? x : 0));
  }
}

template <class To, class From>
void convert_loops(const From* __restrict from, To* __restrict to, const CopyAxis* axes, int rank) {
  const CopyAxis axis = axes[rank - 1];
  if (rank > 1) {
    for (Index at = 0; at < axis.size; ++at)
      convert_loops(from + at * axis.from, to + at * axis.to, axes, rank - 1);
  } else if (axis.from == 1 && axis.to == 1) {
    for (Index at = 0; at < axis.size; ++at) to[at] = wrapped<To>(from[at]);
  } else {
    for (Index at = 0; at < axis.size; ++at) to[at * axis.to] = wrapped<To>(from[at * axis.from]);
  }
}

template <class To, class From>
void convert_box(const void* from, void* to, const CopyAxis* axes, int rank) {
  if constexpr (std::is_same_v<To, From> && std::is_floating_point_v<To>) {
    copy<From, To, Assign>(from, to, axes, rank);
  } else {
    CopyAxis loops[max_rank] = {};
    int count = 0;
    for (int at = 0; at < rank; ++at) {
      if (axes[at].size != 1) loops[count++] = axes[at];
    }
    count = merge_axes<&CopyAxis::from, &CopyAxis::to>(loops, count);
    convert_loops(static_cast<const From*>(from), static_cast<To*>(to), loops,
                  count > 0 ? count : 1);
  }
}

template <class T, class... Whole>
constexpr Conversions conversions_with = {
    {convert_box<T, float>, convert_box<T, double>, nullptr, nullptr, convert_box<T, Whole>...},
    {convert_box<float, T>, convert_box<double, T>, nullptr, nullptr, convert_box<Whole, T>...}};

template <class T>
constexpr Conversions conversions =
    conversions_with<T, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                     std::uint16_t, std::uint32_t, std::uint64_t, ByteBool>;

}  // namespace faltung::FALTUNG_ISA
