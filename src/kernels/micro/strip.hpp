// What the packed kernels share: the loop over the tiles of a strip, and the way from a tile's sums
// to C.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/packed_kernel.hpp"

namespace faltung::FALTUNG_ISA {

/// A panel is so many vectors wide. Four vectors of a cache line each would not stay in L1.
inline constexpr int strip_width = vector_bytes == cache_line ? 2 : vector_registers / 8;

template <class T>
inline constexpr int strip_columns = strip_width* lanes<T>;

/// A group has so many vectors of terms, of which the paired kernel pairs two. Three keep both
/// kinds of unit equally busy, but narrow vectors then take more instructions than a core can
/// issue.
inline constexpr int group_vectors = vector_bytes == cache_line ? 3 : 4;

/// A strip is stored tile after tile, and a tile group after group. A group holds so many terms of
/// each of the tile's rows in turn, so a kernel reads one stream, at constant offsets.
template <class T>
inline constexpr int group_terms = (lanes<T> * group_vectors);

template <class T, int Height>
constexpr Index tile_size(Index depth) {
  return (depth + group_terms<T> - 1) / group_terms<T> * group_terms<T> * Height;
}

/// Writes scale * from as one row of a strip, or zeros if `from` is null.
template <int Height, class T>
FALTUNG_INLINE void put_row(T* strip, Index row, Index depth, const T* from, Vector<T> scale) {
  const auto number = static_cast<std::size_t>(row);
  T* to = strip + number / Height * tile_size<T, Height>(depth) + number % Height * group_terms<T>;
  const auto put = [&](Index at, auto part) {
    AllLanes<T>{}.store(to + at, from != nullptr ? part.load(from + at) * scale : Vector<T>{});
  };
  for (; depth >= group_terms<T>; depth -= group_terms<T>, to += Height * group_terms<T>) {
    FALTUNG_UNROLL for (int at = 0; at < group_terms<T>; at += lanes<T>) put(at, AllLanes<T>{});
    if (from != nullptr) from += group_terms<T>;
  }
  for_each_vector<T>(depth, put);
}

/// Fills a strip's last tile with rows of zeros.
template <int Height, class T>
void clear_unused_rows(const PackRows<T>& p) {
  for (Index row = p.rows; row % Height != 0; ++row)
    put_row<Height, T>(p.strip, row, p.depth, nullptr, Vector<T>{});
}

/// The sums of `Height` rows and one panel.
template <class T, int Height>
struct StripTile {
  using V = Vector<T>;
  static constexpr int height = Height;

  V sums[Height][strip_width];

  template <class Visit>
  FALTUNG_INLINE void each(const Visit& visit) {
    FALTUNG_UNROLL for (int r = 0; r < Height; ++r) {
      FALTUNG_UNROLL for (int v = 0; v < strip_width; ++v) visit(r, v, sums[r][v]);
    }
  }

  /// Adds the term that lies `at` places after those to which `a` and `b` point.
  FALTUNG_INLINE void add_term(const T* a, const T* b, Index at) {
    V right[strip_width];
    FALTUNG_UNROLL for (int v = 0; v < strip_width; ++v) right[v] =
        in_register(AllLanes<T>{}.load(b + at * strip_columns<T> + v * lanes<T>));
    each([&](int r, int v, V& sum) {
      sum = add_product(sum, splat(a[r * group_terms<T> + at]), right[v]);
    });
  }

  /// Calls visit(row, column, part, sum) for the vectors that lie within `rows` by `columns`.
  template <bool Whole, class Visit>
  FALTUNG_INLINE void each_within(Index rows, Index columns, const Visit& visit) {
    each([&](int r, int v, V& sum) {
      const int column = v * lanes<T>;
      if constexpr (Whole) {
        visit(r, column, AllLanes<T>{}, sum);
      } else if (r < rows && column < columns) {
        visit(r, column, FirstLanes<T>(static_cast<int>(min(lanes<T>, columns - column))), sum);
      }
    });
  }

