// Defines the operators that sample an image at places that a tensor gives.
#include "graph/operators/windows.hpp"

namespace faltung::graph {
namespace {

Slot with_contiguous_channels(Emitter& emitter, const Slot& image) {
  if (image.shape[1] == 1 || image.strides[1] == 1) return image;
  return arranged(emitter, image, image.type, with_innermost(plain_order(image.rank()), 1));
}

/// `points` is (batch, points, axes), and `to` is (batch, points, channels).
void sample(Emitter& emitter, const Slot& to, const Slot& image, const Slot& points,
            const Sampling& how) {
  if (image.rank() - 2 > SampleStep::most_axes)
    fail("the image has over ", SampleStep::most_axes, " spatial axes");
  if (image.count() == 0 && to.count() > 0) fail("the image is empty");
  if (emitter.skips(to)) return;
  const Slot source = with_contiguous_channels(emitter, image);
  emitter.emit({to.place,
                {source.place, arranged(emitter, points, to.type, {0, 1, 2}).place},
                SampleStep{source, to, how}});
}

void grid_sample(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot x = is_float(call[0].type) ? call.reals(0) : cast_to(emitter, call[0], DType::float64);
  const Slot& grid = call.of_rank(1, x.rank());
  const int last = x.rank() - 1;
  if (x.rank() < 3 || grid.shape[0] != x.shape[0] || grid.shape[last] != x.rank() - 2)
    fail("the grid needs the image's batch, and a coordinate for each of its spatial axes");
  const std::string_view mode = call.node.word("mode", "linear");
  const std::string_view border = call.node.word("padding_mode", "zeros");
  using enum Sampling::Interpolation;
  using enum Sampling::Border;
  const Sampling how = {mode == "nearest"         ? nearest
                        : mode.ends_with("cubic") ? cubic
                                                  : linear,
                        border == "zeros"    ? zeros
                        : border == "border" ? clamp
                                             : reflect,
                        call.node.integer("align_corners", 0) != 0 ? Sampling::Scale::centres
                                                                   : Sampling::Scale::edges};
  const Slot to = emitter.temporary(x.type, spliced(grid.shape, last, last + 1, {x.shape[1]}));
  const Index points = size_of_axes(grid.shape, 1, last);
  sample(emitter, to.split({x.shape[0], points, x.shape[1]}), x,
         reshaped(emitter, grid, {x.shape[0], points, grid.shape[last]}), how);
  call.give(to.permuted(spliced(plain_order(last), 1, 1, {last})), call[0].type);
}

void affine_grid(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& theta = call.reals(0);
  const Dims size(call.known(1).integers());
  const int rank = size.size() - 2;
  if (rank < 2 || rank > 3 || theta.shape != Dims{size[0], rank, rank + 1})
    fail("theta does not suit the size ", size);
  const Dims sides = spliced(size, 0, 2, {});
  for (const Index side : sides) bounded(side, "a size", 0);
  const Index points = size_of_axes(sides, 0, rank);
  const bool aligns = call.node.integer("align_corners", 0) != 0;
  // Each point has its coordinates from the last axis on, and a 1. They are stored apart, in runs.
  const Slot regular = emitter.table_of_reals(theta.type, {rank + 1, points}, [&](double* to) {
    for (Index axis = rank - 1, inner = 1; axis >= 0 && points > 0;
         inner *= sides[static_cast<int>(axis--)]) {
      const double count = real(sides[static_cast<int>(axis)]);
      for (Index point = 0; point < points; ++point) {
        const double at = real(point / inner % sides[static_cast<int>(axis)]);
        *to++ = (aligns ? 2 * at / std::max(count - 1, 1.0) : (2 * at + 1) / count) - 1;
      }
    }
    std::fill_n(to, points, 1);
  });
  const Slot grid = expand(emitter, "MatMul", {theta, regular});
  call.alias(grid.permuted({0, 2, 1}).split(spliced({size[0], rank}, 1, 1, sides)));
}

/// Samples the windows into columns, as im2col would, and multiplies those by the weight.
class DeformableConvolution {
 public:
  explicit DeformableConvolution(Call& call)
      : call_(call),
        emitter_(call.emitter),
        x_(call.reals(0, 3)),
        weight_(call.of_rank(1, x_.rank())),
        window_(window_of(call.node, weight_.shape)),
        rank_(x_.rank() - 2),
        batch_(x_.shape[0]),
        taps_(size_of_axes(window_.kernel, 0, rank_)),
        parts_(bounded(call.node.integer("offset_group", 1), "offset_group", 1)),
        groups_(bounded(window_.groups, "group", 1)) {
    call.check_same_type(0, call.operands());
    const Index channels = x_.shape[1];
    if (channels % parts_ != 0 || weight_.shape[1] * groups_ != channels ||
        weight_.shape[0] % groups_ != 0)
      fail("its channels do not suit its weight and its groups");
    constexpr Index most_parts = 4096;  // Each takes a step.
    if (parts_ > most_parts) fail("offset_group is past the limit of ", most_parts);
    for (int axis = 0; axis < rank_; ++axis) {
      const Index room =
          x_.shape[axis + 2] + window_.low[axis] + window_.high[axis] - window_.span(axis);
      if (room < 0) fail("the window is larger than the padded input");
      sides_.push_back(room / window_.stride[axis] + 1);
    }
    pixels_ = size_of_axes(sides_, 0, rank_);
  }

