// The parts of vendor_engines(DenseConv) that need no GPU, and so can be tested without one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/nvidia/descriptor.hpp"
#include "cuda/vendor.hpp"

namespace faltung::cuda {

/// The GPU for which engines are listed.
struct Target {
  int index = 0;
  std::string architecture;
  /// If a device descriptor is given, it stands in for the selected GPU. Engines can then be built,
  /// but not launched.
  std::optional<Descriptor> properties{};
};

std::vector<Engine> cudnn_engines(const DenseConv& conv, const Target& target);

/// Returns whether the engine with this index is known to be faulty for the convolution, in this
/// version of cuDNN and on this architecture.
bool is_faulty(const DenseConv& conv, std::int64_t engine, std::size_t version,
               std::string_view architecture);

}  // namespace faltung::cuda
