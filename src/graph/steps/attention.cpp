// Runs fused attention, as FlashAttention does: the keys go by in blocks, and each query keeps a
// running softmax. Everything is transposed, so that the lanes hold queries:
//
//   scores (keys x queries)  = K (keys x depth) Q^T (depth x queries)
//   sums (width x queries)  += V^T (width x keys) weights (keys x queries)
//
// K and V are then the factors that the micro-kernel broadcasts, and need no packing.
#include <cmath>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

enum AttentionInput : std::uint8_t {
  q_input,
  k_input,
  v_input,
  bias_input,
  keep_input,
  lengths_input,
  attention_output
};

/// The scores of so many keys and one panel of queries stay in L1. More keys would rescale the sums
/// less often.
constexpr Index most_block_keys = 96;

/// A task takes at most so many queries, which share each copy of a block of K and V.
constexpr Index most_task_queries = 512;

template <class T>
class AttentionRun {
 public:
  AttentionRun(const AttentionStep& step, const StepCall& call)
      : step_(step),
        call_(call),
        kernels_(call.kernels_of<T>()),
        micro_(call.micro_kernel<T>()),
        rank_(step.shape.size()),
        width_(step.shape[rank_ - 1]),
        panel_(micro_.shape.nr),
        keys_(step.keys, most_block_keys, micro_.shape.mr) {
    for (int axis = 0; axis < rank_ - 2; ++axis) heads_ *= step.shape[axis];
    const Index queries = step.shape[rank_ - 2];
    team_ = call.team_for(real(heads_ * queries) * real(step.keys) * real(step.depth + width_) / 8);
    constexpr Index wanted_tasks_each = 6;
    const Index pieces = team_ == 1 ? 1 : ceil_div(wanted_tasks_each * team_, heads_);
    queries_ = Blocks(
        queries, std::min(most_task_queries, round_up(ceil_div(queries, pieces), panel_)), panel_);
  }

  void run() const {
    const Index elements = round_up(queries_.size, panel_) * (step_.depth + width_ + 2) +
                           keys_.size * (3 * panel_ + step_.depth + width_);
    call_.for_each_task({heads_ * queries_.count, team_, elements * sizeof(T)},
                        [&](Index task, const Worker& worker) { run_task(task, worker); });
  }

 private:
  /// The last two axes of an operand, for one head.
  struct Matrix {
    const T* data;
    Index row;
    Index column;

    const T* at(Index i, Index j) const { return data + i * row + j * column; }
  };

  /// Some queries, and the state of their softmax. Each matrix has `width` columns.
  struct Panel {
    Range queries;
    Index width;
    T* q;
    T* sums;
    T* largest;
    T* total;
  };

  /// What the panels of a task share.
  struct Head {
    Index number;
    Index keys;   ///< Only so many keys count.
    Index shift;  ///< The band is moved by so much.
    T* scores;
    T* bias;
    T* keep;
    T* k;
    T* v;
  };

  Index offset_of(AttentionInput operand, Index head) const {
    Index offset = 0;
    for (int axis = rank_ - 3; axis >= 0; head /= step_.shape[axis--])
      offset += head % step_.shape[axis] * step_.strides[operand][axis];
    return offset;
  }

  Matrix matrix(AttentionInput operand, Index head) const {
    const T* base =
        operand == attention_output ? static_cast<T*>(call_.output) : call_.input<T>(operand);
    const Dims& strides = step_.strides[operand];
    return {base + offset_of(operand, head), strides[rank_ - 2], strides[rank_ - 1]};
  }

  void copy(const T* from, T* to, CopyAxis one, CopyAxis other) const {
    const std::array axes = {one, other};
    kernels_.copy(from, to, axes.data(), 2);
  }

  /// Applies a function of each element and the one in `row` that has its column.
  void combine(Map function, T* matrix, Index rows, Index width, const T* row, Index step) const {
    call_.operators<T>().map(
        {function, {}, {{matrix, width, 1}, {row, 0, step}, {}}, {matrix, width}, rows, width});
  }