  /// Writes the tile that starts at `row`, and at `c`.
  template <bool Whole>
  FALTUNG_INLINE void store(const StripProduct<T>& p, Index row, T* c) {
    if (p.blocks.count == 0) return store_one<Whole>(p, row, c);
    for (int block = 0; block < p.blocks.count; ++block) {
      const V sign = splat<T>(p.blocks.signs[block]);
      T* const first = c + p.blocks.offsets[block];
      each_within<Whole>(p.rows - row, p.columns, [&](int r, int at, auto part, V& sum) {
        T* const to = first + r * p.c.stride + at;
        part.store(to, fma(sum, sign, part.load(to)));
      });
    }
  }

  /// Takes the sums through the post-ops into C.
  template <bool Whole>
  FALTUNG_INLINE void store_one(const StripProduct<T>& p, Index row, T* c) {
    const Index rows = Whole ? Height : min(Height, p.rows - row);
    const Index stride = p.c.stride;
    const auto all = [&](const auto& visit) { each_within<Whole>(rows, p.columns, visit); };
    const auto add = [&](Rows<const T> from) {
      all([&](int r, int at, auto part, V& sum) {
        sum += part.load(from.data + r * from.stride + at);
      });
    };
    if (p.accumulate) add({c, stride});
    const PostOps<T>& ops = p.post_ops;
    const auto with = [&](const T* values, const auto& apply) {
      if (ops.strides.column != 0) {
        all([&](int, int at, auto part, V& sum) { apply(sum, part.load(values + at)); });
      } else {
        all([&](int r, int, auto, V& sum) {
          apply(sum, splat(values[(row + r) * ops.strides.row]));
        });
      }
    };
    if (ops.scale != nullptr) [[unlikely]]
      with(ops.scale, [](V& sum, V scale) { sum *= scale; });
    if (ops.bias != nullptr) with(ops.bias, [](V& sum, V bias) { sum += bias; });
    if (p.residual.data != nullptr)
      add({p.residual.data + row * p.residual.stride, p.residual.stride});
    const Activation& activation = ops.activation;
    if (is_rectifier(activation)) each([&](int, int, V& sum) { sum = at_least(sum, V{}); });
    if (activation.kind == Activation::relu6)
      each([&](int, int, V& sum) { sum = at_most(sum, splat(T{6})); });
    all([&](int r, int at, auto part, V& sum) { part.store(c + r * stride + at, sum); });
  }
};

/// Calls add_group(a, b) for each whole group of the terms of a tile with so many rows, and
/// add_term(a, b, at) for each of the rest.
template <int Height, class T, class AddGroup, class AddTerm>
FALTUNG_INLINE void add_terms(const T* a, const T* b, Index depth, const AddGroup& add_group,
                              const AddTerm& add_term) {
  for (; depth >= group_terms<T>; depth -= group_terms<T>) {
    add_group(a, b);
    a += Height * group_terms<T>;
    b += group_terms<T> * strip_columns<T>;
  }
  FALTUNG_NO_UNROLL for (Index at = 0; at < depth; ++at) add_term(a, b, at);
}

/// Prefetches StripProduct::next in so many equal parts.
class NextPanel {
 public:
  template <class T>
  NextPanel(const StripProduct<T>& p, Index parts)
      : run_(static_cast<const char*>(p.next.data)),
        runs_left_(p.next.runs),
        bytes_(p.next.bytes),
        stride_(p.next.stride),
        each_part_(runs_left_ * ((bytes_ + cache_line - 1) / cache_line) / parts + 1) {}

  FALTUNG_INLINE void advance() {
    for (Index lines = each_part_; lines > 0 && runs_left_ > 0; --lines) {
      // A run that is not aligned starts in a line that the panel before it has fetched.
      __builtin_prefetch(run_ + at_ + cache_line - 1, 0, 2);
      if ((at_ += cache_line) < bytes_) continue;
      at_ = 0;
      run_ += stride_;
      --runs_left_;
    }
  }

