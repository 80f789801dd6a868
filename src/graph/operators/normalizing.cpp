// Defines the norms, and softmax.
#include "graph/operators/operator.hpp"
#include "solvers/blocks.hpp"

namespace faltung::graph {
namespace {

constexpr double usual_epsilon = 1e-5;

/// Returns the vector as an operand that runs along axis 1 of `image`.
Slot by_channel(const Slot& vector, const Slot& image) {
  Dims shape = ones(image.rank());
  shape[1] = image.shape[1];
  return vector.split(shape);
}

Slot deviation(Call& call, const Slot& variance) {
  const Slot epsilon = call.emitter.scalar(call.node.real("epsilon", usual_epsilon), variance.type);
  return mapped(call.emitter, Map::sqrt, {mapped(call.emitter, Map::add, {variance, epsilon})});
}

/// Turns a batch norm's four vectors, which are the operands from `first` on, into a gain and a
/// shift. Those two have one shape, to which the vectors are split.
void emit_coefficients(Call& call, int first, const Slot& gain, const Slot& shift) {
  Emitter& emitter = call.emitter;
  const auto operand = [&](int number) {
    const Slot& given = call[first + number];
    return arranged(emitter, given, gain.type, plain_order(given.rank())).split(gain.shape);
  };
  map(emitter, gain, Map::divide, {operand(0), deviation(call, operand(3))});
  map(emitter, shift, Map::subtract,
      {operand(1), mapped(emitter, Map::multiply, {operand(2), gain})});
}

void batch_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0, 2);
  const Slot gain = by_channel(emitter.temporary(x.type, {x.shape[1]}), x);
  const Slot shift = emitter.temporary_like(gain);
  emit_coefficients(call, 1, gain, shift);
  map(emitter, call.result_like(x), Map::multiply_add, {x, gain, shift},
      call.node.fused.activation);
}

void batch_norm_coefficients(Call& call) {
  const Slot& like = call[0];
  const Slot gain = call.result(like.type, like.shape, {0}, 0);
  emit_coefficients(call, 0, gain, call.result(like.type, like.shape, {0}, 1));
}

/// Reduces the pixels of each channel first and then the channels of each group, which suits either
/// layout.
void normalize_groups(Call& call, Index groups) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0, 2);
  const Index channels = x.shape[1];
  if (groups < 1 || channels % groups != 0)
    fail(groups, " groups do not divide ", channels, " channels");
  const Dims grouped = {x.shape[0], groups, channels / groups};
  Dims each_channel = ones(x.rank());
  each_channel[0] = x.shape[0];
  each_channel[1] = channels;
  const auto spread = [&](const Slot& slot) {
    return arranged(emitter, slot.broadcast(grouped), x.type, {0, 1, 2}).split(each_channel);
  };
  const auto group_mean = [&](Fold fold, const Slot& values) {
    const Slot sums = emitter.temporary(x.type, each_channel);
    const Slot means = emitter.temporary(x.type, {x.shape[0], groups, 1});
    reduce(emitter, sums, fold, values);
    reduce(emitter, means, Fold::sum, sums.split(grouped), real(means.count()) / real(x.count()));
    return spread(means);
  };
  // Version 18 of GroupNormalization has one value for each group.
  const auto operand = [&](int number) {
    const Slot& given = call[number];
    return given.count() == channels ? by_channel(given, x) : spread(given.split({groups, 1}));
  };
  const Slot centred = mapped(emitter, Map::subtract, {x, group_mean(Fold::sum, x)});
  const Slot gain = mapped(emitter, Map::divide,
                           {operand(1), deviation(call, group_mean(Fold::square_sum, centred))});
  map(emitter, call.result_like(x), Map::multiply_add, {centred, gain, operand(2)},
      call.node.fused.activation);
}

void instance_norm(Call& call) { normalize_groups(call, call.reals(0, 2).shape[1]); }
void group_norm(Call& call) { normalize_groups(call, call.node.integer("num_groups", 0)); }

