// The constants of the cost model: cycles for one unit of work, unless they say otherwise. They are
// fitted to the times of every solver on random problems; benchmarks/calibrate.py rewrites them.
#pragma once

namespace faltung {

struct Rates {
  // The tile kernel.
  double load = 0.1;            ///< Of a vector or a scalar, within a tile's loop.
  double tall_tile = 0.1;       ///< More for each row, in a tile that is one vector wide.
  double masked_load = 0.0157;  ///< In a tile whose last vector is not full,
  double masked_store = 4.17;   ///< and one of its rows.
  double tile = 0.784;
  double tile_store = 1.5;
  double product_call = 82.3;

  // Strided copies.
  double copy_call = 22.9;
  double row = 2.81;
  double row_vector = 2.34;
  double spaced_row = 5.51;  ///< Every second or fourth element.
  double spaced_vector = 3.57;
  double transposed_vector = 4.19;
  double element = 1.29;
  double element_row = 0;
  double padded_copy = 25.4;  ///< The further calls for a patch that meets the padding.

  // A byte of an operand, by the first level that holds all operands.
  double near_read = 0.00941;
  double far_read = 0.00581;
  double memory_read = 0.0827;
  double near_write = 0.0177;
  double far_write = 0.019;
  double memory_write = 0.128;
  double split_run = 1;  ///< A written run whose neighbours in memory another thread may write.
  double far_run = 0;    ///< The prefetchers take some lines to notice each new run.

  // A byte of weights or scratch that does not stay in the second cache.
  double far_byte = 0.0556;
  double memory_byte = 0.287;
  double overlap = 0.32;  ///< The share of the shorter of work and waiting that shows.

  // Dividing work.
  double task = 262;
  double part = 100;         ///< One run of a part's plan.
  double handed_byte = 0.1;  ///< That one thread writes for another to read.
  double serial = 0.57;      ///< A factor on work that is too short to share, if it repeats.
  double lone = 0.06;        ///< A factor on work that comes as one task.

  // direct-*. The first five add up to a factor on the tile kernel's time, which is 1 for channels.
  double direct_pixels = 1.03;
  double direct_groups = 1.3;
  double direct_narrow = 0.012;  ///< More, if a tile has more rows than registers for addresses.
  double direct_far_patch = 0.000354;  ///< More, if a patch does not fit the first cache.
  double direct_planes = 0.0108;       ///< More, if the broadcast pixels lie in planes.
  double direct_result_run = 47.6;     ///< Each plane of the result that a task writes a piece of.
  double direct_chunk = 263;
  double direct_packing = 1.15;  ///< A factor on its copy.

  // depthwise.
  double depthwise_multiply_add = 0.168;
  double depthwise_load = 0.461;
  double depthwise_crowded_load =
      0.00721;  ///< More, if the pixels fall into a few sets of the cache.
  double depthwise_run = 12.7;
  double depthwise_vector = 6.51;
  double depthwise_tile = 70;
  double depthwise_ragged_run = 6.23;  ///< More, if the last vector is not full.
  double depthwise_edge_load = 0.293;  ///< More, in a tile that meets the padding.
  double depthwise_row = 0.000405;
  double depthwise_traffic = 1.33;  ///< A factor on the time to read and write.

  // winograd.
  double winograd_multiply = 1.05;     ///< A factor on the tile kernel's time.
  double winograd_input_point = 1.23;  ///< One vector's way through one axis of a transform.
  double winograd_output_point = 2.21;
  double winograd_input_pass = 96.3;
  double winograd_output_pass = 77.6;
  double winograd_tile = 25.4;
  double winograd_near_byte = 0;  ///< Of the points that leave the first cache,
  double winograd_spill = 2.63;   ///< and a factor on the time of those that leave the second.
  double winograd_handed = 0.3;   ///< A factor on handed_byte, for weights that a call transforms.
  double winograd_tap = 2.02;     ///< To gather one weight,
  double winograd_weight = 1.09;  ///< a factor on the time to transform them,
  double winograd_weight_traffic = 0.425;  ///< and how often they pass through memory then.
  double winograd_weight_piece = 37.6;

  // fft, for a pair of vectors, real and imaginary.
  double fft_level = 0.921;
  double fft_vector = 4.39;
  double fft_folded_vector = 2.91;
  double fft_near = 0.452;  ///< A factor more for a tile that leaves the first cache,
  double fft_far = 1.2;     ///< and for each doubling past the second.
  double fft_product = 8.96;
  double fft_transform = 524;  ///< Whatever its size.
  double fft_tile = 323;
  double fft_lone = 0.2;     ///< A factor on one task's time, for which other threads may wait.
  double fft_weight = 1.63;  ///< A factor on the time to transform it.
  double fft_weight_traffic = 0;

  // shift-add.
  double shift_add_adding = 2.08;  ///< A factor on the time of a copy.
  double shift_add_tap = 0;
  double shift_add_near_byte = 0.00544;  ///< Of the taps' images.
  double shift_add_far_byte = 0.03;
  double shift_add_weight = 2.51;

  // transposed-*, for an element.
  double shuffle_pair = 0.919;
  double shuffle_element = 1.72;
  double shuffle_band_byte = 0.0428;
  double shuffle_weight = 2.67;
  double shuffle_short_weight = 0.0283;  ///< More, in runs shorter than a vector.
  double shuffle_part = 1.06;            ///< A factor on its part's time.
  double phases_part = 1.13;             ///< Likewise.
  double phases_fixed = 0.206;  ///< The share of a phase's time that fewer taps do not save.
  double phases_empty = 1.93;   ///< In a phase that no tap reaches.

  // gemm. Most are factors on the time to read or write.
  double gemm_multiply = 1.0;
  double gemm_in_place = 0.512;  ///< What a tile reads in place arrives behind the arithmetic,
  double gemm_copied = 1.68;     ///< and what is copied does not.
  double gemm_reread = 3.06;     ///< More, for a large factor that several blocks read.
  double gemm_result = 0.583;
  double gemm_band = 60;     ///< For each row of a band.
  double gemm_product = 45;  ///< Of a batch.
  double gemm_staging = 0.000239;

  // dot, for one sum.
  double dot_vector = 0.473;
  double dot_lanes = 4.43;  ///< To add them up.
  double dot_traffic = 0.51;

  /// A factor on its parts' time. On one core splitting gains nothing; this stands for several.
  double split_k = 0.827;
};

inline constexpr Rates calibrated_rates;

}  // namespace faltung
