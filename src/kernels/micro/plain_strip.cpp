// The packed kernel with plain sums: one fused multiply-add for each term, in their order.
#include "kernels/micro/strip.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

/// Three quarters of the registers are accumulators.
constexpr int plain_height = vector_registers * 3 / 4 / strip_width;

/// The loop takes so many terms at a time, which hides its own counting.
constexpr int plain_unroll = 4;

template <class T>
[[gnu::flatten]] void copy_rows(const PackRows<T>& given) {
  const PackRows<T> p = given;
  for (Index row = 0; row < p.rows; ++row) {
    const T* const from = p.from.data + row * p.from.stride;
    for (Index at = 0; at < p.depth; at += cache_line / sizeof(T))
      __builtin_prefetch(from + rows_ahead * p.from.stride + at);
    put_row<plain_height>(p.strip, row, p.depth, from, splat(T{1}));
  }
  clear_unused_rows<plain_height>(p);
}

template <class T>
[[gnu::noinline, gnu::flatten]] void run_plain_tile(const StripProduct<T>& p, Index row,
                                                    const T* rows, T* c, bool is_usual,
                                                    NextPanel& next) {
  StripTile<T, plain_height> tile;
  tile.each([](int, int, Vector<T>& sum) { sum = Vector<T>{}; });
  const auto add_group = [&](const T* a, const T* b) {
    if (prefetches_by_group) next.advance();
    FALTUNG_NO_UNROLL for (const T* const end = a + group_terms<T>; a < end;
                           a += plain_unroll, b += plain_unroll * strip_columns<T>) {
      FALTUNG_UNROLL for (int at = 0; at < plain_unroll; ++at) tile.add_term(a, b, at);
    }
  };
  add_terms<plain_height>(rows, p.panel, p.depth, add_group,
                          [&](auto... term) { tile.add_term(term...); });
  store_tile(tile, p, row, c, is_usual);
}

template <class T>
[[gnu::flatten]] void multiply_plain(const StripProduct<T>& p) {
  for_each_tile<T, plain_height>(p, [&](auto&&... place) { run_plain_tile(p, place...); });
}

template <class T>
constexpr PackedKernel<T> plain_record = {.shape = {.mr = plain_height,
                                                    .nr = strip_columns<T>,
                                                    .header = 0,
                                                    .group_terms = group_terms<T>},
                                          .pack_rows = copy_rows<T>,
                                          .finish_panel = clear_unused_columns<T>,
                                          .multiply = multiply_plain<T>};

}  // namespace

extern constexpr PackedKernel<float> plain_f32 = plain_record<float>;
extern constexpr PackedKernel<double> plain_f64 = plain_record<double>;

}  // namespace faltung::FALTUNG_ISA
