// The operations of a training step that are neither loops, convolutions nor products.
#pragma once

#include <optional>
#include <vector>

#include "graph/steps/emit.hpp"

namespace faltung::training {

/// Fills the words of a dropout's mask. Each bit is 0 with the chance `drop`, which is from 0 to 1.
/// A seed gives the same bits on any CPU and any number of threads.
void draw_mask(std::span<std::uint32_t> mask, std::uint64_t seed, double drop);

/// Multiplies by a sparse matrix along each of these axes. Average pools and upsampling are such
/// products, and their gradients are those with the transposed matrices.
void resample(const MutableView& to, const View& from, std::vector<graph::Taps> axes);

/// The operands of softmax(scale q k^T + bias) v. All have the same leading axes, with strides of 0
/// where they are broadcast, and are of float32 or all of float64.
struct Attention {
  View q;                    ///< (..., queries, depth)
  View k;                    ///< (..., keys, depth)
  View v;                    ///< (..., keys, width)
  std::optional<View> bias;  ///< (..., queries, keys)
  double scale = 1;
  bool is_causal = false;  ///< Query i then attends only to the keys up to i.
};

/// A query all of whose keys are masked gets zeros.
void attend(const MutableView& to, const Attention& attention);

/// These have the shapes of the operands, but `k` and `v` have one more axis in front. The queries
/// are dealt out to its positions, which lets threads share a head, and the caller adds those up.
struct AttentionGradients {
  MutableView q;
  MutableView k;
  MutableView v;
};

/// Computes the weights again, a few queries at a time, so it needs nothing from attend().
void attention_gradients(const AttentionGradients& to, const View& gradient,
                         const Attention& attention);

}  // namespace faltung::training
