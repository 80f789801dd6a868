// The kernels that move bytes without arithmetic: strided copies, interleaving, tables and maxima.
#pragma once

#include "kernels/cells/instructions.hpp"

namespace faltung::FALTUNG_ISA {

using Sixteen [[gnu::vector_size(16)]] = std::uint8_t;

/// Calls step(position, V{}) for vectors V that cover `count` bytes, or with single bytes if those
/// are few. The last vector may overlap the one before.
template <class Step>
FALTUNG_INLINE void cover_bytes(Index count, const Step& step) {
  Index at = 0;
  for (; at + vector_bytes <= count; at += vector_bytes) step(at, Bytes{});
  if (count < 16) {
    FALTUNG_NO_UNROLL for (; at < count; ++at) step(at, std::uint8_t{});
    return;
  }
  FALTUNG_NO_UNROLL for (; at < count; at += 16) step(min(at, count - 16), Sixteen{});
}

/// A pattern for shuffle() that does, within each 16 bytes, what x86's unpack instructions do.
template <int LaneBytes, int Half>
constexpr int zipped(int lane, int count) {
  constexpr int block = 16 / LaneBytes;
  return lane / block * block + Half * block / 2 + lane % block / 2 + lane % 2 * count;
}

/// Transposes 16 x 16 bytes. Four perfect shuffles of the rows exchange the digits of a position.
FALTUNG_INLINE void transpose_bytes(Sixteen (&x)[16]) {
  FALTUNG_UNROLL for (int round = 0; round < 4; ++round) {
    Sixteen y[16];
    FALTUNG_UNROLL for (int at = 0; at < 8; ++at) {
      y[2 * at] = shuffle<zipped<1, 0>>(x[at], x[at + 8]);
      y[2 * at + 1] = shuffle<zipped<1, 1>>(x[at], x[at + 8]);
    }
    FALTUNG_UNROLL for (int at = 0; at < 16; ++at) x[at] = y[at];
  }
}

/// Stores one byte or a vector of them, as elements of the type To.
template <class To, class V>
FALTUNG_INLINE void put_bytes(To* to, V x) {
  if constexpr (sizeof(V) == 1) {
    *to = x;
  } else if constexpr (sizeof(To) == 1) {
    store_at(to, x);
  } else if constexpr (sizeof(V) == vector_bytes) {
    struct Split {
      HalfBytes low, high;
    };
    store_at(to, to_shorts(as<Split>(x).low));
    store_at(to + vector_bytes / 2, to_shorts(as<Split>(x).high));
  } else {
    store_at(to, shuffle<zipped<1, 0>>(x, V{}));
    store_at(to + 8, shuffle<zipped<1, 1>>(x, V{}));
  }
}

/// A pattern for two vectors that share one byte, so that nothing is read past the last that is
/// taken.
constexpr int every_other(int lane, int count) { return 2 * lane + (2 * lane >= count ? 1 : 0); }

/// These patterns make the vector `Part` of 16 pixels with three channels: from the first two
/// planes, and then from that and the third.
template <int Part>
constexpr int two_of_three(int lane, int count) {
  return (16 * Part + lane) / 3 + ((16 * Part + lane) % 3 == 1 ? count : 0);
}
template <int Part>
constexpr int third_of_three(int lane, int count) {
  return (16 * Part + lane) % 3 == 2 ? count + (16 * Part + lane) / 3 : lane;
}

/// Joins the three planes of at least 16 pixels, as a network's first layer needs them.
template <class To>
void join_colours(const std::uint8_t* from, Index plane, To* to, Index pixels, std::uint8_t flip) {
  for (Index done = 0; done < pixels; done += 16) {
    const Index at = min(done, pixels - 16);
    const auto colour = [&](int number) { return load_as<Sixteen>(from + number * plane + at); };
    const auto put = [&]<int Part>(std::integral_constant<int, Part>) {
      const Sixteen two = shuffle<two_of_three<Part>>(colour(0), colour(1));
      put_bytes(to + 3 * at + 16 * Part, shuffle<third_of_three<Part>>(two, colour(2)) ^ flip);
    };
    put(std::integral_constant<int, 0>{});
    put(std::integral_constant<int, 1>{});
    put(std::integral_constant<int, 2>{});
  }
}

template <class To>
void copy_bytes(const void* source, void* target, CopyAxis rows, CopyAxis columns, int flipped) {
  const auto* const from = static_cast<const std::uint8_t*>(source);
  auto* const to = static_cast<To*>(target);
  const auto flip = static_cast<std::uint8_t>(flipped);
  const auto exchange_axes = [&] {
    const CopyAxis other = rows;
    rows = columns;
    columns = other;
  };
  if (columns.size == 1 || (rows.size > 1 && rows.to == 1)) exchange_axes();
  if (rows.from == columns.size * columns.from && rows.to == columns.size * columns.to) {
    columns.size *= rows.size;
    rows.size = 1;
  }
  if (columns.to == 1 && (columns.from == 1 || columns.from == 0)) {
    for (Index row = 0; row < rows.size; ++row) {
      const std::uint8_t* const line = from + row * rows.from;
      cover_bytes(columns.size, [&]<class V>(Index at, V none) {
        const V x = columns.from == 1 ? load_as<V>(line + at) : static_cast<V>(none + *line);
        put_bytes(to + row * rows.to + at, static_cast<V>(x ^ flip));
      });
    }
  } else if (columns.to == 1 && columns.from == 2 && columns.size >= 16) {
    for (Index row = 0; row < rows.size; ++row) {
      for (Index done = 0; done < columns.size; done += 16) {
        const Index at = min(done, columns.size - 16);
        const std::uint8_t* const pairs = from + row * rows.from + 2 * at;
        put_bytes(
            to + row * rows.to + at,
            shuffle<every_other>(load_as<Sixteen>(pairs), load_as<Sixteen>(pairs + 15)) ^ flip);
      }
    }
  } else if (columns.to == 1 && rows.from == 1 && rows.size >= 16 && columns.size == 3 &&
             rows.to == 3) {
    join_colours(from, columns.from, to, rows.size, flip);
  } else if (columns.to == 1 && rows.from == 1 && rows.size >= 16 && columns.size >= 16) {
    for (Index top = 0; top < rows.size; top += 16) {
      for (Index left = 0; left < columns.size; left += 16) {
        const Index row = min(top, rows.size - 16);
        const Index column = min(left, columns.size - 16);
        Sixteen x[16];
        FALTUNG_UNROLL for (int at = 0; at < 16; ++at) x[at] =
            load_as<Sixteen>(from + (column + at) * columns.from + row) ^ flip;
        transpose_bytes(x);
        FALTUNG_UNROLL for (int at = 0; at < 16; ++at)
            put_bytes(to + (row + at) * rows.to + column, x[at]);
      }
    }
  } else {
    if (rows.size > columns.size) exchange_axes();
    for (Index row = 0; row < rows.size; ++row) {
      const std::uint8_t* const line = from + row * rows.from;
      To* const into = to + row * rows.to;
      for (Index at = 0; at < columns.size; ++at)
        into[at * columns.to] = line[at * columns.from] ^ flip;
    }
  }
}

/// A pattern for shuffle() that deals the cells out so that zipping within each 16 bytes leaves
/// them in order.
constexpr int dealt_cells(int lane, int count) { return lane % 4 * (count / 4) + lane / 4; }

/// Makes the cells of the pixels that have all bytes of a vector, by shuffles.
inline void interleave_whole(const Interleaving& w, Cell* to) {
  for (Index pixel = 0, at = 0; pixel < w.pixels; ++pixel, at += w.step, to += w.to.stride) {
    Bytes x[4];
    FALTUNG_UNROLL for (int row = 0; row < 4; ++row) {
      x[row] = Bytes{} + static_cast<std::uint8_t>(w.padding >> 8 * row);
      if (w.rows[row] == nullptr) continue;
      const auto cells = load_as<Words>(w.rows[row] + at);
      x[row] = as<Bytes>(shuffle<dealt_cells>(cells, cells)) ^ static_cast<std::uint8_t>(w.flip);
    }
    const auto put = [&](Cell* first, Bytes low, Bytes high) {
      store_at(first, shuffle<zipped<2, 0>>(as<Shorts>(low), as<Shorts>(high)));
      store_at(first + cell_lanes, shuffle<zipped<2, 1>>(as<Shorts>(low), as<Shorts>(high)));
    };
    put(to, shuffle<zipped<1, 0>>(x[0], x[1]), shuffle<zipped<1, 0>>(x[2], x[3]));
    put(to + 2 * cell_lanes, shuffle<zipped<1, 1>>(x[0], x[1]), shuffle<zipped<1, 1>>(x[2], x[3]));
  }
}

/// Makes one vector of each pixel's cells from `Count` rows, whose bytes go `shifts` bits up.
template <int Count, bool Whole>
void interleave_part(const Interleaving& w, const std::byte* const* rows, const int* shifts,
                     Cell pattern, Index first, Cell* to) {
  const auto count = static_cast<int>(min(cell_lanes, w.count - first));
  const Index step = w.step;
  const Index stride = w.to.stride;
  const std::byte* from[4];
  // SSE2 can only shift all lanes alike, for which the others take an instruction more.
  std::conditional_t<vector_bytes == 16, Cell, Words> shift[4]{};
  FALTUNG_UNROLL for (int row = 0; row < Count; ++row) {
    from[row] = rows[row] + first;
    shift[row] += static_cast<Cell>(shifts[row]);
  }
  for (Index left = w.pixels, at = 0; left > 0; --left, at += step, to += stride) {
    Words cells = Words{} + pattern;
    FALTUNG_UNROLL for (int row = 0; row < Count; ++row) {
      const QuarterBytes bytes =
          Whole ? load_as<QuarterBytes>(from[row] + at) : load_first(from[row] + at, count);
      cells ^= to_words(bytes) << shift[row];
    }
    store_at(to + first, cells);
  }
}

[[gnu::flatten]] inline void interleave(const Interleaving& given) {
  const Interleaving w = given;
  const auto pad = [&](Index first, Index pixels) {
    for (Index pixel = first; pixel < first + pixels; ++pixel) {
      FALTUNG_NO_UNROLL for (Index at = 0; at < w.count; at += cell_lanes) {
        store_at(w.to.data + pixel * w.to.stride + at, Words{} + w.padding);
      }
    }
  };
  pad(0, w.before);
  pad(w.before + w.pixels, w.after);
  Cell* const to = w.to.data + w.before * w.to.stride;
  if (w.count == vector_bytes) return interleave_whole(w, to);

  const std::byte* rows[4];
  int shifts[4];
  int count = 0;
  Cell pattern = w.padding;
  for (int row = 0; row < 4; ++row) {
    if (w.rows[row] == nullptr) continue;
    pattern = (pattern & ~(Cell{0xff} << 8 * row)) | static_cast<Cell>(w.flip) << 8 * row;
    rows[count] = w.rows[row];
    shifts[count++] = 8 * row;
  }
  const auto make = [&]<int Count>(std::integral_constant<int, Count>) {
    Index first = 0;
    for (; first + cell_lanes <= w.count; first += cell_lanes)
      interleave_part<Count, true>(w, rows, shifts, pattern, first, to);
    if (first < w.count) interleave_part<Count, false>(w, rows, shifts, pattern, first, to);
  };
  if (count == 0) pad(w.before, w.pixels);
  if (count == 1) make(std::integral_constant<int, 1>{});
  if (count == 2) make(std::integral_constant<int, 2>{});
  if (count == 3) make(std::integral_constant<int, 3>{});
  if (count == 4) make(std::integral_constant<int, 4>{});
}

inline void look_up(const void* source, void* target, Index count, const void* entries) {
  const auto* const from = static_cast<const std::uint8_t*>(source);
  const auto* const table = static_cast<const std::uint8_t*>(entries);
  auto* const to = static_cast<std::uint8_t*>(target);
  Index at = 0;
#if defined(FALTUNG_AVX512)
  // Each permutation reads 64 of the table's 128 pairs of entries.
  const auto part = [&](Index number) { return load_as<__m512i>(table + 64 * number); };
  const auto entry = [&](UnsignedShorts byte) {
    const auto pair = as<__m512i>(byte >> 1);
    const auto low = as<UnsignedShorts>(_mm512_permutex2var_epi16(part(0), pair, part(1)));
    const auto high = as<UnsignedShorts>(_mm512_permutex2var_epi16(part(2), pair, part(3)));
    return (byte < 128 ? low : high) >> ((byte & 1) << 3);
  };
  for (; at + vector_bytes <= count; at += vector_bytes) {
    const auto x = load_as<UnsignedShorts>(from + at);
    store_at(to + at, (entry(x & 0xff) & 0xff) | entry(x >> 8) << 8);
  }
#elif defined(FALTUNG_AVX2)
  // A shuffle reads 16 entries, and gives 0 for an index whose highest bit is set.
  for (; at + vector_bytes <= count; at += vector_bytes) {
    auto x = load_as<Bytes>(from + at);
    Bytes found{};
    FALTUNG_UNROLL for (int first = 0; first < 256; first += 16, x -= 16) {
      const __m256i index = _mm256_adds_epu8(as<__m256i>(x), _mm256_set1_epi8(0x70));
      found |= as<Bytes>(
          _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_as<__m128i>(table + first)), index));
    }
    store_at(to + at, found);
  }
