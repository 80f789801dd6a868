// The depthwise kernel, which depthwise.hpp describes. A block takes three steps: it fetches its
// patch and filters, forms its sums in strips, and stores them through the activation.
#include "cuda/kernels/depthwise.hpp"

#include <bit>

#include "cuda/kernels/box_copy.hpp"

namespace faltung::cuda {
namespace {

constexpr int strip = DepthwiseTiling::strip;

/// Adds up to four taps to a strip, whose window starts in the quads `a` and `b` and goes on in
/// `c`. A missing tap is skipped, since a weight of 0 in its place would spread a NaN.
FALTUNG_DEVICE void add_taps(const Quad& a, const Quad& b, const Quad& c, const Quad weights,
                             int taps, float (&sums)[strip]) {
  FALTUNG_UNROLL
  for (int tap = 0; tap < 4; ++tap) {
    if (tap > 0 && tap >= taps) return;
    FALTUNG_UNROLL
    for (int at = 0; at < strip; ++at) {
      const int from = at + tap;
      sums[at] += (from < 4 ? a : from < 8 ? b : c).values[from % 4] * weights.values[tap];
    }
  }
}

/// Adds one row of taps to a strip. Two loads feed 32 multiply-adds, and the three quads rotate
/// their roles, so that no register is moved.
FALTUNG_DEVICE void add_row(const Quad* inputs, const Quad* weights, int taps,
                            float (&sums)[strip]) {
  Quad a = inputs[0];
  Quad b = inputs[1];
  FALTUNG_NO_UNROLL
  for (; taps > 12; taps -= 12, inputs += 3, weights += 3) {
    const Quad c = inputs[2];
    add_taps(a, b, c, weights[0], 4, sums);
    a = inputs[3];
    add_taps(b, c, a, weights[1], 4, sums);
    b = inputs[4];
    add_taps(c, a, b, weights[2], 4, sums);
  }
  const Quad c = inputs[2];
  if (taps <= 4) return add_taps(a, b, c, weights[0], taps, sums);
  add_taps(a, b, c, weights[0], 4, sums);
  a = inputs[3];
  if (taps <= 8) return add_taps(b, c, a, weights[1], taps - 4, sums);
  add_taps(b, c, a, weights[1], 4, sums);
  b = inputs[4];
  add_taps(c, a, b, weights[2], taps - 8, sums);
}

/// Calls body(taps), with a compile-time constant if it is small: branches would dominate a short
/// row.
template <class Body>
FALTUNG_DEVICE void with_taps(int taps, const Body& body) {
  switch (taps) {
    case 1: return body(std::integral_constant<int, 1>{});
    case 2: return body(std::integral_constant<int, 2>{});
    case 3: return body(std::integral_constant<int, 3>{});
    case 4: return body(std::integral_constant<int, 4>{});
    case 5: return body(std::integral_constant<int, 5>{});
    case 7: return body(std::integral_constant<int, 7>{});
    default: return body(taps);
  }
}

/// Returns the box {channels, of(0), of(1), of(2)}.
template <class Of>
Box box_of(Index channels, const Of& of) {
  return {narrow(channels), narrow(of(0)), narrow(of(1)), narrow(of(2))};
}

Box forward_box(const ConvProblem& p, Index channels, Index Window::*number) {
  return box_of(channels, [&](int axis) { return as_forward(p, axis).*number; });
}

SpreadImage input_image(const ConvProblem& p) {
  return {forward_box(p, p.groups, &Window::input),
          box_of(p.input.channel, [&](int axis) { return p.input.spatial[axis]; }),
          box_of(0, [&](int axis) {
            const auto stride = static_cast<unsigned>(p.axes[axis].stride);
            return p.pass == Pass::forward ? 0 : std::countr_zero(stride);
          })};
}

/// A block forms one of the output channels of each of its groups.
SpreadImage result_image(const ConvProblem& p, const ImageStrides& strides) {
  return {forward_box(p, p.groups, &Window::output),
          box_of(p.out_channels * strides.channel, [&](int at) { return strides.spatial[at]; })};
}

/// The strides from one image to the next, and from one output channel of a group to the next.
struct OuterSteps {
  int image;
  int member;

  OuterSteps(Index image_stride, Index member_stride)
      : image(narrow(image_stride)), member(narrow(member_stride)) {}
};

template <class T>
class Depthwise {
 public:
  static constexpr int threads = DepthwiseTiling::threads;

