// Networks with one input of (2, 8, time), which between them have every kind of stage.
#pragma once

#include <cmath>
#include <vector>

#include "faltung/faltung.hpp"

namespace faltung::test {

inline Array wavy(const Dims& shape, float size = 1) {
  Array array(DType::float32, shape);
  float phase = 0;
  for (float& x : array.values<float>())
    x = size * std::sin(phase = std::fmod(phase * 3 + 1, 97.F));
  return array;
}

template <class Build>
Model network_of(const Build& build) {
  Graph net;
  net.output("y", build(net, net.input("x", DType::float32, Dims{2, 8, any_size})));
  return net.compile();
}

inline Value convolved(Graph& net, Value x, const Dims& weight, Attributes attributes) {
  const auto size = 1 / std::sqrt(static_cast<float>(weight[1] * weight[2]));
  return net.add("Conv", {x, net.constant(wavy(weight, size))}, std::move(attributes));
}

/// Threads share it as a pipeline.
inline Model dilated_stack() {
  return network_of([](Graph& net, Value x) {
    x = convolved(net, x, {24, 8, 1}, {});
    for (const Index dilation : {1, 4, 16, 64}) {
      const Attributes window = {{"dilations", Integers{dilation}},
                                 {"pads", Integers{2 * dilation - 1, 1}}};
      x = net.add("Add", {x, net.add("Relu", {convolved(net, x, {24, 24, 3}, window)})});
    }
    return x;
  });
}

inline Model u_net() {
  return network_of([](Graph& net, Value x) {
    const Value padded = net.add("Pad", {x, net.constant(faltung::Tensor::of({0, 0, 3, 0, 0, 2}))},
                                 {{"mode", std::string("reflect")}});
    Value low = convolved(net, padded, {8, 1, 6}, {{"group", Index{8}}});
    low = net.add(
        "AveragePool", {low},
        {{"kernel_shape", Integers{4}}, {"strides", Integers{2}}, {"pads", Integers{1, 1}}});
    const Value high = net.add("ConvTranspose", {low, net.constant(wavy({8, 8, 4}))},
                               {{"strides", Integers{2}}, {"pads", Integers{1, 1}}});
    return net.add("Concat", {x, net.add("Softmax", {high}, {{"axis", Index{1}}})},
                   {{"axis", Index{1}}});
  });
}

inline Model spectral_lstm() {
  return network_of([](Graph& net, Value x) {
    const Value sound =
        net.add("ReduceSum", {x, net.constant(faltung::Tensor::of({1}))}, {{"keepdims", Index{0}}});
    const Value spectra = net.add(
        "STFT",
        {sound, net.constant(faltung::Tensor::scalar(2, DType::int64)), net.constant(wavy({12}))});
    const Value frames =
        net.add("Reshape", {spectra, net.constant(faltung::Tensor::of({0, 0, -1}))});
    const Value states = net.add(
        "LSTM",
        {frames, net.constant(wavy({1, 20, 14}, 0.1F)), net.constant(wavy({1, 20, 5}, 0.3F))},
        {{"layout", Index{1}}});
    return net.add("Transpose",
                   {net.add("Squeeze", {states, net.constant(faltung::Tensor::of({2}))})},
                   {{"perm", Integers{0, 2, 1}}});
  });
}

inline Model long_filters() {
  return network_of([](Graph& net, Value x) {
    return convolved(net, x, {8, 1, 1100}, {{"group", Index{8}}, {"pads", Integers{1099, 6}}});
  });
}

inline std::vector<Model> streamed_networks() {
  return {dilated_stack(), u_net(), spectral_lstm(), long_filters()};
}

/// Returns a part of a (batch, channels, time) array.
inline faltung::Tensor chunk_of(const Array& signal, Index first, Index length) {
  View part = signal;
  part.data = signal.values<float>().data() + first;
  part.shape[2] = length;
  return part;
}

}  // namespace faltung::test
