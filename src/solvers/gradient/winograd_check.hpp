// The accuracy check of Winograd's weight gradient. ../transform/accuracy_check.hpp defines the
// terms.
//
// Each slab estimates the squares of its errors, as the forward check does, and their total gives
// each sum its required magnitude. A sum's *deficit* is how far its best lower bound falls short of
// that. The first bound is |sum|. A sum has so many terms that a few of them usually make up the
// deficit, so the check then multiplies |input| by |grad_output| over a sample of the pixels. What
// still has a deficit after the whole sample gets its plain sum.
//
// The unit of this work is a *strip*: one tap of one input channel, for a few output channels.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/parallel.hpp"
#include "solvers/gradient/winograd_tiling.hpp"
#include "solvers/transform/accuracy_check.hpp"
#include "solvers/transform/winograd_grid.hpp"

namespace faltung {

template <class T>
class GradientCheck {
 public:
  /// The sums over all slabs for some input channels of a block. All pointers are at the first of
  /// those channels.
  struct Totals {
    Source input;
    Source grad_output;
    const FilterBlock& block;
    T* sums;
    const T* squared_errors;  ///< They are laid out as the products at a point.
  };

  /// Scratch that the transforms no longer need, and some that is the check's own.
  struct Buffers {
    T* patch;
    T* outputs;   ///< A box of grad_output is copied here.
    T* deficits;  ///< They are laid out as the sums.
    T* own;       ///< This holds one product, its table of origins, and the lists of Strips.
  };

  /// The arguments must outlive the object.
  GradientCheck(const ConvProblem& problem, const WinogradGradientTiling& tiling,
                const Kernels<T>& kernels, const MicroKernel<T>& micro_kernel)
      : p_(problem),
        t_(tiling),
        kernels_(kernels),
        micro_(micro_kernel),
        input_tile_(tile_offsets(t_.patch, &WinogradAxis::points)),
        output_tile_(tile_offsets(t_.output_patch, &WinogradAxis::outputs)) {
    for_each_position(each_axis(t_.axes, &WinogradAxis::points), [&](const Extent& point) {
      double weight = 1;
      for (int at = 0; at < spatial_axes; ++at)
        weight *= std::pow(std::ranges::max(t_.axes[at].matrices->filter[point[at]], {},
                                            [](double g) { return g * g; }),
                           2);
      point_weights_.push_back(static_cast<T>(weight));
    });
    list_taps();
    const double roundings =
        (real(t_.tiles + ceil_div(t_.boxes.count(), t_.slabs)) + roundings_in_transforms) / 2;
    energy_scale_ = static_cast<T>(scale * std::pow(growth_of(t_.axes) / real(t_.points), 0.25));
    factor_ = static_cast<T>(deviations * Precision<T>::rounding * std::sqrt(roundings) /
                             Precision<T>::tolerance / (scale * scale));
  }

  /// Gives each tile of a patch one more point, which holds its *energy*, the scaled sum of its
  /// squares. The products at that point are then the squares of what the sums would be if their
  /// terms had random signs.
  template <Stage Which>
  void add_energies(const T* patch, const Box& box, Index values, T* to,
                    const PointStrides& to_strides) const {
    const bool inputs = Which == Stage::inputs_to_points;
    const std::vector<Offset>& tile = inputs ? input_tile_ : output_tile_;
    for_each_piece<Which>(t_.axes, box, (inputs ? t_.patch : t_.output_patch).window_strides(),
                          to_strides, [&](Index from, Index row) {
                            kernels_.checks->energies(patch + from, tile.data(), std::ssize(tile),
                                                      values, energy_scale_,
                                                      to + t_.points * to_strides.point + row);
                          });
  }

  /// Turns `count` products of that extra point into the squared errors of their sums, in units of
  /// roundings. `products` points at their first point.
  void estimate(T* products, Index count) const {
    static constexpr T both = scale * scale;
    kernels_.checks->max_with_squares(
        {{products, t_.product_point_stride}, point_weights_.data(), t_.points, &both, 0, count},
        products + t_.points * t_.product_point_stride);
  }

