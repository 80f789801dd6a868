// Any bytes either load, or give a ValueError. A model that loads is run too, if it is sure to end.
#include "faltung/faltung.hpp"
#include "graph/runner.hpp"

namespace faltung::fuzz {
namespace {

/// Runs the model on inputs of ones, with the allowance that bounds the work on constants.
void run_briefly(const Model& model) {
  std::vector<graph::Item> inputs;
  for (const Port& port : model.inputs()) {
    Tensor ones = Tensor::scalar(1, port.type);
    for (const Index size : port.shape.value_or(Dims{})) {
      if (size > 64) return;
      ones.shape.push_back(size == any_size ? 3 : size);
      ones.strides.push_back(0);
    }
    inputs.emplace_back(ones);
  }
  graph::Allowance allowance;
  try {
    graph::Runner::of(model).run_as_body(std::move(inputs), {.allowance = &allowance});
  } catch (const graph::Allowance::Spent&) {
    // The model may loop for ever, as its author is free to have it.
  } catch (const TypeError&) {
    // Where sizes are free, a fault may show only now.
  }
}

}  // namespace
}  // namespace faltung::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const faltung::ScopedOptions scope({.threads = 1});
  try {
    faltung::fuzz::run_briefly(faltung::load(std::as_bytes(std::span(data, size))));
  } catch (const faltung::ValueError&) {
    // Most files are damaged.
  }
  return 0;
}