  Depthwise(const ConvProblem& p, const DepthwiseTiling& tiling, const Operands& operands)
      : call_(p, operands),
        tiling_(tiling),
        input_(tiling.patch, input_image(p), tiling.input_channels_last),
        residual_(tiling.sums, result_image(p, p.residual), tiling.output_channels_last),
        output_(tiling.sums, result_image(p, p.output), tiling.output_channels_last),
        input_steps_(p.input.outer, 0),
        weight_steps_(0, p.pass == Pass::forward ? p.weight.outer : p.weight.channel),
        residual_steps_(p.residual.outer, p.residual.channel),
        output_steps_(p.output.outer, p.output.channel),
        kernel_(forward_box(p, tiling.tile()[0], &Window::kernel)),
        stride_(forward_box(p, 1, &Window::stride)),
        dilation_(forward_box(p, 1, &Window::dilation)),
        pad_(forward_box(p, 0, &Window::pad)),
        weight_strides_(box_of(p.weight_group, [&](int at) { return p.weight.spatial[at]; })),
        members_(p.out_channels),
        tiles_(box_of((p.groups - 1) / tiling.tile()[0] + 1,
                      [&](int at) { return (p.axes[at].output - 1) / tiling.tile()[at + 1] + 1; }),
               tiling.output_channels_last),
        weights_(kernel_, false),
        strips_(tiling.round(), false),
        strips_in_phase_(tiling.strips),
        tap_phases_(stride_[3]),
        groups_(narrow(p.groups)),
        all_strips_(volume(tiling.round())),
        round_channels_(tiling.round()[0]),
        all_weights_(volume(kernel_)),
        row_step_(dilation_[2] * tiling.patch.pitch[2]),
        plane_step_(dilation_[1] * tiling.patch.pitch[1]),
        row_floats_(stride_[3] * 4 * tiling.phase_quads),
        longest_phase_((kernel_[3] - 1) / stride_[3] + 1),
        long_phases_((kernel_[3] - 1) % stride_[3] + 1),
        phases_(std::min(stride_[3], kernel_[3])),
        sums_at_(tiling.patch.floats()),
        filters_at_(sums_at_ + tiling.sums.floats()),
        biases_at_(filters_at_ + tiling.tile()[0] * tiling.filter_floats),
        flipped_(p.pass != Pass::forward) {}

  FALTUNG_DEVICE void operator()(Block& block) const {
    auto* memory = block.shared<float>();
    const Place place = place_of(block.index());
    block.step([&](int thread) {
      Box corner;
      FALTUNG_UNROLL
      for (int axis = 0; axis <= spatial_axes; ++axis) {
        corner[axis] = place.origin[axis] * stride_[axis] - pad_[axis];
      }
      input_.fetch(call_.input, place.offset(input_steps_), corner, memory, thread);
      if (call_.residual != nullptr) {
        residual_.fetch_lines<false>(call_.residual, place.offset(residual_steps_), place.origin,
                                     memory + sums_at_, thread);
      }
      // The last threads are the likeliest to have had no line of the patch.
      fetch_filters(place, memory, threads - 1 - thread);
      await_fetches();
    });
    block.step([&](int thread) {
      FALTUNG_NO_UNROLL
      for (int index = thread; index < all_strips_; index += threads) sum_strips(index, memory);
    });
    block.step([&](int thread) {
      const int offset = place.offset(output_steps_);
      if (call_.activation_is_max) {
        output_.store<4>(call_.output, offset, place.origin, memory + sums_at_, thread,
                         [&](float sum) { return larger(sum, call_.floor); });
      } else {
        output_.store<1>(call_.output, offset, place.origin, memory + sums_at_, thread,
                         call_.activate);
      }
    });
  }

 private:
  /// The position of a block's tile in the result.
  struct Place {
    int member;  ///< The block forms this output channel of each group.
    Box origin;
    int image;

    FALTUNG_DEVICE int offset(const OuterSteps& steps) const {
      return image * steps.image + member * steps.member;
    }
  };

  FALTUNG_DEVICE Place place_of(unsigned block) const {
    Place place;
    place.member = members_.divmod(block);
    place.origin = tiles_.divmod(block);
    place.image = static_cast<int>(block);
    FALTUNG_UNROLL
    for (int axis = 0; axis <= spatial_axes; ++axis) place.origin[axis] *= tiling_.sums.size[axis];
    return place;
  }

