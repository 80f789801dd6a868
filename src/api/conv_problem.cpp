// Checks a convolution's arguments, and derives its windows, its result's shape and its problem.
#include "api/conv_problem.hpp"

#include <cstdlib>

#include "api/enumerations.hpp"
#include "api/integers.hpp"
#include "api/limits.hpp"
#include "api/views.hpp"
#include "core/text.hpp"

namespace faltung {
namespace {

/// No stride, dilation, padding or number of groups may be larger than this.
constexpr Index largest_setting = Index{1} << 40;

void check_setting(std::string_view name, const PerAxis& setting, int rank, Index least) {
  const Dims& values = setting.values;
  const auto shown = [&] { return values.size() == 1 ? concat(values[0]) : concat(values); };
  if (values.size() != 1 && values.size() != rank) {
    if (rank == 1) {
      fail(name, " is ", shown(), "; with one spatial axis it must be one number",
           name == "padding" && values.size() == 2
               ? concat(", or a (low, high) pair: (", values, ",) in Python, Padding::sides in C++")
               : "");
    }
    fail(name, " is ", shown(), "; it must be one number, or one for each of the ", rank,
         " spatial axes");
  }
  for (const Index value : values) {
    if (value < least) fail(name, " is ", shown(), "; it must be at least ", least);
    if (value > largest_setting) fail(name, " is ", shown(), "; it must be at most 2^40");
  }
}

/// Returns (count - 1) * step + 1, the length that so many points cover if they lie `step` apart.
/// Throws a ValueError that calls the step `what` if that length is too large.
Index strided_length(Index count, Index step, std::string_view what) {
  Index length = 0;
  if (__builtin_mul_overflow(count - 1, step, &length) || length > most_elements) {
    fail(what, " is ", step, ", which is too large for a size of ", count);
  }
  return length + 1;
}

void check_pool(const MaxPool& pool, int rank) {
  check_setting("the pool's kernel_size", pool.kernel_size, rank, 1);
  if (pool.stride) check_setting("the pool's stride", *pool.stride, rank, 1);
  check_setting("the pool's padding", pool.padding, rank, 0);
  for (int axis = 0; axis < rank; ++axis) {
    if (2 * pool.padding[axis] > pool.kernel_size[axis]) {
      fail("the pool's padding is ", pool.padding[axis], "; it must be at most half of its ",
           "kernel_size, ", pool.kernel_size[axis]);
    }
  }
}

void check_transposed(const ConvParams& params, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    const Index extra = params.output_padding[axis];
    const Index bound = std::max(params.stride[axis], params.dilation[axis]);
    if (!params.transposed && extra != 0) {
      fail("output_padding is ", extra, "; it must be 0 unless the convolution is transposed");
    }
    if (extra >= bound) {
      fail("output_padding is ", extra, "; it must be less than the stride or the dilation, ",
           bound);
    }
  }
  if (params.transposed && params.padding_mode != PaddingMode::zeros) {
    fail("padding_mode is '", name_of(params.padding_mode),
         "'; a transposed convolution takes only 'zeros'");
  }
}

Index count_outputs(const View& weight, const ConvParams& params) {
  return params.transposed ? weight.shape[1] * params.groups : weight.shape[0];
}

void check_padding_mode(PaddingMode mode, Index padding, Index size, int axis) {
  const Index most = mode == PaddingMode::reflect ? size - 1 : size;
  if ((mode == PaddingMode::reflect || mode == PaddingMode::circular) && padding > most) {
    fail("padding is ", padding, " on spatial axis ", axis, "; with padding_mode '", name_of(mode),
         "' and a size of ", size, " it can be at most ", most);
  }
}

Window conv_window(Index size, Index kernel, const ConvParams& params, int axis) {
  Window w = {
      size, 0, kernel, params.stride[axis], params.dilation[axis], params.padding.low[axis]};
  Index far = params.padding.high[axis];
  const Index span = strided_length(kernel, w.dilation, "dilation");
  if (params.padding.keep_size) {
    w.pad = (span - 1) / 2;
    far = span - 1 - w.pad;
  }
  if (size == 0) fail("input has size 0 on spatial axis ", axis, "; it must be at least 1");
  if (params.transposed) {
    const Index whole =
        strided_length(size, w.stride, "stride") + span - 1 + params.output_padding[axis];
    w.output = whole - w.pad - far;
    if (w.output < 1) {
      fail("padding takes ", w.pad + far, " from spatial axis ", axis,
           " of the result; it can take at most ", whole - 1);
    }
    return w;
  }
  check_padding_mode(params.padding_mode, std::max(w.pad, far), size, axis);
  if (span > size + w.pad + far) {
    fail("weight's kernel spans ", span, " on spatial axis ", axis,
         ", but the padded input has only ", size + w.pad + far,
         "; use a smaller kernel or dilation, or more padding");
  }
  w.output = (size + w.pad + far - span) / w.stride + 1;
  return w;
}

/// Returns a pool that gives the same maxima, with a window and a stride of at most a few times the
/// input. Solvers visit each tap of a pool, even one that meets only padding.
Window narrowed_pool(Window w) {
  const Index widest = 4 * w.input;
  if (w.kernel > widest && w.output == 1) return {w.input, 1, w.input, w.input};
  if (w.kernel > widest) {
    // Every window still reaches the far end, and starts where it did or else before the input.
    const Index skipped = std::max<Index>(0, std::min(w.stride, w.pad) - w.input);
    const Index pad = std::min(w.pad - skipped, 2 * w.input);
    w.stride -= skipped;
    w.kernel -= 2 * (w.pad - pad);
    w.pad = pad;
  }
  w.stride = std::min(w.stride, widest);
  return w;
}

Window pool_window(Index size, const std::optional<MaxPool>& pool, int axis) {
  if (!pool) return {.input = size, .output = size};
  const Index kernel = pool->kernel_size[axis];
  Window w = {
      size, 0, kernel, pool->stride ? (*pool->stride)[axis] : kernel, 1, pool->padding[axis]};
  const Index room = size + 2 * w.pad - kernel + (pool->ceil_mode ? w.stride - 1 : 0);
  if (room < 0) {
    fail("the pool's kernel_size is ", kernel, " on spatial axis ", axis,
         ", but the padded result has only ", size + 2 * w.pad);
  }
  w.output = room / w.stride + 1;
  if ((w.output - 1) * w.stride >= size + w.pad) --w.output;  // That window is all padding.
  return narrowed_pool(w);
}

/// Returns whether the channels lie closer together than the pixels.
bool is_channels_last(const View& input, int channel_axis) {
  const Index channel = std::abs(input.strides[channel_axis]);
  bool has_pixels = false;
  for (int axis = channel_axis + 1; axis < input.shape.size(); ++axis) {
    if (input.shape[axis] == 1) continue;
    if (std::abs(input.strides[axis]) <= channel) return false;
    has_pixels = true;
  }
  return has_pixels && input.shape[channel_axis] > 1 && channel != 0;
}

}  // namespace

