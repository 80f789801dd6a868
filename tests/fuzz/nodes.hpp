// Chooses operands and attributes that an operator is likely to take.
#pragma once

#include "api/views.hpp"
#include "choices.hpp"
#include "graph/operators/operator.hpp"

namespace faltung::fuzz {

inline bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

/// A tensor that is too large to compute has one element, which its strides of 0 repeat.
inline bool is_small(const Dims& shape) { return count_elements("a tensor", shape) <= 2048; }

inline Tensor repeated(DType type, const Dims& shape) {
  Tensor tensor = Tensor::scalar(1, type);
  tensor.shape = shape;
  tensor.strides = Dims(Integers(shape.size(), 0));
  return tensor;
}

template <class T>
Tensor tensor_of(const std::vector<T>& values, const Dims& shape, DType type) {
  const DType given = std::same_as<T, double> ? DType::float64 : DType::int64;
  return graph::converted(Tensor(values.data(), given, shape), type);
}

/// Of integers from -2 to 2, whose sums and products are exact.
inline Tensor make_tensor(Choices& choices, DType type, const Dims& shape) {
  if (!is_small(shape)) return repeated(type, shape);
  std::vector<double> values(count_elements("a tensor", shape));
  int state = choices.between(0, 255);
  for (double& value : values) value = (state = (state * 21 + 7) % 256) % 5 - 2;
  if (!values.empty() && (shape.empty() || choices.dare())) values[0] = choices.real();
  Tensor tensor = tensor_of(values, shape, type);
  if (shape.size() > 2 && choices.one_in(2))
    tensor.strides = dense_strides(shape, Layout::channels_last);
  return tensor;
}

class NodeMaker {
 public:
  /// `first` is the node's first operand.
  NodeMaker(Choices& choices, const graph::Operator& op, const Tensor& first)
      : c_(choices), op_(op), first_(first), rank_(first.shape.size()) {}

  Attributes attributes() {
    Attributes chosen;
    for (const std::string_view rule : split(op_.attributes, ' ')) {
      const std::string key(rule.substr(0, rule.find('=')));
      const bool needed = is_among(key, "to blocksize num_groups") ||
                          (key == "kernel_shape" && op_.name.ends_with("Pool"));
      if (key.empty() || !(needed || c_.one_in(3))) continue;
      chosen[key] = rule.size() > key.size() ? choice_of(rule.substr(key.size() + 1))
                                             : attribute(c_.dare() ? "alpha" : key);
    }
    return chosen;
  }

  /// One of the later operands.
  Tensor operand(int number) {
    if (op_.needs_known(number)) return known(number);
    if (op_.name == "Gather") return Tensor::of(list(c_.between(1, 3), -1, 1));
    if (op_.name.ends_with("Integer") && number > 1 && !c_.dare())
      return number == 4 ? make_tensor(c_, DType::int32, {outputs_})
                         : make_tensor(c_, first_.type, {});
    const bool other = c_.dare() || op_.name == "CastLike";
    const auto type = other ? static_cast<DType>(c_.between(0, 12)) : first_.type;
    return make_tensor(c_, type, shape_of(number));
  }

 private:
  Index size(int axis) const { return axis >= 0 && axis < rank_ ? first_.shape[axis] : 1; }

  Integers list(int count, int least, int most) {
    Integers numbers(c_.dare() ? c_.between(0, 14) : std::max(count, 0));
    for (Index& number : numbers) number = c_.or_wild(c_.between(least, most));
    return numbers;
  }

  /// Some of the axes, in any order.
  Integers axes(int count) {
    Integers all;
    for (int axis = 0; axis < rank_; ++axis) all.insert(all.end() - c_.between(0, axis), axis);
    all.resize(std::min(count, rank_));
    for (Index& axis : all) axis = c_.or_wild(axis);
    return all;
  }

  Attribute choice_of(std::string_view words) {
    const std::string word(c_.one_of(split(words, '|')));
    return word[0] >= '0' && word[0] <= '9' ? Attribute(Index{std::stoi(word)}) : word;
  }

  Attribute attribute(std::string_view key) {
    if (is_among(key, "strides dilations kernel_shape")) return list(rank_ - 2, 1, 3);
    if (key == "pads") return list(2 * rank_ - 4, 0, 2);
    if (key == "output_padding") return list(rank_ - 2, 0, 1);
    if (key == "output_shape") return list(rank_ - 2, 1, 12);
    if (key == "axes") return axes(c_.between(1, 2));
    if (key == "perm") return axes(rank_);
    if (key == "split") return list(2, 0, 3);
    if (key == "value") return make_tensor(c_, static_cast<DType>(c_.between(0, 12)), {1});
    if (is_among(key, "alpha beta gamma epsilon cubic_coeff_a extrapolation_value"))
      return c_.real();
    if (is_among(key, "axis start end")) return c_.or_wild(c_.between(-rank_, rank_));
    if (is_among(key, "group num_groups blocksize")) return c_.size(2);
    return c_.or_wild(c_.between(0, 1));
  }

  Tensor reals(int count) {
    std::vector<double> values(count);
    for (double& value : values) value = c_.one_in(2) ? c_.real() : 1;
    return tensor_of(values, {count}, c_.among({DType::float32, DType::float64}));
  }

  Tensor known(int number) {
    const std::string_view name = op_.name;
    if (is_among(name, "Dropout Range")) return make_tensor(c_, first_.type, {});
    if (name == "Resize" && number < 3) return reals(number == 1 ? 2 * rank_ : rank_);
    if (name == "Pad" && number == 1) return Tensor::of(list(2 * rank_, -1, 2));
    if (name == "Slice" && number != 3) return Tensor::of(list(1, -4, 4));
    if (name == "Split") return Tensor::of(list(2, 0, 3));
    if (name == "Reshape") return Tensor::of(list(c_.between(1, 4), -1, 2));
    if (is_among(name, "Resize Tile Expand")) return Tensor::of(list(rank_, 1, 3));
    if (name == "AdaptiveAveragePool") return Tensor::of(list(rank_ - 2, 1, 5));
    return Tensor::of(axes(name == "Pad" ? rank_ : 1));
  }

  Dims shape_of(int number) {
    const std::string_view name = op_.name.substr(0, op_.name.find("Integer"));
    const bool multiplies = is_among(name, "Conv ConvTranspose MatMul Gemm Linear");
    if (multiplies && number > 1) return {outputs_};
    if (multiplies) outputs_ = c_.or_wild(c_.among({2, 1, 4, 10}));
    if (name.starts_with("Conv")) {
      Dims weight =
          name == "Conv" ? Dims{outputs_, size(1) / c_.between(1, 2)} : Dims{size(1), outputs_};
      while (weight.size() < rank_) weight.push_back(c_.size(3));
      return weight;
    }
    if (name == "Linear") return {outputs_, size(rank_ - 1)};
    if (multiplies) return {size(rank_ - 1), outputs_};
    if (is_among(name, "LayerNormalization RMSNormalization")) return {size(rank_ - 1)};
    if (name.ends_with("Normalization")) return {size(1)};
    if (is_among(name, "Clip Pad") || (name != "Concat" && c_.one_in(4))) return {};
    Dims shape = first_.shape;
    const bool by_channel = name != "Concat" && c_.one_in(3);
    for (int axis = 0; axis < rank_; ++axis)
      shape[axis] = c_.or_wild(by_channel && axis != 1 ? 1 : shape[axis]);
    return shape;
  }

  Choices& c_;
  const graph::Operator& op_;
  Tensor first_;
  int rank_;
  Index outputs_ = 1;
};

}  // namespace faltung::fuzz
