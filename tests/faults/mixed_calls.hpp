// Calls of every kind and of thousands of sizes, on layers and a model that all threads share.
#pragma once

#include "tensor.hpp"

namespace faltung::test {

class MixedCalls {
 public:
  /// Makes one, and compares one element of its result with the definition.
  bool one_is_right(Random& random) const {
    const bool large = random.one_in(300);  // Enough for the pools of threads and of memory.
    const Index height = large ? random.between(60, most) : random.between(3, 6);
    const Index width = large ? random.between(60, most) : 2 + random.size(40);
    const Index inputs = random.size(channels);
    const Index outputs = random.size(channels);
    const View x = numbers({1, channels, height, width});
    const View some = numbers({1, inputs, height, width});
    const View filters = numbers({outputs, inputs, 3, 3});
    const View rows = numbers({height * width, channels});
    switch (random.between(0, 5)) {
      case 0: return is_conv(conv(some, filters), some, filters, random);
      case 1: return is_conv(conv_(x), x, conv_.weight(), random);
      case 2: return is_conv(model_({x})[0].view(), x, conv_.weight(), random);
      case 3: {  // It is the convolution in which images and channels have changed places.
        const View dy = numbers({1, outputs, height - 2, width - 2});
        const Array dw = conv_grad_weight(dy, some, filters.shape);
        return is_conv(turned(dw), turned(some), turned(dy), random);
      }
      case 4: return is_product(linear_(rows), rows, turned(linear_.weight()), random);
      default: {
        const View columns = numbers({channels, outputs});
        return is_product(matmul(rows, columns), rows, columns, random);
      }
    }
  }

 private:
  static constexpr Index channels = 8;
  static constexpr Index most = 100;

  static std::vector<float> noise() {
    Random random(0);
    std::vector<float> values(channels * most * most);
    for (float& value : values) value = static_cast<float>(random.value());
    return values;
  }

  View numbers(const Dims& shape) const { return {numbers_.data(), shape}; }

  Model one_layer() const {
    Graph graph;
    const Value x = graph.input("x", DType::float32);
    graph.output("y", graph.add("Conv", {x, graph.constant(conv_.weight())}));
    return graph.compile();
  }

  static View turned(View view) {
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
    return view;
  }

  static double at(const View& view, const Dims& index) {
    const auto* first = static_cast<const float*>(view.data);
    return first[std::inner_product(index.begin(), index.end(), view.strides.begin(), Index{0})];
  }

  static Dims somewhere(const Dims& shape, Random& random) {
    Dims index;
    for (const Index size : shape) index.push_back(random.between(0, size - 1));
    return index;
  }

  static bool is_close(double found, double sum, Index terms) {
    return std::abs(found - sum) < 5e-5 * (1 + std::sqrt(terms));
  }

  static bool is_conv(const View& y, const View& x, const View& w, Random& random) {
    const Dims o = somewhere(y.shape, random);
    double sum = 0;
    for_each_index({w.shape[1], w.shape[2], w.shape[3]}, [&](const Dims& k) {
      sum += at(x, {o[0], k[0], o[2] + k[1], o[3] + k[2]}) * at(w, {o[1], k[0], k[1], k[2]});
    });
    return is_close(at(y, o), sum, w.shape[1] * w.shape[2] * w.shape[3]);
  }

  static bool is_product(const View& c, const View& a, const View& b, Random& random) {
    const Dims o = somewhere(c.shape, random);
    double sum = 0;
    for (Index k = 0; k < channels; ++k) sum += at(a, {o[0], k}) * at(b, {k, o[1]});
    return is_close(at(c, o), sum, channels);
  }

  std::vector<float> numbers_ = noise();
  Conv conv_{numbers({channels, channels, 3, 3})};
  Linear linear_{numbers({channels, channels})};
  Model model_ = one_layer();
};

}  // namespace faltung::test
