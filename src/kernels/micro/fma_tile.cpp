// fma_tile: the plain micro-kernel, with one fused multiply-add for each term. It is written once
// for every instruction set, and has a tile of each smaller shape for the edges of a product.
#include <cstdint>

#include "kernels/activation.hpp"
#include "kernels/micro/register_tile.hpp"
#include "kernels/packing.hpp"

namespace faltung::FALTUNG_ISA {
namespace {

/// Three quarters of the registers are accumulators: 6 rows of 4 vectors, or of 2. That leaves room
/// for one row of B and one element of A.
constexpr int accumulators = vector_registers * 3 / 4;
constexpr int panel_vectors = vector_registers / 8;

/// A panel of B has so many columns, which is BLIS's nr.
template <class T>
constexpr int panel = panel_vectors* lanes<T>;

/// Each row of a tile takes an address register, which bounds the height of a narrow one.
constexpr int max_tile_rows = 8;

/// Returns the most rows that a tile of `width` vectors can have.
constexpr int tallest(int width) {
  return static_cast<int>(min(max_tile_rows, accumulators / width));
}

/// One or two rows are too few to hide the latency of a multiply-add. If B's panels lie side by
/// side, a *wide* tile takes so many vectors from several of them.
constexpr int wide_vectors(int height) { return height == 1 ? 8 : 4; }

constexpr int panels_in(int width) { return (width + panel_vectors - 1) / panel_vectors; }

/// A sum of at least so many terms hides the wait for its own tile of C, which it prefetches. A
/// shorter one would stall, so it prefetches the next tile.
constexpr Index terms_to_hide_c = 64;

/// A rectangle of tiles of one shape.
struct Region {
  Index first_row;
  Index end_row;
  Index first_panel;
  Index end_panel;
  int last_lanes;  ///< So many lanes of a row's last vector are in use.
};

/// Fills a region with tiles. A tile's rows of A stay in L1 while the panels of B pass by.
template <class T, Addressing How, int Height, int Width, bool Ragged>
[[gnu::flatten]] void fill(const Product<T>& p, const Region& region, Prefetcher& prefetcher) {
  using Sums = Tile<T, Height, Width, Ragged>;
  const typename Sums::Last last(region.last_lanes);
  const PostOps<T>& ops = p.post_ops;
  const T* const first_values = ops.scale == nullptr ? ops.bias : nullptr;
  const bool is_plain = !p.accumulate && ops.scale == nullptr && p.residual.data == nullptr;
  for (Index row = region.first_row; row < region.end_row; row += Height) {
    const T* a[Height];
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
      a[r] = p.a.data + (has_left_tables(How) ? p.a.rows[row + r] : (row + r) * p.a.row);
    }
    for (Index index = region.first_panel; index < region.end_panel; index += panels_in(Width)) {
      const Index column = index * panel<T>;
      T* c = p.c.data + row * p.c.stride + column;
      Sums tile(last);
      const Index ahead = p.depth < terms_to_hide_c ? Height * p.c.stride : 0;
      if (!p.stream && (ahead == 0 || How != Addressing::right_table))
        tile.prefetch({c + ahead, p.c.stride});
      const auto residual = [&] {
        return Rows<const T>{p.residual.data + row * p.residual.stride + column, p.residual.stride};
      };
      if (p.residual.data != nullptr) tile.prefetch(residual());
      tile.start(first_values, ops.strides, row, column);
      tile.template multiply<How>(p, a, column, p.b.data + index * p.b.panel, prefetcher);
      if (!is_plain) {  // A tile of a few terms notices each test.
        if (p.accumulate) tile.add({c, p.c.stride});
        if (ops.scale != nullptr) [[unlikely]]
          tile.scale(ops, row, column);
        if (p.residual.data != nullptr) tile.add(residual());
      }
      tile.clamp(ops.activation.kind);
      tile.store({c, p.c.stride}, p.stream);
    }
  }
}

/// Fills a region whose sums are short. A thin layer has so few terms that the bookkeeping of
/// fill() would take as long as the sums. This has only what such a layer needs, and forms the same
/// bits.
template <class T, Addressing How, int Height, int Width, bool Ragged = false>
[[gnu::flatten]] void fill_shallow(const Product<T>& p, const Region& region,
                                   Prefetcher& /*none*/) {
  using Sums = Tile<T, Height, Width, Ragged>;
  const typename Sums::Last last(region.last_lanes);
  const Offset* const table = has_left_tables(How) ? p.a.depths : p.b.depths;
  const Index depth = p.depth;
  const Index a_step = p.a.depth;
  const Index b_step = p.b.depth;
  const Index b_panel = p.b.panel;
  const Index c_stride = p.c.stride;
  const T* const bias = p.post_ops.bias;
  const bool by_column = bias != nullptr && p.post_ops.strides.column != 0;
  const Activation::Kind kind = p.post_ops.activation.kind;
  const bool streaming = p.stream;
  const Index first_column = region.first_panel * panel<T>;
  for (Index row = region.first_row; row < region.end_row; row += Height) {
    const T* a[Height];
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
      a[r] = p.a.data + (has_left_tables(How) ? p.a.rows[row + r] : (row + r) * p.a.row);
    }
    // A bias by row is read through a copy, which the tile finds without an address register.
    T by_row[Height] = {};
    if (bias != nullptr && !by_column) {
      FALTUNG_UNROLL for (int r = 0; r < Height; ++r) by_row[r] =
          bias[(row + r) * p.post_ops.strides.row];
    }

    const T* b = p.b.data + region.first_panel * b_panel;
    T* c = p.c.data + row * c_stride + first_column;
    for (Index index = region.first_panel; index < region.end_panel; index += panels_in(Width),
               c += panels_in(Width) * panel<T>, b += panels_in(Width) * b_panel) {
      Sums tile(last);
      if (How != Addressing::right_table && !streaming)
        tile.prefetch({c + Height * c_stride, c_stride});
      if (by_column) {
        tile.start(bias, {0, 1}, 0, index * panel<T>);
      } else {
        // Unless the address is hidden, GCC holds the biases in registers, and spills the factors.
        const T* hidden = by_row;
        asm volatile("" : "+r"(hidden));
        tile.start(hidden, {1, 0}, 0, 0);
      }
      Index k = 0;
      do {
        tile.template step<How>(a, has_left_tables(How) ? table[k] : k * a_step,
                                b + (How == Addressing::right_table ? table[k] : k * b_step));
      } while (++k < depth);
      if (kind != Activation::none) tile.clamp(kind);
      tile.store({c, c_stride}, streaming);
    }
  }
}

