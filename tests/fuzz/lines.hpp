// Makes problem lines, and damages text.
#pragma once

#include <vector>

#include "choices.hpp"
#include "core/names.hpp"

namespace faltung::fuzz {

class LineMaker {
 public:
  explicit LineMaker(Choices& choices) : c_(choices) {}

  std::string make() && {
    c_.one_in(4) ? matmul() : conv();
    if (c_.one_in(4)) {
      line_ += c_.among({" u8", " s8", " u8 result=f32", " s8 result=u8 weight_type=s16"});
    } else {
      line_ += concat(' ', facts_of(to_dtype(c_.between(0, 3))).word);
    }
    return std::move(line_);
  }

 private:
  template <class Make>
  void add(std::string_view key, int count, std::string_view separator, const Make& make) {
    std::vector<std::string> values(count);
    for (std::string& value : values) value = concat(make());
    line_ += concat(' ', key, '=', join(values, separator));
  }

  void add(std::string_view key, std::string_view value) { line_ += concat(' ', key, '=', value); }

  void add_setting(std::string_view key, int rank, int least, int most) {
    if (c_.one_in(3))
      add(key, c_.one_in(2) ? rank : 1, "x", [&] { return c_.setting(least, most); });
  }

  void add_layout(std::string_view key, int rank, std::string_view other) {
    if (c_.one_in(16)) return add(key, rank, ",", [&] { return stride(); });
    if (c_.one_in(3)) add(key, other);
  }

  Index stride() {
    const Index sign = c_.among({1, 1, -1, 0});
    return c_.or_wild(sign * (Index{1} << c_.between(0, 30)));
  }

  void add_steps(int rank, std::string_view other) {
    if (c_.one_in(2)) add("bias", c_.among({"vector", "scalar"}));
    const std::string_view activation = c_.one_in(2) ? "none" : c_.one_of(activation_names);
    add("activation", activation);
    if (activation == "leaky_relu") add("slope", concat(c_.real()));
    add_layout("residual", rank, other);
    if (c_.one_in(2)) add("weights", "prepared");
  }

  void conv() {
    line_ = c_.one_of(pass_words);
    const bool transposed = line_ == "conv_transpose";
    const bool has_steps = line_ != "conv_grad_weight";
    const int rank = c_.between(1, spatial_axes);
    const auto groups = static_cast<std::uint64_t>(c_.setting(1, 40));
    add("groups", concat(groups));
    for (const char* key : {"in", "out"}) add(key, concat(groups * c_.setting(1, 70)));
    add("batch", concat(c_.setting(1, 9)));
    add("size", rank, "x", [&] { return c_.size(60); });
    add("kernel", c_.one_in(2) ? rank : 1, "x", [&] { return c_.size(5); });
    const bool strided = c_.one_in(2);
    if (strided) add("stride", rank, "x", [&] { return c_.size(4); });
    add_setting("dilation", rank, 1, 9);
    if (!strided && c_.one_in(2)) {
      add("padding", "same");
    } else if (c_.one_in(4)) {
      add("padding", rank, "x", [&] {
        return join(Dims{c_.setting(0, 5), c_.setting(0, 5)}, ":");
      });
    } else {
      add_setting("padding", rank, 0, 5);
    }
    if (transposed) add_setting("output_padding", rank, 0, 1);
    if (!transposed && c_.one_in(4)) add("padding_mode", c_.one_of(padding_mode_names));
    for (const char* key : {"input", "weight", "output"})
      add_layout(key, rank + 2, "channels-last");
    if (has_steps) add_steps(rank + 2, "channels-last");
    if (has_steps && c_.one_in(4)) add_pool(rank);
  }

  void add_pool(int rank) {
    const Index kernel = c_.size(4);
    add("pool", concat(kernel));
    add_setting("pool_stride", rank, 1, 4);
    if (c_.one_in(2)) add("pool_padding", concat(c_.or_wild(kernel / 2)));
    if (c_.one_in(2)) add("pool_mode", "ceil");
  }

  void matmul() {
    line_ = "matmul";
    const int rank = c_.one_in(16) ? c_.between(0, max_rank) : c_.between(0, 2);
    if (rank > 0) add("batch", rank, "x", [&] { return c_.size(5); });
    for (const char* key : {"m", "k", "n"}) add(key, concat(c_.setting(1, 3000)));
    for (const char* key : {"a", "b", "output"}) add_layout(key, rank + 2, "transposed");
    add_steps(rank + 2, "transposed");
  }

  Choices& c_;
  std::string line_;
};

/// Replaces some parts of it by any bytes, or by other parts.
inline void damage(Choices& choices, std::string& text) {
  const auto position = [&] { return choices.between(0, static_cast<int>(text.size())); };
  for (int edits = choices.between(1, 4); edits > 0; --edits) {
    const int length = choices.between(0, 40);
    const std::string other =
        choices.one_in(2) ? text.substr(position(), length) : choices.text(length);
    const int start = position();
    text.replace(start, choices.among({0, 1, 4, 20, 1000}), other);
  }
}

}  // namespace faltung::fuzz