  Panel panel_at(T* scratch, Range task, Index first) const {
    const Range queries = {task.first + first, std::min(panel_, task.size - first)};
    const Index width = round_up(queries.size, kernels_.lanes);
    T* q = scratch + first * (step_.depth + width_ + 2);
    T* sums = q + step_.depth * width;
    return {queries, width, q, sums, sums + width_ * width, sums + (width_ + 1) * width};
  }

  Head head_at(Index number, T* scratch) const {
    const auto* lengths = call_.input<Index>(lengths_input);
    const Index keys =
        lengths == nullptr
            ? step_.keys
            : std::clamp<Index>(lengths[offset_of(lengths_input, number)], 0, step_.keys);
    const Index block = keys_.size * panel_;
    T* k = scratch + 3 * block;
    return {number,
            keys,
            step_.scoring.from_end ? keys - queries_.total : 0,
            scratch,
            scratch + block,
            scratch + 2 * block,
            k,
            k + keys_.size * step_.depth};
  }

  bool meet(const Head& head, Range queries, Range keys) const {
    return keys.size > 0 &&
           keys.first - (queries.end() - 1) <= step_.scoring.highest + head.shift &&
           keys.end() - 1 - queries.first >= step_.scoring.lowest + head.shift;
  }

  void run_task(Index task, const Worker& worker) const {
    auto* scratch = reinterpret_cast<T*>(worker.scratch);
    const Range queries = queries_.take(task);
    const Head head =
        head_at(task, scratch + round_up(queries_.size, panel_) * (step_.depth + width_ + 2));
    const auto for_each_panel = [&](const auto& visit) {
      for (Index first = 0; first < queries.size; first += panel_)
        visit(panel_at(scratch, queries, first));
    };
    for_each_panel([&](const Panel& panel) { start(head, panel); });
    const Matrix k = matrix(k_input, head.number);
    const Matrix v = matrix(v_input, head.number);
    for (Index block = 0; block < keys_.count; ++block) {
      const Range keys = {keys_[block].first,
                          std::min(keys_[block].size, head.keys - keys_[block].first)};
      if (!meet(head, queries, keys)) continue;
      if (block % 16 == 15 && worker.cancelled()) return;
      // In place, the rows of a head often lie whole pages apart, and compete for a few cache sets.
      copy(k.at(0, keys.first), head.k, {step_.depth, k.row, 1},
           {keys.size, k.column, step_.depth});
      copy(v.at(keys.first, 0), head.v, {width_, v.column, 1}, {keys.size, v.row, width_});
      for_each_panel([&](const Panel& panel) {
        if (meet(head, panel.queries, keys)) take_block(head, panel, keys);
      });
    }
    for_each_panel([&](const Panel& panel) { finish(head, panel); });
  }

  void start(const Head& head, const Panel& panel) const {
    const Matrix q = matrix(q_input, head.number);
    if (panel.queries.size < panel.width) std::fill(panel.q, panel.sums, T{0});
    copy(q.at(panel.queries.first, 0), panel.q, {panel.queries.size, q.row, 1},
         {step_.depth, q.column, panel.width});
    const auto scale = static_cast<T>(step_.scoring.scale);
    if (scale != 1) combine(Map::multiply, panel.q, 1, step_.depth * panel.width, &scale, 0);
    std::fill(panel.sums, panel.largest, T{0});
    std::fill_n(panel.largest, panel.width, -std::numeric_limits<T>::infinity());
    std::fill_n(panel.total, panel.width, T{0});
  }

  /// Returns a mask's block as the scores have theirs, or null if there is no such mask.
  const T* mask_block(AttentionInput operand, const Head& head, const Panel& panel, Range keys,
                      T* to) const {
    if (call_.inputs[operand] == nullptr) return nullptr;
    const Matrix mask = matrix(operand, head.number);
    const Index columns = mask.row == 0 ? panel.width : panel.queries.size;
    if (columns < panel.width) std::fill_n(to, keys.size * panel.width, T{0});
    copy(mask.at(panel.queries.first, keys.first), to, {columns, mask.row, 1},
         {keys.size, mask.column, panel.width});
    return to;
  }

