// Defines Attention, and the operators that go with it in a language model.
#include <cmath>

#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

bool is_given(const Slot& slot) { return slot.place.buffer >= 0; }

/// The scores at each stage, as Attention's qk_matmul_output_mode numbers them.
using ScoreStages = std::array<Slot, 4>;

/// Applies the band and the lengths to whole matrices of scores.
Slot within_band(Emitter& emitter, Slot scores, const Slot& lengths, const Scoring& scoring) {
  const int rank = scores.rank();
  const Index queries = scores.shape[rank - 2];
  const auto require = [&](const Slot& low, const Slot& high) {
    scores = mapped(emitter, Map::select,
                    {compared(emitter, Map::less_equal, low, high), scores,
                     emitter.scalar(minus_infinity, scores.type)});
  };
  const auto plus = [&](const Slot& slot, Index more) {
    return mapped(emitter, Map::add, {slot, emitter.integer(more)});
  };
  const Slot keys = positions(emitter, scores.shape[rank - 1]);
  Slot diagonal = positions(emitter, queries, 0, 2);
  if (is_given(lengths)) require(keys, plus(lengths, -1));
  if (scoring.from_end) diagonal = mapped(emitter, Map::add, {plus(diagonal, -queries), lengths});
  if (scoring.lowest > -Scoring::unbounded) require(plus(diagonal, scoring.lowest), keys);
  if (scoring.highest < Scoring::unbounded) require(keys, plus(diagonal, scoring.highest));
  return scores;
}

/// Forms all scores in memory.
ScoreStages whole_scores(Emitter& emitter, const AttentionOperands& a, const Scoring& scoring) {
  const auto number = [&](double value) { return emitter.scalar(value, a.q.type); };
  ScoreStages stages;
  Slot scores = stages[0] = expand(
      emitter, "MatMul",
      {scoring.scale == 1 ? a.q : mapped(emitter, Map::multiply, {a.q, number(scoring.scale)}),
       a.k});
  if (scoring.cap != 0) {
    scores = expand(emitter, "Tanh", {mapped(emitter, Map::divide, {scores, number(scoring.cap)})});
    scores = mapped(emitter, Map::multiply, {scores, number(scoring.cap)});
  }
  stages[1] = scores;
  if (is_given(a.keep))
    scores = mapped(emitter, Map::select, {a.keep, scores, number(scoring.fill)});
  if (is_given(a.bias)) scores = mapped(emitter, Map::add, {scores, a.bias});
  scores = stages[2] = within_band(emitter, scores, a.lengths, scoring);
  stages[3] = expand(emitter, "Softmax", {scores});
  if (scoring.zero_rows == ZeroRows::none) return stages;
  const Slot largest =
      expand(emitter, "ReduceMax", {scoring.zero_rows == ZeroRows::all ? stages[3] : scores},
             {{"axes", Integers{-1}}});
  const Slot is_zero = scoring.zero_rows == ZeroRows::all
                           ? expand(emitter, "IsNaN", {largest})
                           : compared(emitter, Map::equal, largest, number(minus_infinity));
  stages[3] = mapped(emitter, Map::select, {is_zero, number(0), stages[3]});
  return stages;
}

/// The fused step has the queries in its lanes. With only a few of them, as in decoding, two
/// products are quicker, and the scores are small.
void emit_attention(Emitter& emitter, const Slot& to, const AttentionOperands& a,
                    const Scoring& scoring) {
  constexpr Index least_fused_queries = 6;
  if (to.shape[to.rank() - 2] >= least_fused_queries && a.k.count() > 0)
    return attend(emitter, to, a, scoring);
  copy(emitter, to, expand(emitter, "MatMul", {whole_scores(emitter, a, scoring)[3], a.v}));
}

/// Its operands are q, k, v, a bias and a condition, as find_attention() has found them. The result
/// gets the layout of q, so that joining its heads again is a view.
void fused_attention(Call& call) {
  AttentionOperands a = {call[0], call[1], call[2], call.has(3) ? call[3] : Slot{}};
  if (call.has(4)) {
    a.keep = call[4].without_repeats();
    if (call.node.integer("fills_where_true", 0) != 0)
      a.keep = expand(call.emitter, "Not", {a.keep});
  }
  const Dims shape(call.node.integers("shape").value_or(Integers{}));
  const Order order = shape.size() == a.q.rank() ? a.q.order() : plain_order(shape.size());
  const Scoring scoring = {
      .scale = call.node.real("scale", 1),
      .fill = call.node.real("fill", 0),
      .zero_rows = call.node.integer("zeroes_nan", 0) != 0 ? ZeroRows::all : ZeroRows::none};
  emit_attention(call.emitter, call.result(a.q.type, shape, order), a, scoring);
}

