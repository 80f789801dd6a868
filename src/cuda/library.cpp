// The tables of the GPU solvers, and the one function that this library exports.
#include <array>

#include "cuda/kernels/map.hpp"
#include "cuda/solvers/offers.hpp"
#include "cuda/vendor.hpp"

namespace faltung::cuda {
namespace {

constexpr bool plain = false;
constexpr bool fused = true;

template <bool Fuses, int Place>
Offer cudnn(const ConvProblem& problem, const BidRequest& request) {
  return offer_cudnn(problem, request, {Fuses, Place});
}

template <bool Fuses, int Place>
Offer cublas(const MatmulProblem& problem, const BidRequest& request) {
  return offer_cublas(problem, request, {Fuses, Place});
}

// Asking a vendor for engines is slow, so our own solvers come first: a low bid may spare it.
constexpr auto conv_solvers = std::to_array<Solver<ConvProblem>>({
    {"cuda-thin", offer_thin},
    {"cuda-depthwise", offer_depthwise},
    {"cuda-upsample", offer_upsample},
    {"pointwise", offer_as_product},
    {"cudnn-fused", cudnn<fused, 0>},
    {"cudnn", cudnn<plain, 0>},
    {"cudnn-2", cudnn<plain, 1>},
    {"cudnn-3", cudnn<plain, 2>},
    {"cudnn-4", cudnn<plain, 3>},
    {"cudnn-5", cudnn<plain, 4>},
    {"cudnn-6", cudnn<plain, 5>},
    {"cudnn-fused-2", cudnn<fused, 1>},
    {"cudnn-split", offer_split},
    {"cublas-unfold", offer_unfold},
    {"reference", offer_reference},
});

constexpr auto weight_gradient_solvers = std::to_array<Solver<ConvProblem>>({
    {"cuda-reduction", offer_reduction},
    {"cudnn", cudnn<plain, 0>},
    {"cudnn-2", cudnn<plain, 1>},
    {"cudnn-3", cudnn<plain, 2>},
    {"cudnn-4", cudnn<plain, 3>},
    {"cudnn-5", cudnn<plain, 4>},
    {"cudnn-6", cudnn<plain, 5>},
    {"reference", offer_gradient_reference},
});

constexpr auto matmul_solvers = std::to_array<Solver<MatmulProblem>>({
    {"cublas-fused", cublas<fused, 0>},
    {"cublas", cublas<plain, 0>},
    {"cublas-2", cublas<plain, 1>},
    {"cublas-3", cublas<plain, 2>},
    {"cublas-fused-2", cublas<fused, 1>},
    {"cublas-fused-3", cublas<fused, 2>},
    {"reference-product", offer_reference_product},
});

/// Returns the map from an array with these strides to `to`, which also serves as the residual.
Map map_between(const Dims& from_strides, const MutableView& to) {
  Map map = {.dtype = to.dtype};
  for (int axis = 0; axis < to.shape.size(); ++axis) {
    map.add({to.shape[axis], from_strides[axis], 0, to.strides[axis], to.strides[axis]});
  }
  return map;
}

void copy(const View& from, const MutableView& to, GpuStream stream) {
  launch_map(map_between(from.strides, to), {.input = from.data, .output = to.data}, stream);
}

void add(const View& from, const MutableView& to, GpuStream stream) {
  for (int axis = 0; axis < to.shape.size(); ++axis) {
    if (to.shape[axis] == 1 || to.strides[axis] != 0) continue;
    // Threads would race to add into one element, so each slice gets its own launch. Only paddings
    // are summed in this way, and they are narrow.
    View slice = from;
    MutableView sum = to;
    slice.shape[axis] = sum.shape[axis] = 1;
    for (Index at = 0; at < to.shape[axis]; ++at) {
      slice.data =
          static_cast<const std::byte*>(from.data) + at * from.strides[axis] * size_of(from.dtype);
      add(slice, sum, stream);
    }
    return;
  }
  launch_map(map_between(from.strides, to),
             {.input = from.data, .residual = to.data, .output = to.data}, stream);
}

void fill(float value, const MutableView& to, GpuStream stream) {
  launch_map(map_between(to.strides, to), {.output = to.data, .number = value}, stream);
}

}  // namespace
}  // namespace faltung::cuda

extern "C" [[gnu::visibility("default")]] const faltung::GpuLibrary* faltung_gpu_library() {
  using namespace faltung::cuda;
  static const faltung::GpuLibrary library = {
      FALTUNG_SOURCE_DIGEST, driver(), conv_solvers, weight_gradient_solvers,
      matmul_solvers,        copy,     add,          fill};
  return &library;
}