  void emit() {
    const Index inputs = weight_.shape[1];
    const Index outputs = weight_.shape[0] / groups_;
    const Slot windows =
        columns().split({batch_, pixels_, taps_, groups_, inputs}).permuted({0, 3, 1, 2, 4});
    const Slot filters =
        reshaped(emitter_, weight_, {groups_, outputs, inputs, taps_}).permuted({0, 1, 3, 2});
    const Slot sums = expand(
        emitter_, "MatMul",
        {reshaped(emitter_, windows, {batch_, groups_, pixels_, taps_ * inputs}),
         reshaped(emitter_, filters, {groups_, outputs, taps_ * inputs}).permuted({0, 2, 1})});
    const Slot to = call_.result(x_.type, spliced(sides_, 0, 0, {batch_, weight_.shape[0]}),
                                 with_innermost(plain_order(x_.rank()), 1));
    const Slot image = reshaped(emitter_, sums.permuted({0, 1, 3, 2}), to.shape);
    if (!call_.has(3)) return copy(emitter_, to, image);
    map(emitter_, to, Map::add,
        {image, call_[3].split(spliced(ones(rank_), 0, 0, {weight_.shape[0]}))});
  }

 private:
  /// Returns the offsets or the mask as (part, batch, pixel, tap, each).
  Slot by_tap(int operand, Index each) const {
    count_bytes(x_.type, {parts_, taps_, each});
    if (const Dims needed = spliced(sides_, 0, 0, {batch_, parts_ * taps_ * each});
        call_[operand].shape != needed)
      fail("operand ", operand, " has the shape ", call_[operand].shape, ", where ", needed,
           " is needed");
    return reshaped(emitter_, call_[operand], {batch_, parts_, taps_, each, pixels_})
        .permuted({1, 0, 4, 2, 3});
  }

  /// Returns the places of the taps without their offsets, as (pixel, tap, axis from the last).
  Slot regular_places() const {
    return emitter_.table_of_reals(x_.type, {pixels_, taps_, rank_}, [&](double* to) {
      for (Index at = 0; at < pixels_ * taps_; ++at) {
        Index pixel = at / taps_;
        Index tap = at % taps_;
        for (int axis = rank_ - 1; axis >= 0;
             pixel /= sides_[axis], tap /= window_.kernel[axis], --axis) {
          *to++ = real(pixel % sides_[axis] * window_.stride[axis] - window_.low[axis] +
                       tap % window_.kernel[axis] * window_.dilation[axis]);
        }
      }
    });
  }