 private:
  const char* run_;
  Index at_ = 0;
  Index runs_left_;
  Index bytes_;
  Index stride_;
  Index each_part_;
};

/// Prefetches a tile's part of a matrix, so that it arrives while the sums are formed.
template <int Height, class T>
FALTUNG_INLINE void prefetch_tile(const T* first, Index stride) {
  FALTUNG_UNROLL for (int r = 0; r < Height; ++r, first += stride) {
    FALTUNG_UNROLL for (int at = 0; at < strip_columns<T>; at += cache_line / sizeof(T))
        __builtin_prefetch(first + at);
    __builtin_prefetch(first + strip_columns<T> - 1);
  }
}

/// Stores a tile that may lie at an edge, or go to several blocks. All such tiles share this one
/// copy of the long code.
template <class Tile, class T>
[[gnu::noinline, gnu::flatten]] void store_any(Tile& tile, const StripProduct<T>& p, Index row,
                                               T* c) {
  if (row + Tile::height > p.rows || p.columns < strip_columns<T>) {
    tile.template store<false>(p, row, c);
  } else {
    tile.template store<true>(p, row, c);
  }
}

/// Returns whether the tile that starts at `row` is whole, and goes to C.
template <class T>
FALTUNG_INLINE bool is_usual_tile(const StripProduct<T>& p, Index row, int height) {
  return row + height <= p.rows && p.columns == strip_columns<T> && p.blocks.count == 0;
}

/// Stores a tile, straight from the registers if it `is_usual`.
template <class Tile, class T>
FALTUNG_INLINE void store_tile(Tile& tile, const StripProduct<T>& p, Index row, T* c,
                               bool is_usual) {
  if (p.earlier != nullptr) {
    const T* const earlier = p.earlier + row * strip_columns<T>;
    tile.each([&](int r, int v, Vector<T>& sum) {
      sum += AllLanes<T>{}.load(earlier + r * strip_columns<T> + v * lanes<T>);
    });
  }
  if (is_usual) [[likely]]
    return tile.template store_one<true>(p, row, c);
  Tile copy;  // Passing the tile itself would keep it in memory.
  tile.each([&](int r, int v, Vector<T>& sum) { copy.sums[r][v] = sum; });
  store_any(copy, p, row, c);
}

/// Long vectors go through a panel so quickly that a tile's share of the next one is a burst, which
/// would fill the queue of misses. They prefetch a part with each group of terms instead.
inline constexpr bool prefetches_by_group = vector_bytes == cache_line;

/// Calls run(first row, rows of A, corner in C, is_usual, next panel) for each tile. That must call
/// a function which is not inlined: amid all this, a compiler would spill the sums.
template <class T, int Height, class Run>
FALTUNG_INLINE void for_each_tile(const StripProduct<T>& p, const Run& run) {
  const Index a_step = tile_size<T, Height>(p.depth);
  const Index groups = prefetches_by_group ? p.depth / group_terms<T> : 0;
  NextPanel next(p, (p.rows + Height - 1) / Height * (groups + 1));
  const T* a = p.strip;
  T* c = p.c.data;
  const Activation& activation = p.post_ops.activation;
  for (Index row = 0; row < p.rows; row += Height, a += a_step, c += Height * p.c.stride) {
    if (p.blocks.count == 0) prefetch_tile<Height>(c, p.c.stride);
    FALTUNG_NO_UNROLL for (int block = 0; block < p.blocks.count; ++block)
        prefetch_tile<Height>(c + p.blocks.offsets[block], p.c.stride);
    if (p.residual.data != nullptr)
      prefetch_tile<Height>(p.residual.data + row * p.residual.stride, p.residual.stride);
    if (p.earlier != nullptr)
      prefetch_tile<Height>(p.earlier + row * strip_columns<T>, strip_columns<T>);
    next.advance();
    run(row, a, c, is_usual_tile(p, row, Height), next);
  }
  if (!fits_in_registers(activation)) activate<T>(activation, p.c, p.rows, p.columns);
}

/// Sets the columns of a panel's terms that lie past `columns` to 0.
template <class T>
void clear_unused_columns(T* terms, Index depth, Index columns) {
  for (Index k = 0; k < depth && columns < strip_columns<T>; ++k) {
    for (Index at = columns; at < strip_columns<T>; ++at) terms[k * strip_columns<T> + at] = 0;
  }
}

/// Packing reads short runs that lie apart, which the hardware does not foresee. So it prefetches
/// the row that comes so much later.
inline constexpr Index rows_ahead = 4;

}  // namespace faltung::FALTUNG_ISA