  /// Brings every sum within the tolerance. Returns the number that got their plain sum.
  Index check(const Totals& totals, const Buffers& buffers, const Worker& worker) const {
    Strips strips = list_strips(totals, buffers);
    add_plain_products(totals, buffers, strips, true, worker,
                       [&](Index at, const T* magnitudes, Index width) {
                         return kernels_.checks->add_where_deficient(
                             buffers.deficits + at, magnitudes, -1, buffers.deficits + at, width);
                       });
    Index suspects = 0;
    for (const Offset first : std::span(strips.sums, strips.count)) {
      for (Index at = first; at < first + width_at(first % t_.columns, totals); ++at) {
        if (buffers.deficits[at] <= 0) continue;
        totals.sums[at] = 0;
        ++suspects;
      }
    }
    add_plain_products(totals, buffers, strips, false, worker,
                       [&](Index at, const T* sums, Index width) {
                         return kernels_.checks->add_where_deficient(buffers.deficits + at, sums, 1,
                                                                     totals.sums + at, width);
                       });
    return suspects;
  }

 private:
  /// An error may be so many times its estimated standard deviation.
  static constexpr double deviations = 9;

  /// This factor lifts the squares of small gradients above underflow.
  static constexpr T scale = 0x1p10;

  /// The sample takes every ninth pixel. Few images are a multiple of nine wide, so it seldom keeps
  /// to the same columns.
  static constexpr Index spacing = 9;

  /// The first product over the sample adds up so many pixels. Each further one takes twice as
  /// many, up to `longest_chunk`, so that strips with a small deficit drop out early.
  static constexpr Index first_chunk = 16;
  static constexpr Index longest_chunk = WinogradGradientTiling::longest_chunk;

  /// The strips that have a deficit, in the order of their output channels.
  struct Strips {
    Offset* sums;     ///< Each strip lies at this offset among the sums.
    Offset* offsets;  ///< Its tap lies at this offset in a window of the patch.
    Index count;
  };

  Index width_at(Index column, const Totals& totals) const {
    return std::min(t_.strip, totals.block.outs.size - column);
  }

  /// Returns the offsets of one tile's values in a patch.
  std::vector<Offset> tile_offsets(const Patch& patch, Index WinogradAxis::*size) const {
    const PixelStrides strides = patch.window_strides();
    std::vector<Offset> offsets;
    for_each_position(each_axis(t_.axes, size), [&](const Extent& at) {
      Index offset = 0;
      for (int axis = 0; axis < spatial_axes; ++axis)
        offset += at[axis] * t_.axes[axis].shift * strides.pixel[axis + 1];
      offsets.push_back(static_cast<Offset>(offset));
    });
    return offsets;
  }

  void list_taps() {
    const PixelStrides strides = t_.patch.window_strides();
    const Extent runs = each_axis(t_.axes, &WinogradAxis::runs);
    const Extent run_strides = strides_of(runs, t_.ins.size);
    const Extent piece_strides = strides_of(each_axis(t_.axes, &WinogradAxis::pieces), t_.width);
    for_each_position({p_.axes[0].kernel, p_.axes[1].kernel, p_.axes[2].kernel},
                      [&](const Extent& tap) {
                        Tap& found = taps_.emplace_back();
                        for (int at = 0; at < spatial_axes; ++at) {
                          const Index run = tap[at] % runs[at] * run_strides[at];
                          const Index step = tap[at] / runs[at];
                          found.offset += run + step * t_.axes[at].shift * strides.pixel[at + 1];
                          found.product += run + step / t_.axes[at].taps * piece_strides[at];
                        }
                      });
  }

  Strips list_strips(const Totals& totals, const Buffers& buffers) const {
    Offset* const lists = origins_in(buffers) + longest_chunk;
    Strips strips = {lists, lists + t_.most_strips, 0};
    for (Index column = 0; column < totals.block.outs.size; column += t_.strip) {
      Index at = column;
      for (Index in = 0; in < totals.block.channels.size; ++in) {
        for (const Tap& tap : taps_) {
          const T* squares = totals.squared_errors + (tap.product + in) * t_.columns + column;
          if (kernels_.checks->find_deficits(squares, factor_, totals.sums + at,
                                             buffers.deficits + at, width_at(column, totals))) {
            strips.sums[strips.count] = static_cast<Offset>(at);
            strips.offsets[strips.count++] = static_cast<Offset>(tap.offset + in);
          }
          at += t_.columns;
        }
      }
    }
    return strips;
  }

  Offset* origins_in(const Buffers& buffers) const {
    return reinterpret_cast<Offset*>(buffers.own + WinogradGradientTiling::check_rows * t_.strip);
  }

