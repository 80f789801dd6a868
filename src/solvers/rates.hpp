// The constants of the cost model. One that is "per" something counts cycles. They are fitted to
// the times of every solver on random problems. benchmarks/calibrate.py rewrites the numbers, which
// it finds by their pattern, so each rate must be a plain double with a literal value.
#pragma once

namespace faltung {

struct Rates {
  // The micro-kernel.
  double load = 0.516;         ///< Per vector or scalar that a tile's loop loads.
  double masked_store = 3.36;  ///< Per row of a tile whose last vector is not full.
  double tile_store = 3.76;    ///< Per vector of sums that a tile stores.
  double product_call = 76.3;  ///< Per call of the micro-kernel.

  // Strided copies; see Move in machine.hpp.
  double copy_call = 16.4;          ///< Per call of a copy.
  double row = 4.08;                ///< Per contiguous row.
  double row_vector = 4.61;         ///< Per vector of a contiguous row.
  double spaced_row = 11.7;         ///< Per row that takes every second or fourth element.
  double spaced_vector = 6.53;      ///< Per vector of a spaced row.
  double transposed_vector = 7.28;  ///< Per vector of a transposed square.
  double element = 2.47;            ///< Per element that is copied singly.
  double padded_copy = 69.3;        ///< Extra per copy into a patch that meets the padding.

  // Cycles per byte of the caller's arrays. The near, far and memory rates add up, for the shares
  // of the arrays that miss L1, L2 and L3.
  double near_read = 0.015;
  double far_read = 0.008;
  double memory_read = 0.129;
  double near_write = 0.012;
  double far_write = 0.02;
  double memory_write = 0.259;
  double split_run = 6.63;   ///< Per written run whose neighbours another thread may write.
  double ragged_run = 6.01;  ///< Extra per split run that shares a cache line with a neighbour.

  // Weights and scratch that do not stay in L2; see Machine::roofline_cycles.
  double far_byte = 0.0384;     ///< Per byte that comes from L3.
  double memory_byte = 0.405;   ///< Per byte that comes from main memory.
  double shared_cache = 0.668;  ///< The share of the time in which others take most of L3.
  double overlap = 0.422;  ///< The share of the shorter of work and waiting that is not hidden.

  // Dividing work among threads.
  double task = 819;           ///< Per task.
  double handed_byte = 0.382;  ///< Per byte that one thread writes for another to read.
  double serial = 0.463;       ///< The extra share charged for work that threads cannot divide.
  double lone = 0.0554;        ///< The extra share charged for work that comes as one task.

  // The direct solvers. The first three are factors on the micro-kernel's time, which counts once
  // with the lanes along the channels.
  double direct_pixels = 1.06;
  double direct_groups = 1.34;
  double direct_planes = 0.0255;  ///< Added to the factor if the broadcast input is channels-first.
  double direct_result_run = 74.1;  ///< Per plane of the output of which a task writes a piece.
  double direct_chunk = 175;        ///< Per chunk of input channels in a task.
  double direct_packing = 1.24;     ///< A factor on the time to pack the weights.

  // depthwise. A run is a TapRun.
  double depthwise_multiply_add = 0.0909;  ///< Per multiply-add of vectors.
  double depthwise_load = 0.482;           ///< Per vector of the input that is loaded.
  double depthwise_crowded_load = 0.387;   ///< Extra per load if the pixels crowd a few sets of L1.
  double depthwise_run = 35.1;             ///< Per run and vector of channels in a tile.
  double depthwise_vector = 2;             ///< Per vector of channels in a tile.
  double depthwise_tile = 97.4;            ///< Per tile.
  double depthwise_ragged_run = 5.14;      ///< Extra per run if the last vector is not full.
  double depthwise_edge_load = 0.964;      ///< Extra per load in a tile that meets the padding.
  double depthwise_row = 89.7;             ///< Per row of outputs.
  double depthwise_traffic = 1.86;         ///< A factor on the time to read and write the arrays.

