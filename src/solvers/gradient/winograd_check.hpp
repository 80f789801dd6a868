// The check of Winograd's weight gradient.
//
// Each slab estimates the squares of its errors, as the forward check does. A sum has so many terms
// that a few of them usually show the magnitude that it needs. So the check forms the plain
// products of |input| and |grad_output| over a sample of the pixels, for as long as a strip lacks
// something. A strip is one tap of one input, for a few outputs. What still lacks is summed
// plainly.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/parallel.hpp"
#include "solvers/gradient/winograd_summing.hpp"
#include "solvers/transform/accuracy_check.hpp"
#include "solvers/transform/winograd_grid.hpp"

namespace faltung {

template <class T>
class GradientCheck {
 public:
  /// Some inputs of a block. All pointers are at the first of them.
  struct Totals {
    Source input;
    Source grad_output;
    const FilterBlock& block;
    T* sums;
    const T* squared_errors;  ///< Laid out as the products at a point.
  };

  /// Scratch that the transforms no longer need, and some of the check's own.
  struct Room {
    T* patch;
    T* outputs;  ///< A box of grad_output.
    T* lacks;    ///< Laid out as the sums.
    T* own;
  };

  /// It keeps the references.
  GradientCheck(const ConvProblem& problem, const WinogradSumming& summing,
                const Kernels<T>& kernels, const MicroKernel<T>& micro_kernel)
      : p_(problem),
        t_(summing),
        kernels_(kernels),
        micro_(micro_kernel),
        input_tile_(places_in(t_.patch, &WinogradAxis::points)),
        output_tile_(places_in(t_.output_patch, &WinogradAxis::outputs)) {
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

  /// Gives the tiles of a patch one more point, with their energies. Its products are then the
  /// squares of what the sums would be if their terms had random signs.
  template <Stage Which>
  void add_energies(const T* patch, const Box& box, Index values, T* to,
                    const PointStrides& places) const {
    const bool inputs = Which == Stage::inputs_to_points;
    const std::vector<Offset>& tile = inputs ? input_tile_ : output_tile_;
    for_each_piece<Which>(t_.axes, box, (inputs ? t_.patch : t_.output_patch).window_strides(),
                          places, [&](Index from, Index row) {
                            kernels_.checks->energies(patch + from, tile.data(), std::ssize(tile),
                                                      values, energy_scale_,
                                                      to + t_.points * places.point + row);
                          });
  }

  /// Turns some products of that last point into the squares of their sums' errors, in roundings.
  void estimate(T* products, Index count) const {
    static constexpr T both = scale * scale;
    kernels_.checks->raise_to_squares(
        {{products, t_.product_point}, point_weights_.data(), t_.points, &both, 0, count},
        products + t_.points * t_.product_point);
  }

  /// Makes the sums keep the promise. Returns the number that it formed plainly.
  Index check(const Totals& totals, const Room& room, const Worker& worker) const {
    Strips strips = list_strips(totals, room);
    walk(totals, room, strips, true, worker, [&](Index at, const T* magnitudes, Index width) {
      return kernels_.checks->add_where_lacking(room.lacks + at, magnitudes, -1, room.lacks + at,
                                                width);
    });
    Index doubts = 0;
    for (const Offset first : std::span(strips.sums, strips.count)) {
      for (Index at = first; at < first + width_at(first % t_.columns, totals); ++at) {
        if (room.lacks[at] <= 0) continue;
        totals.sums[at] = 0;
        ++doubts;
      }
    }
    walk(totals, room, strips, false, worker, [&](Index at, const T* sums, Index width) {
      return kernels_.checks->add_where_lacking(room.lacks + at, sums, 1, totals.sums + at, width);
    });
    return doubts;
  }

 private:
  /// How many standard deviations of its estimate an error is allowed.
  static constexpr double deviations = 9;

  /// Lifts the squares of small gradients above underflow.
  static constexpr T scale = 0x1p10;

  /// The sample takes every ninth pixel: few images are a multiple of that wide.
  static constexpr Index spacing = 9;

  /// The pixels that one product adds up, at first and at most.
  static constexpr Index first_stint = 16;
  static constexpr Index longest_stint = WinogradSumming::longest_stint;

  /// Those that lack something, in the order of their outputs.
  struct Strips {
    Offset* sums;    ///< Where they lie among the sums,
    Offset* places;  ///< and where their tap meets the patch.
    Index count;
  };

  Index width_at(Index column, const Totals& totals) const {
    return std::min(t_.strip, totals.block.outs.size - column);
  }

  /// Of the values of one tile.
  std::vector<Offset> places_in(const Patch& patch, Index WinogradAxis::*size) const {
    const PixelStrides strides = patch.window_strides();
    std::vector<Offset> places;
    for_each_position(each_axis(t_.axes, size), [&](const Extent& at) {
      Index place = 0;
      for (int axis = 0; axis < spatial_axes; ++axis)
        place += at[axis] * t_.axes[axis].shift * strides.pixel[axis + 1];
      places.push_back(static_cast<Offset>(place));
    });
    return places;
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
                          found.place += run + step * t_.axes[at].shift * strides.pixel[at + 1];
                          found.product += run + step / t_.axes[at].taps * piece_strides[at];
                        }
                      });
  }

  Strips list_strips(const Totals& totals, const Room& room) const {
    Offset* const lists = origins_in(room) + longest_stint;
    Strips strips = {lists, lists + t_.most_strips, 0};
    for (Index column = 0; column < totals.block.outs.size; column += t_.strip) {
      Index at = column;
      for (Index in = 0; in < totals.block.channels.size; ++in) {
        for (const Tap& tap : taps_) {
          const T* squares = totals.squared_errors + (tap.product + in) * t_.columns + column;
          if (kernels_.checks->find_lacks(squares, factor_, totals.sums + at, room.lacks + at,
                                          width_at(column, totals))) {
            strips.sums[strips.count] = static_cast<Offset>(at);
            strips.places[strips.count++] = static_cast<Offset>(tap.place + in);
          }
          at += t_.columns;
        }
      }
    }
    return strips;
  }

  Offset* origins_in(const Room& room) const {
    return reinterpret_cast<Offset*>(room.own + WinogradSumming::stint_rows * t_.strip);
  }

  /// Without the outputs that only fill its last tiles.
  Box clipped(Index number) const {
    Box box = t_.box(number);
    for (int at = 0; at < spatial_axes; ++at)
      box[at + 1].size = std::min(box[at + 1].size, p_.axes[at].output - box[at + 1].first);
    return box;
  }

  /// Forms the strips' products a stint of pixels at a time: of the sample's magnitudes, or else of
  /// all values. A strip stays for as long as add(its place, products, width) is true.
  template <class Add>
  void walk(const Totals& totals, const Room& room, Strips& strips, bool sampled,
            const Worker& worker, const Add& add) const {
    Offset* const origins = origins_in(room);
    const PixelStrides windows = t_.patch.window_strides();
    const Index step = sampled ? spacing : 1;
    Index stint = sampled ? first_stint : longest_stint;
    for (Index number = 0; number < t_.boxes.count() && strips.count > 0 && !worker.cancelled();
         ++number) {
      const Box box = clipped(number);
      const BoxSizes sizes = sizes_of(box);
      t_.patch.gather(kernels_, totals.input, totals.block.channels.size, box, false, room.patch);
      const PixelStrides from(p_.output);
      transfer(copies_for(kernels_, totals.grad_output.dtype).read,
               {(totals.grad_output + from.offset(0, box)).data, from},
               {room.outputs, PixelStrides(t_.columns, sizes, Layout::channels_last)},
               totals.block.outs.size, box);
      if (sampled) kernels_.checks->make_absolute(room.patch, t_.patch.size());
      const Index pixels = ceil_div(pixels_in(sizes), step);
      for (Index done = 0; done < pixels && strips.count > 0;) {
        const Index depth = std::min(stint, pixels - done);
        T* const outputs = room.outputs + done * step * t_.columns;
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
        product.a = {.data = room.patch, .depths = origins};
        product.b = {outputs, step * t_.columns, micro_.shape.nr};
        product.c = {room.own, t_.strip};
        multiply_strips(product, totals, strips, add);
        done += depth;

        stint = std::min(2 * stint, longest_stint);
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
      const std::span next(sums, std::min(WinogradSumming::stint_rows, strips.count - first));
      product.rows = std::ranges::upper_bound(next, column, {}, column_of) - next.begin();
      product.columns = width_at(column, totals);
      product.a.rows = strips.places + first;
      product.b.data = outputs + column;
      micro_.multiply(product);
      for (Index row = 0; row < product.rows; ++row) {
        if (!add(sums[row], product.c.data + row * t_.strip, product.columns)) continue;
        strips.sums[kept] = sums[row];
        strips.places[kept++] = strips.places[first + row];
      }
    }
    strips.count = kept;
  }

  /// Of the first input.
  struct Tap {
    Index place = 0;    ///< In the patch.
    Index product = 0;  ///< The row of the products that it comes from.
  };

  const ConvProblem& p_;
  const WinogradSumming& t_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  std::vector<Offset> input_tile_;
  std::vector<Offset> output_tile_;
  std::vector<T> point_weights_;
  std::vector<Tap> taps_;
  T energy_scale_;
  T factor_;
};

}  // namespace faltung
