// The constants of the cost model: cycles for one unit of work, unless they say otherwise. They are
// fitted to the times of every solver on random problems; benchmarks/calibrate.py rewrites them.
#pragma once

namespace faltung {

struct Rates {
  // The tile kernel.
  double load = 0.516;         ///< Of a vector or a scalar, within a tile's loop.
  double masked_store = 3.36;  ///< For each row of a tile whose last vector is not full.
  double tile_store = 3.76;
  double product_call = 76.3;

  // Strided copies.
  double copy_call = 16.4;
  double row = 4.08;
  double row_vector = 4.61;
  double spaced_row = 11.7;  ///< Every second or fourth element.
  double spaced_vector = 6.53;
  double transposed_vector = 7.28;
  double element = 2.47;
  double padded_copy = 69.3;  ///< The further calls for a patch that meets the padding.

  // A byte of an operand, by the first level that holds all operands.
  double near_read = 0.015;
  double far_read = 0.008;
  double memory_read = 0.129;
  double near_write = 0.012;
  double far_write = 0.02;
  double memory_write = 0.259;
  double split_run = 6.63;   ///< A written run whose neighbours another thread may write;
  double ragged_run = 6.01;  ///< more, if they share a cache line.

  // A byte of weights or scratch that does not stay in L2.
  double far_byte = 0.0384;
  double memory_byte = 0.405;
  double shared_cache = 0.668;  ///< How often others take most of L3.
  double overlap = 0.422;       ///< The share of the shorter of work and waiting that shows.

  // Dividing work.
  double task = 819;
  double handed_byte = 0.382;  ///< That one thread writes for another to read.
  double serial = 0.463;       ///< A factor on work that is too short to share, if it repeats.
  double lone = 0.0554;        ///< A factor on work that comes as one task.

  // direct-*. The first three are factors on the tile kernel's time, which is 1 for channels.
  double direct_pixels = 1.06;
  double direct_groups = 1.34;
  double direct_planes = 0.0255;    ///< More, if the broadcast pixels lie in planes.
  double direct_result_run = 74.1;  ///< Each plane of the result that a task writes a piece of.
  double direct_chunk = 175;
  double direct_packing = 1.24;  ///< A factor on its copy.

  // depthwise.
  double depthwise_multiply_add = 0.0909;
  double depthwise_load = 0.482;
  double depthwise_crowded_load = 0.387;  ///< More, if the pixels crowd a few cache sets.
  double depthwise_run = 35.1;
  double depthwise_vector = 2;
  double depthwise_tile = 97.4;
  double depthwise_ragged_run = 5.14;  ///< More, if the last vector is not full.
  double depthwise_edge_load = 0.964;  ///< More, in a tile that meets the padding.
  double depthwise_row = 89.7;
  double depthwise_traffic = 1.86;  ///< A factor on the time to read and write.

  // winograd.
  double winograd_multiply = 1.09;     ///< A factor on the tile kernel's time.
  double winograd_input_point = 2.28;  ///< One vector's way through one axis of a transform.
  double winograd_output_point = 3.23;
  double winograd_input_pass = 160;
  double winograd_output_pass = 137;
  double winograd_tile = 29.1;
  double winograd_spill = 5.04;    ///< A factor on the time of points that leave L2.
  double winograd_handed = 0.821;  ///< A factor on handed_byte, for weights that a call transforms.
  double winograd_tap = 2.31;      ///< To gather one weight,
  double winograd_weight = 1.26;   ///< a factor on the time to transform them,
  double winograd_weight_traffic = 1.34;  ///< and how often they pass through memory then.
  double winograd_picked_row = 50;        ///< Of taps, out of the midst of a larger kernel.

  // fft, for a pair of vectors, real and imaginary.
  double fft_level = 1.99;
  double fft_vector = 6.99;
  double fft_folded_vector = 5.73;
  double fft_near = 0.347;  ///< A factor more for a tile that leaves L1,
  double fft_far = 1.2;     ///< and for each doubling past the second.
  double fft_product = 10.5;
  double fft_transform = 1080;  ///< Whatever its size.
  double fft_tile = 414;
  double fft_lone = 0.838;   ///< A factor on one task's time, for which other threads may wait.
  double fft_weight = 1.87;  ///< A factor on the time to transform it.

  // shift-add.
  double shift_add_adding = 1.12;       ///< A factor on the time of a copy.
  double shift_add_near_byte = 0.0148;  ///< Of the taps' images.
  double shift_add_far_byte = 0.005;
  double shift_add_weight = 1.84;

  // transposed-*, for an element.
  double shuffle_pair = 1.98;
  double shuffle_element = 1.67;
  double shuffle_weight = 3.54;
  double shuffle_short_weight = 0.168;  ///< More, in runs shorter than a vector.
  double shuffle_part = 1.02;           ///< A factor on its part's time.
  double phases_part = 1.14;            ///< Likewise.
  double phases_fixed = 0.17;  ///< The share of a phase's time that fewer taps do not save.
  double phases_empty = 3.88;  ///< In a phase that no tap reaches.

  // The weight gradient. These are set from profiles, and not fitted.
  double gradient_channels = 1;     ///< A factor on the tile kernel's time.
  double gradient_groups = 1.6;     ///< Likewise.
  double gradient_dot_load = 1.5;   ///< Of a vector of the patch.
  double gradient_depthwise = 0.7;  ///< A factor on the time of the forward tiles.
  double gradient_box = 300;
  double gradient_partial = 0.3;      ///< A byte of a slab's sums, written and added.
  double gradient_many_cores = 0.02;  ///< The weight of the time on 16 cores, against that on 2.
  double gradient_way_back = 2;       ///< A factor on the multiply-adds from points to taps.
  double gradient_spilt_tiles = 3;    ///< Factors on the time of what leaves L2.
  double gradient_spilt_products = 1;
  double gradient_crowded = 1;  ///< More, for scratch that takes much of L3.

  // gemm. Most are factors on the time to read or write.
  double gemm_multiply = 1.04;
  double gemm_in_place = 0.643;  ///< What a tile reads in place arrives behind the arithmetic,
  double gemm_copied = 1.21;     ///< and what is copied does not.
  double gemm_reread = 3;        ///< More, for a large factor that several blocks read.
  double gemm_result = 0.573;
  double gemm_band = 100;      ///< For each row of a band.
  double gemm_product = 10.6;  ///< Of a batch.
  double gemm_staging = 5.78;

  // dot, for one sum.
  double dot_vector = 0.752;
  double dot_lanes = 8.34;  ///< To add them up.
  double dot_traffic = 1.22;

  /// A factor on its parts' time. On one core splitting gains nothing; this stands for several.
  double split_k = 0.927;
};

inline constexpr Rates calibrated_rates;

}  // namespace faltung