void check_layer(const View& weight, const ConvParams& params) {
  check_operand("weight", weight, &Types::weight, "weight", weight);
  const int rank = weight.shape.size() - 2;
  if (rank < 1 || rank > spatial_axes ||
      std::find(weight.shape.begin() + 2, weight.shape.end(), 0) != weight.shape.end()) {
    fail("weight has the shape ", weight.shape, "; it must be ",
         params.transposed ? "(in, out / groups" : "(out, in / groups",
         ", kernel...) with one to three kernel sizes, none of them 0");
  }
  if (params.groups < 1 || params.groups > largest_setting) {
    fail("groups is ", params.groups, "; it must be at least 1, and divide the channels");
  }
  if (weight.shape[0] % params.groups != 0) {
    fail("groups is ", params.groups, "; it must divide the ", weight.shape[0],
         params.transposed ? " input" : " output", " channels of weight ", weight.shape);
  }
  count_elements("weight", {weight.shape[1], params.groups});
  check_setting("stride", params.stride, rank, 1);
  check_setting("padding", params.padding.low, rank, 0);
  check_setting("padding", params.padding.high, rank, 0);
  check_setting("dilation", params.dilation, rank, 1);
  check_setting("output_padding", params.output_padding, rank, 0);
  for (const Index stride : params.stride.values) {
    if (params.padding.keep_size && stride != 1) {
      fail("padding is 'same' and stride is ", stride, "; 'same' needs a stride of 1");
    }
  }
  check_enumerator(params.padding_mode, padding_mode_names, "padding_mode");
  check_enumerator(params.activation.kind, activation_names, "activation");
  check_transposed(params, rank);
  if (params.pool) check_pool(*params.pool, rank);
  Epilogue steps = check_bias_and_scale(params.bias, params.scale, "weight", weight,
                                        count_outputs(weight, params), "output channel");
  steps.activation = params.activation;
  if (is_byte(weight.dtype)) check_integer_steps(steps, params.pool.has_value());
}

