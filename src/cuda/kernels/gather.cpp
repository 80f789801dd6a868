// The gather kernel, which gather.hpp describes. A block lists the offsets of its lines in tables,
// sums over the terms in a double-buffered pipeline, applies the post-ops and stores. With pooling,
// it lists and sums anew for each position of the pool's window.
#include "cuda/kernels/gather.hpp"

#include <bit>

#include "core/solver.hpp"
#include "cuda/kernels/gather_lines.hpp"

namespace faltung::cuda {
namespace {

constexpr int block_threads = GatherTiling::threads;
constexpr int rows = GatherTiling::rows;
constexpr int most_depth = GatherTiling::most_depth;

/// A block's rows or its columns. In shared memory each has a slot, in the order that lets
/// neighbouring threads read neighbouring quads.
struct Side {
  int first_slot;
  int slots;
  int lane_bits;
  int run;

  Side(int first, int count, int lanes, int run_length)
      : first_slot(first),
        slots(count),
        lane_bits(std::countr_zero(static_cast<unsigned>(lanes))),
        run(run_length) {}

  /// Returns the row or column that a slot holds. Threads take turns, a run at a time, so that each
  /// store of a warp is contiguous.
  FALTUNG_DEVICE int line_in(int slot) const {
    const int lane = slot >> 2 & ((1 << lane_bits) - 1);
    const int nth = (slot >> 2 >> lane_bits << 2) + (slot & 3);
    return ((nth & -run) << lane_bits) + lane * run + (nth & (run - 1));
  }

  /// Reads a thread's entries from a table whose quads of slots lie `pitch` quads apart.
  template <class Entry, int Count>
  FALTUNG_DEVICE void read(const Entry* table, int pitch, int lane, Entry (&entries)[Count]) const {
    const auto* quads = reinterpret_cast<const Run<Entry, 4>*>(table);
    FALTUNG_UNROLL
    for (int at = 0; at < Count / 4; ++at) {
      const Run<Entry, 4> quad = quads[((first_slot >> 2) + lane + (at << lane_bits)) * pitch];
      FALTUNG_UNROLL
      for (int nth = 0; nth < 4; ++nth) entries[4 * at + nth] = quad.values[nth];
    }
  }
};

/// A block's shared memory. The terms and the matrices have two buffers, which alternate.
struct Tables {
  Source* term_inputs;
  int* term_weights;
  Source* sources;
  int* outputs;
  int* residuals;
  int* cuts;
  /// The bias is one more term of the sum: this holds it for a filter, and 1 for a cell.
  float* starts;
  float* matrices;

  FALTUNG_DEVICE Tables(Source* memory, int slots)
      : term_inputs(memory),
        term_weights(reinterpret_cast<int*>(term_inputs + 2 * most_depth)),
        sources(reinterpret_cast<Source*>(term_weights + 2 * most_depth)),
        outputs(reinterpret_cast<int*>(sources + slots)),
        residuals(outputs + slots),
        cuts(residuals + slots),
        starts(reinterpret_cast<float*>(cuts + slots)),
        matrices(starts + slots) {}
};

/// This is not inlined, or each sum of a thread would have its own copy of every activation.
#ifdef __CUDACC__
__device__ __noinline__
#endif
    Quad
    activated(Activate activate, Quad quad) {
  FALTUNG_UNROLL
  for (float& value : quad.values) value = activate(value);
  return quad;
}

template <class T, int Columns>
class Gather {
 public:
  static constexpr int threads = block_threads;

  Gather(const ConvProblem& p, const GatherTiling& tiling, const GatherSizes& sizes,
         const Operands& operands)
      : call_(p, operands),
        lines_(p, tiling),
        columns_(0, tiling.block_columns(), tiling.lanes, tiling.run),
        rows_(columns_.slots, tiling.block_rows(), threads / tiling.lanes, 1),
        cells_(tiling.filters_are_columns ? rows_ : columns_),
        filters_(tiling.filters_are_columns ? columns_ : rows_),
        filter_tiles_((sizes.filters - 1) / filters_.slots + 1),
        cell_tiles_((sizes.cells - 1) / cells_.slots + 1),
        cell_split_(split_bits(cells_, 1)),
        filter_split_(split_bits(filters_, 4)),
        terms_(narrow(sizes.terms)),
        depth_(tiling.depth),
        pitch_(tiling.quad_pitch()),
        buffer_floats_(pitch_ * tiling.lines()),
        matrix_floats_(tiling.matrix_floats(sizes)),
        pool_taps_(narrow(sizes.pool_taps)),
        padded_(sizes.padded) {}