/// Returns an operand as (batch, heads, length, size). With three axes, it has the heads in its
/// last.
Slot by_head(const Call& call, int operand, std::string_view count) {
  const Slot& x = call.reals(operand);
  if (x.rank() != 3) return call.of_rank(operand, 4);
  const Index heads = bounded(call.node.integer(count, 0), count, 1);
  return x.split({x.shape[0], x.shape[1], heads, x.shape[2] / heads}).permuted({0, 2, 1, 3});
}

/// Returns a result of the shape (batch, heads, length, size), which has as many axes as operand 0.
Slot result_by_head(Call& call, const Dims& shape) {
  const Slot& x = call[0];
  if (x.rank() == 4) return call.result(x.type, shape, with_innermost(x.order(), 3));
  return call.result(x.type, {shape[0], shape[2], shape[1] * shape[3]}, {0, 1, 2})
      .split({shape[0], shape[2], shape[1], shape[3]})
      .permuted({0, 2, 1, 3});
}

Scoring scoring_of(const Call& call, Index depth, Index past) {
  const Node& node = call.node;
  Scoring scoring = {.scale = node.real("scale", 1 / std::sqrt(real(std::max<Index>(depth, 1)))),
                     .cap = std::max(node.real("softcap", 0), 0.0),
                     .from_end = call.has(6) && !call.has(4),
                     .zero_rows = ZeroRows::masked};
  const auto reach = [&](std::string_view key) {
    return std::min(node.integer(key, -1), Scoring::unbounded);
  };
  if (const Index left = reach("left_window_size"); left >= 0) scoring.lowest = past - left;
  if (const Index right = reach("right_window_size"); right >= 0) scoring.highest = past + right;
  if (node.integer("is_causal", 0) != 0) scoring.highest = past;
  return scoring;
}

/// Returns the mask as (batch, heads, queries, keys). A short one leaves the further keys out.
Slot mask_of(Call& call, const Dims& scores) {
  Slot mask = call[3];
  const Index lacking = mask.rank() == 0 ? 0 : scores[3] - mask.shape[mask.rank() - 1];
  if (lacking > 0) {
    const Tensor out = Tensor::scalar(mask.type == DType::boolean ? 0 : minus_infinity, mask.type);
    mask = expand(call.emitter, "Pad", {mask, Tensor::of({0, lacking}), out, Tensor::of({-1})});
  }
  // The kernel adds a bias, so that a NaN among the scores shows, as the specification has it.
  if (mask.type == DType::boolean) {
    mask = mapped(call.emitter, Map::select,
                  {mask.without_repeats(), call.emitter.scalar(0, call[0].type),
                   call.emitter.scalar(minus_infinity, call[0].type)});
  }
  return cast_to(call.emitter, mask, call[0].type).broadcast(scores);
}