#endif
  for (; at < count; ++at) to[at] = table[from[at]];
}

inline void greatest_bytes(const void* source, const Index* offsets, Index taps, void* target,
                           Index count, bool is_signed) {
  const auto* const from = static_cast<const std::uint8_t*>(source);
  const std::uint8_t flip = is_signed ? 0x80 : 0;
  cover_bytes(count, [&]<class V>(Index at, V greatest) {
    for (Index tap = 0; tap < taps; ++tap) {
      const auto x = static_cast<V>(load_as<V>(from + offsets[tap] + at) ^ flip);
      greatest = x > greatest ? x : greatest;
    }
    store_at(static_cast<std::uint8_t*>(target) + at, static_cast<V>(greatest ^ flip));
  });
}

inline unsigned least_bfloat16(const void* values, Index count) {
  const auto* const from = static_cast<const std::byte*>(values);
  // Taking 1 off turns a size of 0 into the greatest number.
  constexpr Index each = vector_bytes / 2;
  UnsignedShorts least = UnsignedShorts{} - 1;
  Index at = 0;
  for (; at + each <= count; at += each) {
    const UnsignedShorts size = (load_as<UnsignedShorts>(from + 2 * at) & 0x7fff) - 1;
    least = size < least ? size : least;
  }
  Index found = 0xfffe;
  for (int lane = 0; lane < each; ++lane) found = min(found, least[lane]);
  for (; at < count; ++at)
    found = min(found, ((load_as<std::uint16_t>(from + 2 * at) & 0x7fff) - 1) & 0xffff);
  return static_cast<unsigned>(found) + 1;
}

}  // namespace faltung::FALTUNG_ISA