  FALTUNG_DEVICE void operator()(Block& block) const {
    const Tables tables(block.shared<Source>(), columns_.slots + rows_.slots);
    PerThread<Tile, threads> sums;
    FALTUNG_NO_UNROLL
    for (int tap = 0; tap < pool_taps_; ++tap) {
      // The previous tap has left all of the weights in shared memory.
      const bool has_weights = tap > 0 && terms_ <= depth_;
      block.step([&](int thread) {
        list_lines(tables, block.index(), tap, thread);
        if (!has_weights) list_terms(tables, 0, 0, thread);
      });
      sum(block, tables, has_weights, sums);
      block.step([&](int thread) {
        Tile& tile = sums[thread];
        finish(tables, thread, tile);
        if (pool_taps_ > 1) pool(tables, tap, thread, tile);
        if (tap + 1 < pool_taps_) return;
        store<longest_run>(tables, thread, tile);
      });
    }
  }

 private:
  static constexpr int longest_run = std::min<int>(Columns, Resources::vector_bytes / sizeof(T));

  struct Tile {
    float at[rows][Columns];
  };

  /// A table's entries for one thread's rows and columns.
  template <class Entry>
  struct Edges {
    Entry row[rows];
    Entry column[Columns];
  };

  /// Returns log2 of the number of threads that share the terms of a line. A filter's terms are
  /// often contiguous, so it pays to give them several threads.
  static int split_bits(const Side& side, int least) {
    return std::countr_zero(static_cast<unsigned>(std::max(least, threads / side.slots)));
  }

  template <class Body>
  static FALTUNG_DEVICE void each(const Body& body) {
    FALTUNG_UNROLL
    for (int row = 0; row < rows; ++row) {
      FALTUNG_UNROLL
      for (int column = 0; column < Columns; ++column) body(row, column);
    }
  }

  /// Replaces the nth quad of a tile by change(nth, the quad).
  template <class Change>
  static FALTUNG_DEVICE void each_quad(Tile& tile, const Change& change) {
    FALTUNG_UNROLL
    for (int nth = 0; nth < rows * Columns / 4; ++nth) {
      float* values = &tile.at[4 * nth / Columns][4 * nth % Columns];
      const Quad quad = change(nth, Quad{{values[0], values[1], values[2], values[3]}});
      FALTUNG_UNROLL
      for (int at = 0; at < 4; ++at) values[at] = quad.values[at];
    }
  }

  template <class Entry>
  FALTUNG_DEVICE Edges<Entry> edges(const Entry* table, int thread, int pitch = 1) const {
    Edges<Entry> found;
    rows_.read(table, pitch, thread >> columns_.lane_bits, found.row);
    columns_.read(table, pitch, thread & ((1 << columns_.lane_bits) - 1), found.column);
    return found;
  }

  FALTUNG_DEVICE void list_lines(const Tables& tables, unsigned block, int tap, int thread) const {
    const int first_filter = filter_tiles_.divmod(block) * filters_.slots;
    const int first_cell = cell_tiles_.divmod(block) * cells_.slots;
    const int group = static_cast<int>(block);
    const auto enter = [&](int slot, const Line& line) {
      tables.sources[slot] = line.source;
      tables.outputs[slot] = line.output;
      tables.residuals[slot] = line.residual;
      tables.cuts[slot] = line.cuts;
    };
    FALTUNG_NO_UNROLL
    for (int at = threads - 1 - thread; tap == 0 && at < filters_.slots; at += threads) {
      const Line line = lines_.filter(group, first_filter + filters_.line_in(at));
      enter(filters_.first_slot + at, line);
      call_.fetch_bias(&tables.starts[filters_.first_slot + at], line.channel);
    }
    FALTUNG_NO_UNROLL
    for (int at = thread; at < cells_.slots; at += threads) {
      enter(cells_.first_slot + at, lines_.cell(group, first_cell + cells_.line_in(at), tap));
      tables.starts[cells_.first_slot + at] = 1;
    }
  }