  // depthwise-planes.
  double planes_row = 3;             ///< Per row of the input that is padded.
  double planes_copy = 3.5;          ///< Per vector of the input that is padded.
  double planes_tap = 0.96;          ///< Per multiply-add of vectors.
  double planes_store = 3.5;         ///< Per vector of the output.
  double planes_filter = 60;         ///< Per band of an output plane.
  double planes_gradient_tap = 1.1;  ///< Per multiply-add of vectors in a weight gradient.

  // winograd.
  double winograd_multiply = 1.09;      ///< A factor on the micro-kernel's time.
  double winograd_input_point = 2.28;   ///< Per vector and axis of the input's transform.
  double winograd_output_point = 3.23;  ///< Per vector and axis of the output's transform.
  double winograd_input_pass = 160;     ///< Per call of the input's transform along one axis.
  double winograd_output_pass = 137;    ///< Per call of the output's transform along one axis.
  double winograd_tile = 29.1;          ///< Per tile.
  double winograd_spill = 5.04;         ///< A factor on the time to move points that leave L2.
  double winograd_handed = 0.821;  ///< A factor on handed_byte, for weights that a call transforms.
  double winograd_tap = 2.31;      ///< Per weight that is gathered for its transform.
  double winograd_weight = 1.26;   ///< A factor on the time to transform the weights.
  double winograd_weight_traffic = 1.34;  ///< How often transformed weights pass through memory.
  double winograd_late_point = 4.4;       ///< Per vector of a filter's points that is formed late.
  double winograd_picked_row = 50;  ///< Per row of taps that is picked out of a larger kernel.

  // fft. A vector here is a pair of them, one real and one imaginary.
  double fft_level = 1.99;          ///< Per vector and radix-2 level of a transform.
  double fft_vector = 6.99;         ///< Per vector of a transform, whatever its levels.
  double fft_folded_vector = 5.73;  ///< Extra per vector of a folded transform.
  double fft_near = 0.347;          ///< The extra share of time for a tile that leaves L1.
  double fft_far = 1.2;             ///< The extra share for each doubling of a tile past L2.
  double fft_product = 10.5;        ///< Per vector of a product of two spectra.
  double fft_transform = 1080;      ///< Per transform, whatever its size.
  double fft_tile = 414;            ///< Per copy of a task's tiles from the input or to the output.
  double fft_lone = 0.838;   ///< A factor on one task's time, for which other threads may wait.
  double fft_weight = 1.87;  ///< A factor on the time to transform the weights.

  // shift-add.
  double shift_add_adding = 1.12;       ///< A factor on a copy's time, for adding a tap's image.
  double shift_add_near_byte = 0.0148;  ///< Per byte of the taps' images.
  double shift_add_far_byte = 0.005;    ///< Extra per byte of the images that leaves L2.
  double shift_add_weight = 1.84;       ///< A factor on the time to arrange the weights.

  // transposed-shuffle and transposed-phases.
  double shuffle_pair = 1.98;     ///< Per element of a channels-first shuffle at a stride of 2.
  double shuffle_element = 1.67;  ///< Per element of a channels-first shuffle at a larger stride.
  double shuffle_weight = 3.54;   ///< Per weight that a call arranges.
  double shuffle_short_weight = 0.168;  ///< Extra per weight in runs shorter than a vector.
  double shuffle_part = 1.02;           ///< A factor on the time of a band's convolution.
  double phases_part = 1.14;            ///< A factor on the time of a phase's convolution.
  double phases_fixed = 0.17;  ///< The share of a phase's time that fewer taps do not save.
  double phases_empty = 3.88;  ///< Per store in a phase that no tap reaches.