ConvDescription::ConvDescription(const View& input, const View& weight, const ConvParams& params,
                                 const ConvArrays& arrays, bool prepared)
    : rank_(weight.shape.size() - 2), batched_(input.shape.size() == rank_ + 2) {
  check_operand("input", input, &Types::input, "input", input);
  check_operand("weight", weight, &Types::weight, "input", input);
  if (!prepared) check_layer(weight, params);
  if (!batched_ && input.shape.size() != rank_ + 1) {
    fail("input has the shape ", input.shape, "; with weight ", weight.shape, " it must have ",
         rank_ + 2, " axes (batch, channels, spatial...) or ", rank_ + 1, " without the batch");
  }
  const int channel_axis = batched_ ? 1 : 0;
  const Index outputs = count_outputs(weight, params);
  p_.pass = params.transposed ? Pass::input_gradient : Pass::forward;
  p_.device = input.location.device;
  p_.types = Types::all(input.dtype);
  p_.padding_mode = params.padding_mode;
  p_.prepared = prepared;
  p_.epilogue =
      check_bias_and_scale(params.bias, params.scale, "input", input, outputs, "output channel");
  p_.epilogue.residual = arrays.residual.has_value();
  p_.epilogue.activation = params.activation;
  p_.epilogue.blends = check_blend(arrays.blend, arrays.out);
  if (p_.types.are_integers()) check_integer_steps(p_.epilogue, params.pool.has_value());
  p_.batch = batched_ ? input.shape[0] : 1;
  p_.groups = params.groups;
  p_.in_channels = params.transposed ? weight.shape[0] / p_.groups : weight.shape[1];
  p_.out_channels = outputs / p_.groups;
  check_channels(input, weight);

  p_.input = image_strides(input.strides);
  set_weight_strides(weight.strides);
  for (int axis = 0; axis < rank_; ++axis) {
    const int slot = spatial_axes - rank_ + axis;
    p_.axes[slot] =
        conv_window(input.shape[channel_axis + 1 + axis], weight.shape[2 + axis], params, axis);
    p_.pool[slot] = pool_window(p_.axes[slot].output, params.pool, axis);
  }

  const Dims unpooled = result_shape(p_.axes);
  count_elements("the result", unpooled);
  if (arrays.residual) {
    check_operand("residual", *arrays.residual, &Types::residual, "input", input);
    p_.residual = image_strides(broadcast_strides("residual", *arrays.residual, unpooled));
  }
  shape = result_shape(p_.pool);
  strides = strides_like(input, shape);
  if (arrays.out) {
    check_operand("out", *arrays.out, &Types::output, "input", input);
    check_out(*arrays.out, shape);
  }
}

void ConvDescription::set_weight_strides(const Dims& given) {
  p_.weight = {given[0], given[1], {}};
  std::copy_n(given.begin() + 2, rank_, p_.weight.spatial.end() - rank_);
  p_.weight_group = (p_.pass == Pass::forward ? p_.out_channels : p_.in_channels) * given[0];
}

void ConvDescription::check_channels(const View& input, const View& weight) const {
  const int channel_axis = batched_ ? 1 : 0;
  const int last = input.shape.size() - 1;
  const Index channels = input.shape[channel_axis];
  const Index expected = p_.groups * p_.in_channels;
  if (channels == expected) return;

  std::string hint;
  if (input.shape[last] == expected) {
    Dims order;
    for (int axis = 0; axis <= last; ++axis) {
      order.push_back(axis < channel_axis ? axis : axis == channel_axis ? last : axis - 1);
    }
    hint = concat(". If its channels come last, pass input.transpose", order,
                  " (permute in PyTorch; in C and C++, that order of the shape and strides), which "
                  "copies nothing");
  } else if (channels % p_.groups != 0) {
    hint = ". groups must divide the channels";
  }
  fail("input has the shape ", input.shape, ", with ", channels, " channels on axis ", channel_axis,
       "; weight ", weight.shape, " with groups=", p_.groups, " needs ", expected, hint);
}

ImageStrides ConvDescription::image_strides(const Dims& given) const {
  const int channel_axis = batched_ ? 1 : 0;
  ImageStrides image = {batched_ ? given[0] : 0, given[channel_axis], {}};
  std::copy_n(given.begin() + channel_axis + 1, rank_, image.spatial.end() - rank_);
  return image;
}

Dims ConvDescription::result_shape(const Windows& windows) const {
  Dims sizes;
  if (batched_) sizes.push_back(p_.batch);
  sizes.push_back(p_.groups * p_.out_channels);
  for (int slot = spatial_axes - rank_; slot < spatial_axes; ++slot) {
    sizes.push_back(windows[slot].output);
  }
  return sizes;
}

Dims ConvDescription::strides_like(const View& model, const Dims& sizes) const {
  const int channel_axis = batched_ ? 1 : 0;
  Dims steps = dense_strides(sizes);
  if (is_channels_last(model, channel_axis)) {
    for (int axis = channel_axis + 1; axis < sizes.size(); ++axis)
      steps[axis] *= sizes[channel_axis];
    steps[channel_axis] = 1;
  }
  return steps;
}

ConvProblem ConvDescription::as_given(const Dims& result_strides) const {
  ConvProblem whole = p_;
  whole.output = image_strides(result_strides);
  check_limits(whole);
  if (whole.types.are_integers()) check_sums(largest_sum(whole));
  return whole;
}

ConvProblem ConvDescription::problem(const Dims& result_strides) const {
  return canonical(as_given(result_strides));
}

}  // namespace faltung