  FALTUNG_DEVICE int terms_from(int first) const {
    return terms_ - first < depth_ ? terms_ - first : depth_;
  }

  FALTUNG_DEVICE void list_terms(const Tables& tables, int first, int buffer, int thread) const {
    if (thread >= terms_from(first)) return;
    const Term term = lines_.term(first + thread);
    tables.term_inputs[buffer * most_depth + thread] = term.input;
    tables.term_weights[buffer * most_depth + thread] = term.weight;
  }

  /// Fetches this thread's share of a matrix, whose entries are wanted(line, term).
  template <class Find>
  FALTUNG_DEVICE void fill(const Tables& tables, const Side& side, int split, int count, int buffer,
                           int thread, const Find& wanted) const {
    const int share = (count + (1 << split) - 1) >> split;
    const int first = (thread & ((1 << split) - 1)) * share;
    const int mine = count - first < share ? count - first : share;
    const int listed = buffer * most_depth + first;
    float* matrices = tables.matrices + buffer * buffer_floats_ + 4 * first;
    FALTUNG_NO_UNROLL
    for (int slot = side.first_slot + (thread >> split); slot < side.first_slot + side.slots;
         slot += threads >> split) {
      const Source line = tables.sources[slot];
      float* to = matrices + (slot & -4) * pitch_ + (slot & 3);
      fetch_all<GatherTiling::fetch_batch>(
          mine, [&](int nth) { return wanted(line, listed + nth); },
          [&](int nth) { return to + 4 * nth; });
    }
  }

  FALTUNG_DEVICE void gather_weights(const Tables& tables, int count, int buffer,
                                     int thread) const {
    fill(tables, filters_, filter_split_, count, buffer, thread, [&](const Source& line, int term) {
      return GlobalElement<T>{call_.weight, line.offset + tables.term_weights[term]};
    });
  }

  FALTUNG_DEVICE void gather_inputs(const Tables& tables, int count, int buffer, int thread) const {
    if (padded_) {
      fill(tables, cells_, cell_split_, count, buffer, thread, [&](const Source& line, int term) {
        const Source tap = tables.term_inputs[term];
        return GlobalElement<T>{call_.input, line.offset + tap.offset, lines_.is_inside(line, tap)};
      });
    } else {
      fill(tables, cells_, cell_split_, count, buffer, thread, [&](const Source& line, int term) {
        return GlobalElement<T>{call_.input, line.offset + tables.term_inputs[term].offset};
      });
    }
  }

  FALTUNG_DEVICE void multiply(const float* matrices, int count, int thread, Tile& tile) const {
    FALTUNG_UNROLL_BY_4
    for (int term = 0; term < count; ++term) {
      const Edges<float> factors = edges(matrices + 4 * term, thread, pitch_);
      each([&](int row, int column) {
        tile.at[row][column] += factors.row[row] * factors.column[column];
      });
    }
  }

  /// Forms the sums in a pipeline. Each step multiplies one chunk of terms, gathers the next chunk,
  /// and lists the offsets of the one after that.
  FALTUNG_DEVICE void sum(Block& block, const Tables& tables, bool has_weights,
                          PerThread<Tile, threads>& sums) const {
    block.step([&](int thread) {
      gather_inputs(tables, terms_from(0), 0, thread);
      if (!has_weights) gather_weights(tables, terms_from(0), 0, thread);
      list_terms(tables, depth_, 1, thread);
      await_fetches();
    });
    block.step([&](int thread) {
      const Edges<float> starts = edges(tables.starts, thread);
      each([&](int row, int column) {
        sums[thread].at[row][column] = starts.row[row] * starts.column[column];
      });
    });
    FALTUNG_NO_UNROLL
    for (int first = 0, buffer = 0; first < terms_; first += depth_, buffer ^= 1) {
      block.step([&](int thread) {
        if (first + depth_ < terms_) {
          gather_inputs(tables, terms_from(first + depth_), buffer ^ 1, thread);
          gather_weights(tables, terms_from(first + depth_), buffer ^ 1, thread);
          list_terms(tables, first + 2 * depth_, buffer, thread);
        }
        multiply(tables.matrices + buffer * buffer_floats_, terms_from(first), thread,
                 sums[thread]);
        await_fetches();
      });
    }
  }