  /// Each row of taps is de-interleaved into the phases of the stride, as the patch is.
  FALTUNG_DEVICE void fetch_filters(const Place& place, float* memory, int thread) const {
    FALTUNG_NO_UNROLL
    for (int index = thread; index < all_weights_; index += threads) {
      const Box at = weights_.at(index);
      const int group = place.origin[0] + at[0];
      if (group >= groups_) break;
      int offset = place.offset(weight_steps_) + group * weight_strides_[0];
      FALTUNG_UNROLL
      for (int axis = 1; axis <= spatial_axes; ++axis) {
        offset += (flipped_ ? kernel_[axis] - 1 - at[axis] : at[axis]) * weight_strides_[axis];
      }
      unsigned tap = at[3];
      const int row = (at[1] * kernel_[2] + at[2]) * stride_[3] + tap_phases_.divmod(tap);
      float* filter = memory + filters_at_ + at[0] * tiling_.filter_floats;
      fetch(filter + row * 4 * tiling_.phase_quads + tap, GlobalElement<T>{call_.weight, offset});
    }
    FALTUNG_NO_UNROLL
    for (int at = thread; at < kernel_[0] && place.origin[0] + at < groups_; at += threads) {
      call_.fetch_bias(memory + biases_at_ + at,
                       (place.origin[0] + at) * members_.value() + place.member);
    }
  }

  FALTUNG_DEVICE void add_filter(const float* inputs, const float* filter,
                                 float (&sums)[strip]) const {
    int phase = 0;
    FALTUNG_NO_UNROLL
    do {
      with_taps(phase < long_phases_ ? longest_phase_ : longest_phase_ - 1, [&](auto taps) {
        const float* weights = filter;
        int plane = 0;
        FALTUNG_NO_UNROLL
        do {
          const float* row = inputs + plane * plane_step_;
          int left = kernel_[2];
          FALTUNG_NO_UNROLL
          do {
            add_row(reinterpret_cast<const Quad*>(row), reinterpret_cast<const Quad*>(weights),
                    taps, sums);
            row += row_step_;
            weights += row_floats_;
          } while (--left > 0);
        } while (++plane < kernel_[1]);
      });
      inputs += tiling_.patch.phase_pitch;
      filter += 4 * tiling_.phase_quads;
    } while (++phase < phases_);
  }

  /// Neighbouring threads take neighbouring rows: their quads then lie in different banks.
  FALTUNG_DEVICE void sum_strips(int index, float* memory) const {
    const auto [first_channel, along, z, y] = strips_.at(index);
    unsigned phase = along;
    const int x = strips_in_phase_.divmod(phase) * strip;
    const auto place = [&](const SharedBox& box, int plane, int row) {
      return static_cast<int>(phase) * box.phase_pitch + plane * box.pitch[1] + row * box.pitch[2] +
             x;
    };
    const float* inputs = memory + place(tiling_.patch, z * stride_[1], y * stride_[2]);
    float* results = memory + sums_at_ + place(tiling_.sums, z, y);
    FALTUNG_NO_UNROLL
    for (int channel = first_channel; channel < kernel_[0]; channel += round_channels_) {
      float sums[strip];
      FALTUNG_UNROLL
      for (float& sum : sums) sum = memory[biases_at_ + channel];
      add_filter(inputs + channel * tiling_.patch.pitch[0],
                 memory + filters_at_ + channel * tiling_.filter_floats, sums);
      auto* result = reinterpret_cast<Quad*>(results + channel * tiling_.sums.pitch[0]);
      if (call_.residual != nullptr) {
        const Quad residual[] = {result[0], result[1]};
        FALTUNG_UNROLL
        for (int at = 0; at < strip; ++at) sums[at] += residual[at / 4].values[at % 4];
      }
      result[0] = {{sums[0], sums[1], sums[2], sums[3]}};
      result[1] = {{sums[4], sums[5], sums[6], sums[7]}};
    }
  }

  CallArguments<T> call_;
  DepthwiseTiling tiling_;
  BoxCopy<threads> input_, residual_, output_;
  OuterSteps input_steps_, weight_steps_, residual_steps_, output_steps_;
  Box kernel_, stride_, dilation_, pad_, weight_strides_;
  Divisor members_;
  BoxCounter tiles_, weights_, strips_;
  Divisor strips_in_phase_, tap_phases_;
  int groups_, all_strips_, round_channels_, all_weights_;
  int row_step_, plane_step_;  ///< These are the patch's strides from tap to tap.
  int row_floats_;             ///< This is a filter's stride from row to row.
  /// The first long_phases_ phases have longest_phase_ taps, and the others have one fewer.
  int longest_phase_, long_phases_, phases_;
  /// These are offsets in shared memory, where the patch comes first.
  int sums_at_, filters_at_, biases_at_;
  bool flipped_;
};

}  // namespace

void launch_depthwise(const ConvProblem& problem, const DepthwiseTiling& tiling,
                      const Operands& operands, GpuStream stream) {
  with_element(problem.types.input, [&]<class T>(T) {
    launch(Depthwise<T>(problem, tiling, operands), tiling.blocks(problem), tiling.shared_bytes(),
           stream);
  });
}

}  // namespace faltung::cuda
