// Writes a problem as the line that api/parse_problem.cpp reads. Defaults are left out.
#include <algorithm>
#include <charconv>
#include <functional>
#include <vector>

#include "core/names.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace faltung {
namespace {

class Line {
 public:
  Line(std::string_view kind, const Types& types, Device device)
      : text_(concat(kind, ' ', facts_of(types.input).word)) {
    if (types.weight == DType::int16) add("weight_type=s16");
    if (types.are_integers() && types.output != DType::int32)
      add("result=", facts_of(types.output).word);
    if (device != Device::cpu) add("device=", device_names.at(static_cast<std::size_t>(device)));
  }

  template <class... Parts>
  void add(const Parts&... parts) {
    text_ += concat(' ', parts...);
  }

  /// Writes a value for each axis, or just one if all are the same, or nothing if all are `usual`.
  void add_per_axis(std::string_view key, std::vector<std::string> values, std::string_view usual) {
    if (std::count(values.begin(), values.end(), values[0]) == std::ssize(values)) values.resize(1);
    if (values.size() > 1 || values[0] != usual) add(key, '=', join(values, "x"));
  }

  /// Writes `other_name` if the strides are `other`, or else the strides themselves. Dense
  /// row-major strides are left out, unless `always` is set.
  void add_layout(std::string_view key, const Dims& shape, const Dims& strides,
                  std::string_view other_name, const Dims& other, bool always = false) {
    const auto matches = [&](const Dims& expected) {
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] > 1 && strides[axis] != expected[axis]) return false;
      }
      return true;
    };
    if (!matches(dense_strides(shape))) {
      add(key, '=', matches(other) ? std::string(other_name) : join(strides, ","));
    } else if (always) {
      add(key, "=dense");
    }
  }

  void add_steps(const Epilogue& epilogue) {
    if (epilogue.bias != BiasKind::none) {
      add(epilogue.bias == BiasKind::scalar ? "bias=scalar" : "bias=vector");
    }
    if (epilogue.scales) add(epilogue.bias == BiasKind::scalar ? "scale=scalar" : "scale=vector");
    if (epilogue.blends) add("store=blend");
    if (epilogue.activation.kind == Activation::none) return;
    add("activation=", name_of(epilogue.activation.kind));
    if (epilogue.activation.kind == Activation::leaky_relu) {
      std::array<char, 32> digits{};
      std::to_chars(digits.data(), digits.data() + digits.size(), epilogue.activation.slope);
      add("slope=", digits.data());
    }
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// A window holds only its output's size. This finds a padding at the far end, and for a transposed
/// convolution an output padding, that give that size.
struct FarEnd {
  Index pad = 0;
  Index output_padding = 0;

  FarEnd(const Window& w, Pass pass) {
    if (pass != Pass::input_gradient) {
      const Index least = w.reach(w.output) - w.input - w.pad;
      pad = w.pad >= least && w.pad < least + w.stride ? w.pad : std::max<Index>(least, 0);
      return;
    }
    const Index net = w.reach(w.input) - w.output - w.pad;
    const bool symmetric = w.pad >= net && w.pad - net < std::max(w.stride, w.dilation);
    pad = symmetric ? w.pad : std::max<Index>(net, 0);
    output_padding = pad - net;
  }
};

class ConvLine {
 public:
  explicit ConvLine(const ConvProblem& problem)
      : p_(problem), line_(pass_words.at(static_cast<std::size_t>(p_.pass)), p_.types, p_.device) {
    const auto is_absent = [&](int at) {
      return p_.axes[at] == Window{} && p_.pool[at] == Window{};
    };
    while (first_ < spatial_axes - 1 && is_absent(first_)) ++first_;
    add_geometry();
    line_.add_steps(p_.epilogue);
    if (p_.pooled()) add_pool();
    add_layouts();
    if (p_.prepared) line_.add("weights=prepared");
  }

  const std::string& text() const { return line_.text(); }

 private:
  bool forward() const { return p_.pass != Pass::input_gradient; }

  template <class Field>
  std::vector<std::string> each(const Windows& windows, const Field& field) const {
    std::vector<std::string> values;
    for (int at = first_; at < spatial_axes; ++at) {
      values.push_back(concat(std::invoke(field, windows[at])));
    }
    return values;
  }

  void add_geometry() {
    const auto padding = [&](const Window& w) {
      const Index far = FarEnd(w, p_.pass).pad;
      return far == w.pad ? concat(far) : concat(w.pad, ':', far);
    };
    const auto output_padding = [&](const Window& w) { return FarEnd(w, p_.pass).output_padding; };
    line_.add("batch=", p_.batch, " in=", p_.groups * p_.in_channels);
    line_.add("out=", p_.groups * p_.out_channels);
    line_.add("size=", join(each(p_.axes, &Window::input), "x"));
    line_.add("kernel=", join(each(p_.axes, &Window::kernel), "x"));
    line_.add_per_axis("stride", each(p_.axes, &Window::stride), "1");
    line_.add_per_axis("padding", each(p_.axes, padding), "0");
    line_.add_per_axis("output_padding", each(p_.axes, output_padding), "0");
    line_.add_per_axis("dilation", each(p_.axes, &Window::dilation), "1");
    if (p_.groups != 1) line_.add("groups=", p_.groups);
    if (p_.padding_mode != PaddingMode::zeros) line_.add("padding_mode=", name_of(p_.padding_mode));
  }

  void add_pool() {
    line_.add_per_axis("pool", each(p_.pool, &Window::kernel), "");
    line_.add_per_axis("pool_stride", each(p_.pool, &Window::stride), "");
    line_.add_per_axis("pool_padding", each(p_.pool, &Window::pad), "0");
    const auto overhangs = [](const Window& w) { return w.reach(w.output) > w.input + 2 * w.pad; };
    if (std::any_of(p_.pool.begin(), p_.pool.end(), overhangs)) line_.add("pool_mode=ceil");
  }

  void add_layout(std::string_view key, Dims shape, const Windows& windows, Index Window::*size,
                  const ImageStrides& image, bool always = false) {
    Dims strides = {image.outer, image.channel};
    for (int at = first_; at < spatial_axes; ++at) {
      shape.push_back(windows[at].*size);
      strides.push_back(image.spatial[at]);
    }
    line_.add_layout(key, shape, strides, "channels-last",
                     dense_strides(shape, Layout::channels_last), always);
  }

  void add_layouts() {
    const Index in = p_.groups * p_.in_channels;
    const Index out = p_.groups * p_.out_channels;
    const Dims filters = forward() ? Dims{out, p_.in_channels} : Dims{in, p_.out_channels};
    add_layout("input", {p_.batch, in}, p_.axes, &Window::input, p_.input);
    ImageStrides weight = p_.weight;
    if (filters[0] == p_.groups) weight.outer = p_.weight_group;
    add_layout("weight", filters, p_.axes, &Window::kernel, weight);
    if (p_.epilogue.residual) {
      add_layout("residual", {p_.batch, out}, p_.axes, &Window::output, p_.residual, true);
    }
    add_layout("output", {p_.batch, out}, p_.pool, &Window::output, p_.output);
  }

  const ConvProblem& p_;
  Line line_;
  int first_ = 0;  ///< The spatial axes before this one are absent.
};

}  // namespace