/// Returns whether fill_shallow() can form the product, and is worth it.
template <class T>
bool is_shallow(const Product<T>& p) {
  constexpr Index most_terms = 32;
  return !p.a.by_column && p.depth > 0 && p.depth <= most_terms && !p.accumulate &&
         p.residual.data == nullptr && p.post_ops.scale == nullptr;
}

template <class T>
using Fill = void (*)(const Product<T>&, const Region&, Prefetcher&);

/// Returns the instance of fill() for a tile of `height` rows and `width` vectors.
template <class T, Addressing How, bool Ragged, int... Shape>
Fill<T> fill_for(int height, int width, std::integer_sequence<int, Shape...> /*shapes*/) {
  constexpr auto width_of = [](int shape) { return shape / max_tile_rows + 1; };
  static constexpr Fill<T> table[] = {
      fill<T, How, min(Shape % max_tile_rows + 1, tallest(width_of(Shape))), width_of(Shape),
           Ragged>...};
  return table[(width - 1) * max_tile_rows + height - 1];
}

template <class T, bool Ragged>
Fill<T> fill_for(const Product<T>& p, int height, int width) {
  constexpr std::make_integer_sequence<int, panel_vectors * max_tile_rows> shapes;
  if (p.a.by_column) return fill_for<T, Addressing::left_by_column, Ragged>(height, width, shapes);
  if (p.a.rows != nullptr)
    return fill_for<T, Addressing::left_tables, Ragged>(height, width, shapes);
  if (p.b.depths != nullptr)
    return fill_for<T, Addressing::right_table, Ragged>(height, width, shapes);
  return fill_for<T, Addressing::strides, Ragged>(height, width, shapes);
}