/// Emits a layer norm's optional results, the mean and the inverse deviation, which training uses.
void emit_statistics(Call& call, int axis) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  Dims shape = x.shape;
  for (int at = axis; at < x.rank(); ++at) shape[at] = 1;
  const std::optional<DType> type = element_type_of(call.node.integer("stash_type", 1));
  if (!type || !is_float(*type)) fail("stash_type must be a floating-point type");
  const Slot mean = emitter.temporary(x.type, shape, x.order());
  const double share = real(mean.count()) / real(x.count());
  reduce(emitter, mean, Fold::sum, x, share);
  copy(emitter, call.result(*type, shape, x.order(), 1), mean);
  if (!call.wants(2)) return;
  const Slot variance = emitter.temporary_like(mean);
  reduce(emitter, variance, Fold::square_sum, mapped(emitter, Map::subtract, {x, mean}), share);
  map(emitter, call.result(*type, shape, x.order(), 2), Map::divide,
      {emitter.scalar(1, x.type), deviation(call, variance)});
}

template <Scaling Kind>
void layer_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0, 1);
  const int axis = to_axis(call.node.integer("axis", -1), x.rank());
  const Dims row(std::span(x.shape.begin() + axis, x.shape.end()));
  const Slot zero = emitter.scalar(0, x.type);
  const Slot gain = call[1];
  const Slot shift = call.has(2) ? call[2] : zero;
  RowStatistics how = {Kind, axis, x.rank(), call.node.real("epsilon", usual_epsilon)};
  Order order = x.order();
  for (int at = axis; at < x.rank(); ++at) order = with_innermost(order, at);
  const Slot result = call.result(x.type, x.shape, order);
  const bool by_row = std::max(gain.rank(), shift.rank()) <= row.size();
  how.gain = (by_row ? gain : emitter.scalar(1, x.type)).broadcast(row);
  how.shift = (by_row ? shift : zero).broadcast(row);
  scale_rows(emitter, result, x, how);
  if (!by_row) map(emitter, result, Map::multiply_add, {result, gain, shift});
  if (call.wants(1)) emit_statistics(call, axis);
}

template <Scaling Kind>
void softmax(Call& call) {
  const Slot& x = call.reals(0, 1);
  const int axis = to_axis(call.node.integer("axis", -1), x.rank());
  const int end = call.node.integer("flattens", 0) != 0 ? x.rank() : axis + 1;
  Order order = x.order();
  for (int at = axis; at < end; ++at) order = with_innermost(order, at);
  scale_rows(call.emitter, call.result(x.type, x.shape, order), x, {Kind, axis, end});
}

/// Scales by the statistics of the axes from `axis` to before `end`. The gain and the shift are
/// optional, and broadcast.
void fused_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call[0];
  const auto first = static_cast<int>(call.node.integer("axis", 0));
  const auto end = static_cast<int>(call.node.integer("end", 0));
  const bool centres = call.node.integer("centres", 0) != 0;
  const Slot one = emitter.scalar(1, x.type);
  const Slot zero = emitter.scalar(0, x.type);
  const Slot gain = call.has(1) ? call[1] : one;
  const Slot shift = call.has(2) ? call[2] : zero;
  const Slot result = call.result_like(x);
  if (x.innermost() < first || x.innermost() >= end) {
    const Slot mean =
        emitter.temporary(x.type, spliced(x.shape, first, end, ones(end - first)), x.order());
    const Slot variance = emitter.temporary_like(mean);
    const double share = real(mean.count()) / real(x.count());
    if (centres) reduce(emitter, mean, Fold::sum, x, share);
    const Slot centred = centres ? mapped(emitter, Map::subtract, {x, mean}) : x;
    reduce(emitter, variance, Fold::square_sum, centred, share);
    return map(emitter, result, Map::multiply_add,
               {centred, mapped(emitter, Map::divide, {gain, deviation(call, variance)}), shift});
  }
  const Dims row(std::span(x.shape.begin() + first, x.shape.begin() + end));
  const auto as_row = [&](const Slot& slot) -> std::optional<Slot> {
    const Slot once = slot.broadcast(x.shape).without_repeats();
    const Dims own(std::span(once.shape.begin() + first, once.shape.begin() + end));
    if (size_of_axes(once.shape, first, end) != once.count()) return std::nullopt;
    return once.split(own).broadcast(row);
  };
  const bool by_row = as_row(gain) && as_row(shift);
  scale_rows(emitter, result, x,
             {centres ? Scaling::standard : Scaling::root_mean_square, first, end,
              call.node.real("epsilon", 0), as_row(by_row ? gain : one).value_or(one),
              as_row(by_row ? shift : zero).value_or(zero)});
  if (!by_row) map(emitter, result, Map::multiply_add, {result, gain, shift});
}