std::string to_string(const ConvProblem& problem) { return ConvLine(problem).text(); }

std::string to_string(const MatmulProblem& p) {
  Line line("matmul", p.types, p.device);
  Dims batch;
  for (int at = 0; at < p.batch_rank; ++at) batch.push_back(p.batch[at].size);
  if (!batch.empty()) line.add("batch=", join(batch, "x"));
  line.add("m=", p.m, " k=", p.k, " n=", p.n);
  line.add_steps(p.epilogue);

  const auto add_layout = [&](std::string_view key, Index rows, Index columns,
                              Index BatchAxis::*step, MatrixStrides matrix, bool always = false) {
    Dims shape = batch;
    Dims strides;
    for (int at = 0; at < p.batch_rank; ++at) strides.push_back(p.batch[at].*step);
    shape.push_back(rows);
    shape.push_back(columns);
    strides.push_back(matrix.row);
    strides.push_back(matrix.column);
    Dims by_columns = dense_strides(shape);
    by_columns[p.batch_rank] = 1;
    by_columns[p.batch_rank + 1] = rows;
    line.add_layout(key, shape, strides, "transposed", by_columns, always);
  };
  add_layout("a", p.m, p.k, &BatchAxis::a, p.a);
  add_layout("b", p.k, p.n, &BatchAxis::b, p.b);
  if (p.epilogue.residual) add_layout("residual", p.m, p.n, &BatchAxis::residual, p.residual, true);
  add_layout("output", p.m, p.n, &BatchAxis::c, p.c);
  if (p.prepared != Factor::neither) line.add("weights=prepared");
  return line.text();
}

}  // namespace faltung