/// Returns the instance of fill_shallow() for a tile, or that of fill() if there is none. A narrow
/// panel has one only for its tallest tile, which covers most of a long product. A ragged
/// one has it only for plain matrices, since a convolution has few such tiles.
template <class T, bool Ragged, int Width = panel_vectors, int Height = tallest(Width)>
Fill<T> shallow_fill_for(const Product<T>& p, int height, int width) {
  if constexpr (Width > 1 && Height == tallest(Width)) {
    if (width < Width) return shallow_fill_for<T, Ragged, Width - 1>(p, height, width);
  }
  if (height < Height) {
    if constexpr (Width == panel_vectors && Height > 1)
      return shallow_fill_for<T, Ragged, Width, Height - 1>(p, height, width);
    return fill_for<T, Ragged>(p, height, width);
  }
  if (p.a.rows == nullptr && p.b.depths == nullptr)
    return fill_shallow<T, Addressing::strides, Height, Width, Ragged>;
  if (Ragged) return fill_for<T, true>(p, height, width);
  if (p.a.rows != nullptr) return fill_shallow<T, Addressing::left_tables, Height, Width>;
  return fill_shallow<T, Addressing::right_table, Height, Width>;
}

template <class T, bool Ragged>
Fill<T> best_fill_for(const Product<T>& p, int height, int width) {
  return is_shallow(p) ? shallow_fill_for<T, Ragged>(p, height, width)
                       : fill_for<T, Ragged>(p, height, width);
}

template <class T, int Height>
Fill<T> wide_fill_for(const Product<T>& p) {
  constexpr int width = wide_vectors(Height);
  if (p.b.depths == nullptr) return fill<T, Addressing::strides, Height, width, false>;
  return is_shallow(p) ? fill_shallow<T, Addressing::right_table, Height, width>
                       : fill<T, Addressing::right_table, Height, width, false>;
}

/// Cuts a product into at most four regions: its whole panels and a narrower last one, each with
/// tiles of two heights. A product of one or two rows has one height, and may begin with wide
/// tiles.
template <class T>
class Regions {
 public:
  explicit Regions(const Product<T>& p) {
    const Index whole = p.columns / panel<T>;
    const auto rest = static_cast<int>(p.columns % panel<T>);
    const Index wide = p.rows <= 2 ? add_wide(p, whole) : 0;
    if (whole > wide) add(p, wide, whole, panel<T>);
    if (rest > 0) add(p, whole, whole + 1, rest);
  }

  void run(const Product<T>& p) const {
    const auto* first = reinterpret_cast<const char*>(p.prefetch.data);
    constexpr Index bytes = sizeof(T);
    Prefetcher prefetcher = {first, first + p.prefetch.width * bytes, p.prefetch.width * bytes,
                             p.prefetch.stride * bytes, p.prefetch.rows - 1};
    for (int part = 0; part < parts_; ++part) fills_[part](p, regions_[part], prefetcher);
  }

 private:
  /// Adds a region of wide tiles if there can be one, and returns the number of its panels.
  Index add_wide(const Product<T>& p, Index whole) {
    const int each = panels_in(wide_vectors(static_cast<int>(p.rows)));
    if (each == 1 || whole < each || p.b.panel != panel<T> || p.a.rows != nullptr) return 0;
    fills_[parts_] = p.rows == 1 ? wide_fill_for<T, 1>(p) : wide_fill_for<T, 2>(p);
    regions_[parts_++] = {0, p.rows, 0, whole - whole % each, lanes<T>};
    return whole - whole % each;
  }