  void take_block(const Head& head, const Panel& panel, Range keys) const {
    Product<T> product;
    product.rows = keys.size;
    product.columns = panel.width;
    product.depth = step_.depth;
    product.a = {head.k, step_.depth, 1};
    product.b = {panel.q, panel.width};
    product.c = {head.scores, panel.width};
    micro_.multiply(product);

    const Scoring& scoring = step_.scoring;
    const Index shift = head.shift + panel.queries.first - keys.first;
    call_.operators<T>().weigh_scores({.scores = head.scores,
                                       .keys = keys.size,
                                       .width = panel.width,
                                       .cap = static_cast<T>(scoring.cap),
                                       .keep = mask_block(keep_input, head, panel, keys, head.keep),
                                       .fill = static_cast<T>(scoring.fill),
                                       .bias = mask_block(bias_input, head, panel, keys, head.bias),
                                       .lowest = scoring.lowest + shift,
                                       .highest = scoring.highest + shift,
                                       .largest = panel.largest,
                                       .total = panel.total,
                                       .sums = panel.sums,
                                       .sum_rows = width_});

    product.rows = width_;
    product.depth = keys.size;
    product.a = {head.v, 1, width_};
    product.b = {head.scores, panel.width};
    product.c = {panel.sums, panel.width};
    product.accumulate = true;
    micro_.multiply(product);
  }

  void finish(const Head& head, const Panel& panel) const {
    const ZeroRows zero_rows = step_.scoring.zero_rows;
    for (Index query = 0; query < panel.queries.size; ++query) {
      T& total = panel.total[query];
      // Weights that are all 0 have given the sums that they should.
      if (total == 0 && zero_rows != ZeroRows::none) total = 1;
      if (!std::isnan(total) || zero_rows != ZeroRows::all) continue;
      total = 1;
      const Matrix v = matrix(v_input, head.number);
      for (Index column = 0; column < width_; ++column) {
        T& sum = panel.sums[column * panel.width + query] = 0;
        for (Index key = 0; key < head.keys; ++key) sum += 0 * *v.at(key, column);
      }
    }
    combine(Map::divide, panel.sums, width_, panel.width, panel.total, 1);
    const Matrix to = matrix(attention_output, head.number);
    copy(panel.sums, const_cast<T*>(to.at(panel.queries.first, 0)),
         {width_, panel.width, to.column}, {panel.queries.size, 1, to.row});
  }

  const AttentionStep& step_;
  const StepCall& call_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  int rank_;
  Index width_;
  Index panel_;
  Blocks keys_;
  Blocks queries_;
  Index heads_ = 1;
  int team_;
};

}  // namespace

void attend(Emitter& emitter, const Slot& to, const AttentionOperands& operands,
            const Scoring& scoring) {
  const int rank = to.rank();
  const Index queries = to.shape[rank - 2];
  const Index depth = operands.q.shape[operands.q.rank() - 1];
  const Index keys = operands.k.shape[operands.k.rank() - 1];
  AttentionStep step = {to.type, scoring, to.shape, depth, keys, {}};
  StepInputs inputs;
  const auto add = [&](const Slot& given, DType type, Index rows, Index columns) {
    Dims& strides = step.strides.emplace_back();
    if (given.place.buffer < 0) return;
    Dims shape = to.shape;
    shape[rank - 2] = rows;
    shape[rank - 1] = columns;
    const Slot slot = cast_to(emitter, given, type).broadcast(shape);
    inputs[step.strides.size() - 1] = slot.place;
    strides = slot.strides;
  };
  add(operands.q, to.type, queries, depth);
  add(operands.k, to.type, depth, keys);
  add(operands.v, to.type, keys, to.shape[rank - 1]);
  add(operands.bias, to.type, queries, keys);
  add(operands.keep, to.type, queries, keys);
  add(operands.lengths, DType::int64, 1, 1);
  step.strides.push_back(to.strides);
  if (!emitter.skips(to)) emitter.emit({to.place, inputs, std::move(step)});
}

void run(const AttentionStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) { AttentionRun<T>(step, call).run(); });
}

}  // namespace faltung::graph
