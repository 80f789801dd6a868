// Loads a network from an ONNX file.
//
//   const Model model = load("resnet18.onnx");
//   const Tensor scores = model({image})[0];
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "faltung/graph.hpp"

namespace faltung {

/// Loads a model of opset 7 or later. Its external data must lie in its folder. `shapes` is as for
/// Model::with_shapes().
///
/// Throws std::filesystem::filesystem_error if a file cannot be opened. Throws ValueError if it is
/// damaged, or needs anything that Faltung lacks, all of which the message names.
Model load(const std::filesystem::path& path, const Shapes& shapes = {});

/// Loads a model without external data from the bytes of its file, which it does not keep.
Model load(std::span<const std::byte> bytes, const Shapes& shapes = {});

}  // namespace faltung