  FALTUNG_DEVICE void finish(const Tables& tables, int thread, Tile& tile) const {
    if (call_.residual != nullptr) {
      const Edges<int> offsets = edges(tables.residuals, thread);
      const Edges<int> cuts = edges(tables.cuts, thread);
      each([&](int row, int column) {
        if ((cuts.row[row] & cuts.column[column]) != 0) return;
        tile.at[row][column] += widened(call_.residual[offsets.row[row] + offsets.column[column]]);
      });
    }
    if (call_.activation_is_max) {
      each([&](int row, int column) {
        tile.at[row][column] = larger(tile.at[row][column], call_.floor);
      });
      return;
    }
    each_quad(tile, [&](int /*nth*/, Quad quad) { return activated(call_.activate, quad); });
  }

  /// The maxima wait in shared memory while the sums at the window's next position are formed.
  FALTUNG_DEVICE void pool(const Tables& tables, int tap, int thread, Tile& tile) const {
    Quad* maxima = reinterpret_cast<Quad*>(tables.matrices + matrix_floats_) + thread;
    each_quad(tile, [&](int nth, Quad quad) {
      if (tap > 0) {
        const Quad before = maxima[nth * threads];
        FALTUNG_UNROLL
        for (int at = 0; at < 4; ++at) quad.values[at] = larger(quad.values[at], before.values[at]);
      }
      return maxima[nth * threads] = quad;
    });
  }

  template <int Length>
  FALTUNG_DEVICE void store(const Tables& tables, int thread, const Tile& tile) const {
    if constexpr (Length > 1) {
      if (columns_.run < Length) return store<Length / 2>(tables, thread, tile);
    }
    const Edges<int> offsets = edges(tables.outputs, thread);
    const Edges<int> cuts = edges(tables.cuts, thread);
    each([&](int row, int column) {
      if (column % Length != 0) return;
      Run<T, Length> run;
      FALTUNG_UNROLL
      for (int nth = 0; nth < Length; ++nth) round_to(run.values[nth], tile.at[row][column + nth]);
      if ((cuts.row[row] & cuts.column[column]) != 0) return;
      *reinterpret_cast<Run<T, Length>*>(call_.output +
                                         (offsets.row[row] + offsets.column[column])) = run;
    });
  }

  CallArguments<T> call_;
  Lines lines_;
  Side columns_;
  Side rows_;
  Side cells_;    ///< This is a copy of columns_ or of rows_.
  Side filters_;  ///< This is a copy of the side that cells_ is not.
  Divisor filter_tiles_;
  Divisor cell_tiles_;
  int cell_split_;
  int filter_split_;
  int terms_;
  int depth_;
  int pitch_;
  int buffer_floats_;
  int matrix_floats_;
  int pool_taps_;
  bool padded_;
};

}  // namespace

void launch_gather(const ConvProblem& problem, const GatherTiling& tiling, const Operands& operands,
                   GpuStream stream) {
  const GatherSizes sizes(problem);
  const auto start = [&](const auto& kernel) {
    launch(kernel, problem.groups * tiling.blocks(sizes), tiling.shared_bytes(sizes), stream);
  };
  with_element(problem.types.input, [&]<class T>(T) {
    if (tiling.columns == 4) return start(Gather<T, 4>(problem, tiling, sizes, operands));
    start(Gather<T, 8>(problem, tiling, sizes, operands));
  });
}

}  // namespace faltung::cuda