  // The weight gradient.
  double gradient_channels = 1;         ///< A factor on the micro-kernel's time in direct-channels.
  double gradient_groups = 1.6;         ///< A factor on the micro-kernel's time in direct-groups.
  double gradient_dot_load = 1.5;       ///< Per vector of the patch that a dot product loads.
  double gradient_depthwise = 0.7;      ///< A factor on the time of the forward depthwise tiles.
  double gradient_box = 300;            ///< Per box of pixels.
  double gradient_partial = 0.3;        ///< Per byte of a slab's sums, which is written and added.
  double gradient_many_cores = 0.02;    ///< The weight of the time on 16 cores, against that on 2.
  double gradient_winograd = 1.09;      ///< A factor on the micro-kernel's time in winograd.
  double gradient_input_point = 2.28;   ///< Per vector and axis of the input's transform.
  double gradient_output_point = 2.28;  ///< Per vector and axis of grad_output's transform.
  double gradient_pass = 160;           ///< Per call of a transform along one axis.
  double gradient_store = 1;            ///< A factor on the time to store the gradient.
  double gradient_check = 0.015;        ///< The share of the plain products that the check forms.
  double gradient_check_pixels = 140;   ///< It also forms those of so many pixels.
  double gradient_way_back = 2;  ///< A factor on the multiply-adds from Winograd's points to taps.
  double gradient_spilt_tiles = 3;     ///< A factor on the time to move tiles that leave L2.
  double gradient_spilt_products = 1;  ///< A factor on the time to move products that leave L2.
  double gradient_crowded = 1;         ///< The extra share of time if scratch takes much of L3.

  // gemm. What a tile reads in place arrives behind the arithmetic, and what is packed does not.
  double gemm_multiply = 1.04;   ///< A factor on the micro-kernel's time.
  double gemm_in_place = 0.643;  ///< A factor on the time to read A or B in place.
  double gemm_copied = 1.21;     ///< A factor on the time to read A or B for packing.
  double gemm_reread = 3;      ///< Added to those if A or B exceeds L2 and several blocks read it.
  double gemm_result = 0.573;  ///< A factor on the time to write C.
  double gemm_band = 100;  ///< Per row of a streamed B that is cut into several blocks of columns.
  double gemm_product = 10.6;  ///< Per product of a batch, and block of it.
  double gemm_staging = 5.78;  ///< A factor on the time to move a staged block through L3.

  // The packed kernels. A strip's and a panel's vectors are those of their terms.
  double packed_multiply = 1.04;  ///< A factor on the micro-kernel's time for the same terms.
  double packed_store = 5.5;      ///< Per vector of sums that a plain tile stores.
  double packed_panel = 1.8;      ///< Per vector of a panel that is brought into L1.
  double packed_row = 6;          ///< Per row of a plain strip.
  double packed_strip = 0.6;      ///< A factor on a copy's time, for packing a plain strip.
  double packed_copy = 1;         ///< A factor on a copy's time, for filling a panel.
  double packed_read = 1.5;       ///< A factor on the time to read A or B for packing.
  double packed_result = 0.6;     ///< A factor on the time to write C.
  double paired_step = 0.84;      ///< A paired term's time, as a share of a plain one's.
  double paired_store = 10;       ///< Per vector of sums that a paired tile starts and stores.
  double paired_row = 55;         ///< Per row of a strip that is balanced.
  double paired_strip = 1;        ///< A factor on a copy's time, for balancing a strip.
  double paired_panel = 5;        ///< Per vector of a panel that is balanced.
  double window_run = 200;        ///< Per tap and run of pixels that direct-paired copies.

  // dot.
  double dot_vector = 0.752;  ///< Per vector of terms in one dot product.
  double dot_lanes = 8.34;    ///< Per dot product and chunk, to add up its lanes.
  double dot_traffic = 1.22;  ///< A factor on the time to read A and B.

  // split-k. On one core splitting gains nothing, so this stands for the gain on several.
  double split_k = 0.927;  ///< A factor on the time of its parts.
};

inline constexpr Rates calibrated_rates;

}  // namespace faltung