  /// Returns a box without the outputs that only fill its last tiles.
  Box clipped(Index number) const {
    Box box = t_.box(number);
    for (int at = 0; at < spatial_axes; ++at)
      box[at + 1].size = std::min(box[at + 1].size, p_.axes[at].output - box[at + 1].first);
    return box;
  }

  /// Forms the strips' plain products, a chunk of pixels at a time. If `sampled`, they are those of
  /// the sample's absolute values, and otherwise those of all values. A strip stays in the list for
  /// as long as add(its offset, products, width) returns true.
  template <class Add>
  void add_plain_products(const Totals& totals, const Buffers& buffers, Strips& strips,
                          bool sampled, const Worker& worker, const Add& add) const {
    Offset* const origins = origins_in(buffers);
    const PixelStrides windows = t_.patch.window_strides();
    const Index step = sampled ? spacing : 1;
    Index chunk = sampled ? first_chunk : longest_chunk;
    for (Index number = 0; number < t_.boxes.count() && strips.count > 0 && !worker.cancelled();
         ++number) {
      const Box box = clipped(number);
      const BoxSizes sizes = sizes_of(box);
      t_.patch.gather(kernels_, totals.input, totals.block.channels.size, box, false,
                      buffers.patch);
      const PixelStrides from(p_.output);
      transfer(copies_for(kernels_, totals.grad_output.dtype).read,
               {(totals.grad_output + from.offset(0, box)).data, from},
               {buffers.outputs, PixelStrides(t_.columns, sizes, Layout::channels_last)},
               totals.block.outs.size, box);
      if (sampled) kernels_.checks->make_absolute(buffers.patch, t_.patch.size());
      const Index pixels = ceil_div(pixels_in(sizes), step);
      for (Index done = 0; done < pixels && strips.count > 0;) {
        const Index depth = std::min(chunk, pixels - done);
        T* const outputs = buffers.outputs + done * step * t_.columns;
        for (Index at = 0; at < depth; ++at) {
          if (sampled) kernels_.checks->make_absolute(outputs + at * step * t_.columns, t_.columns);
          Index digits = (done + at) * step;
          Index origin = 0;
          for (int axis = innermost; axis >= 0; digits /= sizes[axis--])
            origin += digits % sizes[axis] * windows.pixel[axis];
          origins[at] = static_cast<Offset>(origin);
        }
        Product<T> product;
        product.depth = depth;
        product.a = {.data = buffers.patch, .depths = origins};
        product.b = {outputs, step * t_.columns, micro_.shape.nr};
        product.c = {buffers.own, t_.strip};
        multiply_strips(product, totals, strips, add);
        done += depth;
        chunk = std::min(2 * chunk, longest_chunk);
      }
    }
  }

  template <class Add>
  void multiply_strips(Product<T> product, const Totals& totals, Strips& strips,
                       const Add& add) const {
    const T* const outputs = product.b.data;
    Index kept = 0;
    for (Index first = 0; first < strips.count; first += product.rows) {
      const Offset* const sums = strips.sums + first;
      const auto column_of = [columns = static_cast<Offset>(t_.columns)](Offset at) {
        return at % columns;
      };
      const Offset column = column_of(*sums);
      const std::span next(sums,
                           std::min(WinogradGradientTiling::check_rows, strips.count - first));
      product.rows = std::ranges::upper_bound(next, column, {}, column_of) - next.begin();
      product.columns = width_at(column, totals);
      product.a.rows = strips.offsets + first;
      product.b.data = outputs + column;
      micro_.multiply(product);
      for (Index row = 0; row < product.rows; ++row) {
        if (!add(sums[row], product.c.data + row * t_.strip, product.columns)) continue;
        strips.sums[kept] = sums[row];
        strips.offsets[kept++] = strips.offsets[first + row];
      }
    }
    strips.count = kept;
  }

  /// Where one tap of the first input channel lies.
  struct Tap {
    Index offset = 0;   ///< This is its offset in a window of the patch.
    Index product = 0;  ///< This is the row of the products that it comes from.
  };

  const ConvProblem& p_;
  const WinogradGradientTiling& t_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  std::vector<Offset> input_tile_;
  std::vector<Offset> output_tile_;
  std::vector<T> point_weights_;
  std::vector<Tap> taps_;
  T energy_scale_;
  T factor_;  ///< Times the root of a squared error, this gives the required magnitude.
};

}  // namespace faltung