  /// Returns the samples as (batch, pixel, tap, channel).
  Slot columns() const {
    const Slot offsets = by_tap(2, rank_).sliced(4, rank_ - 1, rank_, -1);
    const Slot points = emitter_.temporary(x_.type, offsets.shape);
    map(emitter_, points, Map::add, {offsets, regular_places()});
    const Slot image = with_contiguous_channels(emitter_, x_);
    const Index width = x_.shape[1] / parts_;
    const Slot all = emitter_.temporary(x_.type, {batch_, pixels_, taps_, parts_, width});
    for (Index part = 0; part < parts_; ++part) {
      sample(emitter_, all.sliced(3, part, 1).split({batch_, pixels_ * taps_, width}),
             image.sliced(1, part * width, width),
             points.sliced(0, part, 1).split({batch_, pixels_ * taps_, rank_}), {});
    }
    if (call_.has(4))
      map(emitter_, all, Map::multiply, {all, by_tap(4, 1).permuted({1, 2, 3, 0, 4})});
    return all.split({batch_, pixels_, taps_, x_.shape[1]});
  }

  Call& call_;
  Emitter& emitter_;
  Slot x_;
  Slot weight_;
  SlidingWindow window_;
  int rank_;
  Index batch_;
  Index taps_;
  Index parts_;  ///< The channels are cut into so many parts, each of which has its own offsets.
  Index groups_;
  Dims sides_;
  Index pixels_ = 0;
};

void pool_regions(Call& call, const Slot& boxes, const Slot& images, const Dims& bins,
                  RegionPooling pooling) {
  Emitter& emitter = call.emitter;
  call.of_rank(0, 4);
  const Slot& x = call.reals(0);
  const Index regions = boxes.shape[0];
  constexpr Index most_samples = 1024;
  const Index samples = std::max<Index>(call.node.integer("sampling_ratio", 0), 0);
  if (samples > most_samples) fail("sampling_ratio is past the limit of ", most_samples);
  const Slot to = emitter.temporary(x.type, {regions, x.shape[1], bins[0], bins[1]}, {0, 2, 3, 1});
  call.alias(to);
  const Slot corners = arranged(emitter, boxes.split({regions, 4}), x.type, {0, 1});
  const Slot numbers = arranged(emitter, images.split({regions}), DType::int64, {0});
  if (emitter.skips(to)) return;
  const Slot source = with_contiguous_channels(emitter, x);
  const bool is_half_pixel =
      call.node.word("coordinate_transformation_mode", "half_pixel") == "half_pixel";
  emitter.emit({to.place,
                {source.place, corners.place, numbers.place},
                RegionStep{source, to, pooling, call.node.real("spatial_scale", 1), is_half_pixel,
                           samples}});
}

void roi_align(Call& call) {
  const auto bins = [&](std::string_view key) {
    return bounded(call.node.integer(key, 1), key, 1);
  };
  pool_regions(
      call, call.of_rank(1, 2), call.indices(2), {bins("output_height"), bins("output_width")},
      call.node.word("mode", "avg") == "avg" ? RegionPooling::mean : RegionPooling::largest_term);
}

void max_roi_pool(Call& call) {
  const Slot rows = call.of_rank(1, 2).split({call[1].shape[0], 5});
  pool_regions(call, rows.sliced(1, 1, 4), rows.sliced(1, 0, 1),
               per_axis(call.node, "pooled_shape", 2, 1), RegionPooling::largest_pixel);
}

}  // namespace

Operators warping_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"GridSample", grid_sample, 2, 2,
       "align_corners mode=nearest|linear|cubic|bilinear|bicubic "
       "padding_mode=zeros|border|reflection"},
      {"AffineGrid", affine_grid, 2, 2, "align_corners", 0b10},
      {"DeformConv", [](Call& call) { DeformableConvolution(call).emit(); }, 3, 5,
       "dilations group kernel_shape offset_group pads strides"},
      {"RoiAlign", roi_align, 3, 3,
       "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height "
       "output_width sampling_ratio spatial_scale"},
      {"MaxRoiPool", max_roi_pool, 2, 2, "pooled_shape spatial_scale"},
  });
  return operators;
}

}  // namespace faltung::graph