void attention(Call& call) {
  Emitter& emitter = call.emitter;
  call.check_same_type(0, 3);
  const Slot q = by_head(call, 0, "q_num_heads");
  if (call.has(4) != call.has(5)) fail("it needs both past_key and past_value, or neither");
  const auto present = [&](int operand) {
    const Slot fresh = by_head(call, operand, "kv_num_heads");
    const Slot all =
        call.has(4) ? expand(emitter, "Concat", {call[operand + 3], fresh}, {{"axis", Index{2}}})
                    : fresh;
    if (call.wants(operand)) call.alias(all, operand);
    return all;
  };
  const Slot k = present(1);
  const Slot v = present(2);
  const auto [batch, heads, groups, keys] =
      std::tuple(q.shape[0], q.shape[1], k.shape[1], k.shape[2]);
  if (groups == 0 || heads % groups != 0 || k.shape != Dims{batch, groups, keys, q.shape[3]} ||
      v.shape != Dims{batch, groups, keys, v.shape[3]})
    fail("the queries ", q.shape, ", the keys ", k.shape, " and the values ", v.shape,
         " do not match");

  // The heads that share their keys get an axis of their own, along which the keys broadcast.
  const auto grouped = [count = groups](const Slot& slot) {
    return slot.split(spliced(slot.shape, 1, 2, {count, slot.shape[1] / count}));
  };
  const Dims scores = {batch, heads, q.shape[2], keys};
  AttentionOperands a = {grouped(q), grouped(k.permuted({0, 1, 3, 2})), grouped(v)};
  if (call.has(3)) a.bias = grouped(mask_of(call, scores));
  if (call.has(6))
    a.lengths = cast_to(emitter, call.indices(6), DType::int64).split({batch, 1, 1, 1, 1});
  const Scoring scoring = scoring_of(call, q.shape[3], call.has(4) ? call[4].shape[2] : 0);
  const Slot to = grouped(result_by_head(call, spliced(q.shape, 3, 4, {v.shape[3]})));
  if (!call.wants(3)) return emit_attention(emitter, to, a, scoring);
  const ScoreStages stages = whole_scores(emitter, a, scoring);
  copy(emitter, to, expand(emitter, "MatMul", {stages[3], a.v}));
  call.alias(reshaped(emitter, stages[call.node.integer("qk_matmul_output_mode", 0)], scores), 3);
}

void rotary_embedding(Call& call) {
  Emitter& emitter = call.emitter;
  call.check_same_type(0, 3);
  const Slot x = by_head(call, 0, "num_heads");
  const Index given = call.node.integer("rotary_embedding_dim", 0);
  const Index turned = given == 0 ? x.shape[3] : given;
  if (turned < 0 || turned > x.shape[3] || turned % 2 != 0)
    fail("it cannot turn ", turned, " of ", x.shape[3], " elements in pairs");
  const auto angles = [&](int operand) {
    const Slot rows =
        call.has(3) ? expand(emitter, "Gather", {call[operand], call[3]}) : call[operand];
    if (rows.rank() != 3 || rows.shape[2] != turned / 2)
      fail("its caches need ", turned / 2, " numbers for each token");
    return rows.split(spliced(rows.shape, 1, 1, {1}));
  };
  const Slot cosines = angles(1);
  const Slot sines = angles(2);
  const Slot to = result_by_head(call, x.shape);
  rotate(emitter, to.sliced(3, 0, turned), x.sliced(3, 0, turned), cosines, sines,
         call.node.integer("interleaved", 0) != 0);
  copy(emitter, to.sliced(3, turned, x.shape[3] - turned),
       x.sliced(3, turned, x.shape[3] - turned));
}

void causal_convolution(Call& call) {
  Emitter& emitter = call.emitter;
  const Slot& x = call.of_rank(0, 3);
  const Index dilation = bounded(call.node.integer("dilation", 1), "dilation", 1);
  const Index history =
      (bounded(call.of_rank(1, 3).shape[2], "the kernel's size", 1) - 1) * dilation;
  const Dims state = {x.shape[0], x.shape[1], bounded(history, "the state's length", 0)};
  if (call.has(3) && call[3].shape != state) fail("past_state must have the shape ", state);
  const Slot past = call.has(3) ? call[3] : emitter.scalar(0, x.type).broadcast(state);
  const Slot all = expand(emitter, "Concat", {past, x}, {{"axis", Index{2}}});
  if (call.wants(1)) call.alias(all.sliced(2, x.shape[2], history), 1);
  if (x.count() == 0) return call.alias(x);
  const Slot sums =
      expand(emitter, "Conv", {all, call[1], call.has(2) ? Operand(call[2]) : Operand()},
             {{"group", x.shape[1]}, {"dilations", Integers{dilation}}});
  call.alias(call.node.word("activation", "none") == "none" ? sums
                                                            : expand(emitter, "Swish", {sums}));
}

}  // namespace

constexpr Operator fused_attention_operator = {"Attention", fused_attention, 3, 5,
                                               "fill fills_where_true scale shape zeroes_nan"};

Operators attention_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Attention", attention, 3, 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 "
       "right_window_size scale softcap softmax_precision",
       0, 4},
      {"RotaryEmbedding", rotary_embedding, 3, 4, "interleaved num_heads rotary_embedding_dim"},
      {"CausalConvWithState", causal_convolution, 2, 4, "activation=none|silu|swish dilation", 0,
       2},
  });
  return operators;
}

}  // namespace faltung::graph
