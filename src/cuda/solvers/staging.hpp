// Staging copies an operand into the workspace, for engines that take only dense, aligned arrays.
#pragma once

#include <optional>
#include <utility>

#include "core/solver.hpp"
#include "cuda/kernels/map.hpp"
#include "cuda/solvers/cost.hpp"

namespace faltung::cuda {

inline bool has_post_ops(const Epilogue& epilogue) { return epilogue != Epilogue{}; }

inline Extent extent_of(const Windows& windows, Index Window::*size) {
  return {windows[0].*size, windows[1].*size, windows[2].*size};
}

/// Returns the strides of an image without gaps.
inline ImageStrides dense_image(Index channels, const Extent& sizes, bool channels_last) {
  ImageStrides image;
  Index stride = channels_last ? channels : 1;
  for (int at = spatial_axes - 1; at >= 0; --at)
    image.spatial[at] = std::exchange(stride, stride * sizes[at]);
  image.channel = channels_last ? 1 : stride;
  image.outer = channels_last ? stride : stride * channels;
  return image;
}

/// Returns the size of a dense array that holds all of a map's elements.
inline std::size_t bytes_of(const Map& map) {
  Index count = size_of(map.dtype);
  for (const MapAxis& axis : map.axes) count *= axis.size;
  return static_cast<std::size_t>(count);
}

/// The buffer in the workspace for one operand. It is empty if the operand is used in place.
struct StagingBuffer {
  std::optional<std::size_t> offset;

  explicit operator bool() const { return offset.has_value(); }
  std::byte* address(const Context& context) const {
    return context.workspace.data() + offset.value_or(0);
  }

  /// Queues the copy of `given` into the buffer, if there is one. Returns the address at which the
  /// engine finds the operand.
  const void* copy_in(const Map& map, const void* given, const Context& context) const {
    if (!offset) return given;
    launch_map(map, {.input = given, .output = address(context)}, context.stream);
    return address(context);
  }
};

/// Hands out buffers from the start of the workspace. What remains is the engine's.
class StagingArea {
 public:
  StagingBuffer add(std::size_t bytes) {
    constexpr std::size_t alignment = 256;
    const StagingBuffer stage = {bytes_};
    bytes_ += (bytes + alignment - 1) / alignment * alignment;
    return stage;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

/// Returns the cost of a kernel that reads so many bytes and writes as many.
inline double pass_cost(const Gpu& gpu, std::size_t bytes) {
  return kernel_cost(gpu, 2 * static_cast<double>(bytes));
}

/// Engines take a bias only as an aligned vector, so this class copies any other bias into one.
class FusedBias {
 public:
  FusedBias() = default;
  FusedBias(BiasKind kind, DType dtype, Index count, StagingArea& stages)
      : kind_(kind), map_{.dtype = dtype} {
    map_.add({.size = count, .bias = kind == BiasKind::vector ? 1 : 0, .output = 1});
    if (kind != BiasKind::none) stage_ = stages.add(bytes_of(map_));
  }

  BiasKind as_fused() const { return kind_ == BiasKind::none ? kind_ : BiasKind::vector; }
  double cost() const { return kind_ == BiasKind::scalar ? launch_cost : 0; }

  const void* copy_in(const Operands& given, const Context& context) const {
    const bool aligned =
        reinterpret_cast<std::uintptr_t>(given.bias) % Resources::vector_bytes == 0;
    if (kind_ == BiasKind::none || (kind_ == BiasKind::vector && aligned)) return given.bias;
    launch_map(map_,
               {.bias = given.bias, .output = stage_.address(context), .number = given.number},
               context.stream);
    return stage_.address(context);
  }

 private:
  BiasKind kind_ = BiasKind::none;
  Map map_;
  StagingBuffer stage_;
};

}  // namespace faltung::cuda