  /// Adds the regions for some panels. The rows are shared evenly among the tiles, since a tile of
  /// one or two rows has too few accumulators to hide the latency of a multiply-add.
  void add(const Product<T>& p, Index first_panel, Index end_panel, int columns) {
    const int width = (columns + lanes<T> - 1) / lanes<T>;
    const int last_lanes = columns - (width - 1) * lanes<T>;
    const auto add_rows = [&](Index first, Index end, Index rows_each) {
      if (first == end) return;
      const auto height = static_cast<int>(rows_each);
      fills_[parts_] = last_lanes == lanes<T> ? best_fill_for<T, false>(p, height, width)
                                              : best_fill_for<T, true>(p, height, width);
      regions_[parts_++] = {first, end, first_panel, end_panel, last_lanes};
    };
    if (p.rows <= tallest(width)) return add_rows(0, p.rows, p.rows);
    const Index tiles = (p.rows + tallest(width) - 1) / tallest(width);
    const Index height = p.rows / tiles;
    const Index boundary = p.rows % tiles * (height + 1);
    add_rows(0, boundary, height + 1);
    add_rows(boundary, p.rows, height);
  }

  int parts_ = 0;
  Fill<T> fills_[4];
  Region regions_[4];
};

/// Non-temporal stores pay only if they write whole cache lines, and nothing reads those back.
template <class T>
bool can_stream(const Product<T>& p) {
  const auto lengths = static_cast<std::uintptr_t>(p.c.stride | p.repeat.c | p.columns) * sizeof(T);
  return (reinterpret_cast<std::uintptr_t>(p.c.data) | lengths) % cache_line == 0 &&
         panel<T> * sizeof(T) >= cache_line && fits_in_registers(p.post_ops.activation);
}

template <class T>
void multiply(const Product<T>& product) {
  Product<T> p = product;
  p.stream = p.stream && can_stream(p);
  const Regions<T> regions(p);
  for (Index left = p.repeat.size;;) {
    regions.run(p);
    if (!fits_in_registers(p.post_ops.activation))
      activate<T>(p.post_ops.activation, p.c, p.rows, p.columns);
    if (--left == 0) break;
    p.a.data += p.repeat.a;
    p.b.data += p.repeat.b;
    p.c.data += p.repeat.c;
    if (p.post_ops.scale != nullptr) p.post_ops.scale += p.repeat.bias;
    if (p.post_ops.bias != nullptr) p.post_ops.bias += p.repeat.bias;
    if (p.residual.data != nullptr) p.residual.data += p.repeat.residual;
    p.prefetch.data += p.prefetch.repeat;
  }
  if (p.stream) end_streaming();
}

/// A sum of kc terms hides the tile's loads and stores, while its rows of A take a third of L1.
BlockSizes block_sizes(CacheSizes caches) {
  constexpr Index unit = 64;
  const Index kc = caches.l1 / 3 / max_tile_rows / unit * unit;
  return {.kc = kc < 128 ? 128 : min(kc, 512),
          .mc = 8 * tallest(panel_vectors),
          .b_block = caches.l2 / 2};
}

/// Every core that has these vectors starts two multiply-adds in a cycle, and each takes four
/// cycles.
template <class Stored, class T = SumType<Stored>>
constexpr MicroKernel<T> record = {.shape = {.name = "fma",
                                             .mr = tallest(panel_vectors),
                                             .nr = panel<T>,
                                             .max_mr = max_tile_rows,
                                             .multiply_adds_per_cycle = 2,
                                             .latency = 4,
                                             .block_sizes = block_sizes},
                                   .multiply = multiply<T>,
                                   .pack_a = pack_rows<Stored>,
                                   .pack_b = pack_panels<Stored>};

}  // namespace

extern constexpr MicroKernelFamily fma_tile = {record<float>, record<double>, record<Float16>,
                                               record<BFloat16>};

}  // namespace faltung::FALTUNG_ISA