void mean_variance_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0);
  const Attributes axes = {{"axes", call.node.integers("axes").value_or(Integers{0, 2, 3})}};
  const Slot centred =
      mapped(emitter, Map::subtract, {x, expand(emitter, "ReduceMean", {x}, axes)});
  const Slot variance =
      expand(emitter, "ReduceMean", {mapped(emitter, Map::multiply, {centred, centred})}, axes);
  const Slot epsilon = emitter.scalar(call.node.real("epsilon", 1e-9), x.type);
  map(emitter, call.result_like(x), Map::divide,
      {centred, mapped(emitter, Map::add, {mapped(emitter, Map::sqrt, {variance}), epsilon})});
}

/// It divides by the largest size first, so that no square overflows or underflows.
void lp_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0, 1);
  const Attributes axes = {{"axes", Integers{call.node.integer("axis", -1)}}};
  const Slot one = emitter.scalar(1, x.type);
  const auto unless_zero = [&](const Slot& slot) {
    return mapped(emitter, Map::select, {slot, slot, one});
  };
  const Slot largest = expand(emitter, "ReduceMax", {mapped(emitter, Map::abs, {x})}, axes);
  const Slot finite =
      mapped(emitter, Map::least, {largest, emitter.scalar(largest_finite(x.type), x.type)});
  const Slot scaled = mapped(emitter, Map::divide, {x, unless_zero(finite)});
  const Slot norm =
      expand(emitter, call.node.integer("p", 2) == 1 ? "ReduceL1" : "ReduceL2", {scaled}, axes);
  map(emitter, call.result_like(x), Map::divide, {scaled, unless_zero(norm)});
}

void local_response_norm(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.reals(0, 2);
  const Index size = bounded(call.node.integer("size", 0), "size", 1);
  const Index channels = x.shape[1];
  bounded(channels * std::min(size, channels), "the number of taps along the channels", 0);
  const Slot to = call.result_like(x);
  if (emitter.skips(to)) return;
  Taps taps = {.axis = 1};
  for (Index channel = 0; channel < channels; ++channel) {
    const Index start = channel - (size - 1) / 2;
    for (Index at = std::max<Index>(start, 0); at < std::min(start + size, channels); ++at) {
      taps.sources.push_back(at);
      taps.weights.push_back(call.node.real("alpha", 1e-4) / real(size));
    }
    taps.end_position();
  }
  const Slot scale = emitter.temporary_like(x);
  resample(emitter, scale, mapped(emitter, Map::multiply, {x, x}), {taps});
  map(emitter, scale, Map::add, {scale, emitter.scalar(call.node.real("bias", 1), x.type)});
  map(emitter, scale, Map::power, {scale, emitter.scalar(-call.node.real("beta", 0.75), x.type)});
  map(emitter, to, Map::multiply, {x, scale});
}

}  // namespace

constexpr Operator fused_norm_operator = {"Norm", fused_norm, 1, 3, "axis centres end epsilon"};

constexpr Operator batch_norm_coefficients_operator = {
    "BatchNormCoefficients", batch_norm_coefficients, 4, 4, "epsilon", 0, 2};

Operators normalizing_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"BatchNormalization", batch_norm, 5, 5, "epsilon momentum training_mode=0"},
      {"InstanceNormalization", instance_norm, 3, 3, "epsilon"},
      {"GroupNormalization", group_norm, 3, 3, "epsilon num_groups stash_type"},
      {"LayerNormalization", layer_norm<Scaling::standard>, 2, 3, "axis epsilon stash_type", 0, 3},
      {"RMSNormalization", layer_norm<Scaling::root_mean_square>, 2, 2, "axis epsilon stash_type"},
      {"MeanVarianceNormalization", mean_variance_norm, 1, 1, "axes epsilon"},
      {"LpNormalization", lp_norm, 1, 1, "axis p=1|2"},
      {"LRN", local_response_norm, 1, 1, "alpha beta bias size"},
      {"Softmax", softmax<Scaling::softmax>, 1, 1, "axis flattens"},
      {"LogSoftmax", softmax<Scaling::log_softmax>, 1, 1, "axis flattens"},
  });
  return operators;
}

}  // namespace faltung::graph
