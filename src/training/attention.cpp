// Attention and its gradients. The way forward is a network's step. The way back takes one panel of
// queries at a time, with the lanes along the queries as in that step:
//
//   weights  P  = softmax(K Q^T)      dV  += P dO
//            dP = V dO^T              dK  += dS Q
//            dS = P (dP - sum P dP)   dQ^T = K^T dS
#include "core/text.hpp"
#include "training/call.hpp"
#include "training/operations.hpp"

namespace faltung::training {
namespace {

/// The sizes of an attention, which have been checked against each other.
struct AttentionSizes {
  explicit AttentionSizes(const Attention& attention) : rank(attention.q.shape.size()) {
    if (rank < 2 || attention.v.shape.size() != rank) fail("attention needs matrices");
    for (int axis = 0; axis < rank - 2; ++axis) leading.push_back(attention.q.shape[axis]);
    queries = attention.q.shape[rank - 2];
    depth = attention.q.shape[rank - 1];
    keys = attention.v.shape[rank - 2];
    width = attention.v.shape[rank - 1];
    type = attention.q.dtype;
    check(attention.q, queries, depth);
    check(attention.k, keys, depth);
    check(attention.v, keys, width);
    if (attention.bias) check(*attention.bias, queries, keys);
  }

  void check(const View& view, Index rows, Index columns) const {
    Dims shape = leading;
    shape.push_back(rows);
    shape.push_back(columns);
    if (view.shape != shape || view.dtype != type || std::ranges::count(shape, 0) > 0)
      fail("attention needs ", shape, " of ", name_of(type), " in place of ", view.shape);
  }

  int rank;
  Dims leading;
  Index queries, keys, depth, width;
  DType type;
};

/// Returns one position of the first axis.
MutableView piece_of(const MutableView& view, Index piece) {
  const auto rest = [](const Dims& dims) { return Dims(std::span(dims.begin() + 1, dims.end())); };
  return {static_cast<std::byte*>(view.data) + piece * view.strides[0] * size_of(view.dtype),
          view.dtype, rest(view.shape), rest(view.strides)};
}

template <class T>
class GradientRun {
 public:
  GradientRun(const AttentionGradients& to, const View& gradient, const Attention& attention,
              const AttentionSizes& sizes)
      : to_(to),
        gradient_(gradient),
        attention_(attention),
        sizes_(sizes),
        kernels_(call_.step.kernels_of<T>()),
        micro_(call_.step.micro_kernel<T>()),
        panel_(micro_.shape.nr),
        depth_(round_up(sizes.depth, kernels_.lanes)),
        width_(round_up(sizes.width, kernels_.lanes)) {}

  void run() const {
    Index tasks = to_.k.shape[0];
    for (const Index size : sizes_.leading) tasks *= size;
    const double work = real(tasks * sizes_.queries) * real(sizes_.keys) * real(depth_ + width_);
    const Index elements =
        (2 * sizes_.keys + 2 * panel_) * (depth_ + width_) + (2 * sizes_.keys + 2) * panel_;
    call_.step.for_each_task(
        {tasks, call_.step.team_for(work / 4), elements * sizeof(T)},
        [&](Index task, const Worker& worker) { run_task(task, worker.scratch); });
  }

 private:
  /// The last two axes of an operand, for one head.
  struct Matrix {
    T* data;
    Index row;
    Index column;

    Matrix from_row(Index first) const { return {data + first * row, row, column}; }
    Matrix transposed() const { return {data, column, row}; }
  };

  /// What a task keeps in its scratch. The rows of the last six are queries, or else the columns.
  struct Head {
    Index number;
    Matrix k, v, dk, dv;
    Matrix q, q_transposed, gradient, gradient_transposed, weights, weight_gradients;
    T* largest;
    T* totals;
  };

  Matrix matrix(const View& view, Index head) const {
    Index offset = 0;
    for (int axis = sizes_.rank - 3; axis >= 0; head /= sizes_.leading[axis--])
      offset += head % sizes_.leading[axis] * view.strides[axis];
    return {static_cast<T*>(const_cast<void*>(view.data)) + offset, view.strides[sizes_.rank - 2],
            view.strides[sizes_.rank - 1]};
  }

  void copy(Matrix from, Matrix to, Index rows, Index columns) const {
    const CopyAxis axes[] = {{rows, from.row, to.row}, {columns, from.column, to.column}};
    kernels_.copy(from.data, to.data, axes, 2);
  }

  void scale(Matrix matrix, Index rows) const {
    const auto factor = static_cast<T>(attention_.scale);
    const Index count = rows * matrix.row;
    call_.step.operators<T>().map(
        {Map::multiply, {}, {{matrix.data, 0, 1}, {&factor, 0, 0}, {}}, {matrix.data}, 1, count});
  }

  /// The rows of b and of c must be contiguous.
  void multiply(Matrix a, Matrix b, Matrix c, Index rows, Index depth, Index columns,
                bool accumulate = false) const {
    Product<T> product;
    product.rows = rows;
    product.columns = columns;
    product.depth = depth;
    product.a = {a.data, a.row, a.column};
    product.b = {b.data, b.row, panel_};
    product.c = {c.data, c.row};
    product.accumulate = accumulate;
    micro_.multiply(product);
  }

  void run_task(Index task, std::byte* scratch) const {
    const auto& [rank, leading, queries, keys, depth, width, type] = sizes_;
    const Index pieces = to_.k.shape[0];
    const Index piece = task % pieces;
    T* next = reinterpret_cast<T*>(scratch);
    const auto take = [&](Index rows, Index columns) {
      return Matrix{std::exchange(next, next + rows * columns), columns, 1};
    };
    const Head head = {task / pieces,        take(keys, depth_),   take(keys, width_),
                       take(keys, depth_),   take(keys, width_),   take(panel_, depth_),
                       take(depth_, panel_), take(panel_, width_), take(width_, panel_),
                       take(keys, panel_),   take(keys, panel_),   take(1, panel_).data,
                       take(1, panel_).data};
    std::fill(head.dk.data, head.weights.data, T{0});
    copy(matrix(attention_.k, head.number), head.k, keys, depth);
    copy(matrix(attention_.v, head.number), head.v, keys, width);
    for (Index first = piece * panel_; first < queries; first += pieces * panel_)
      take_panel(head, {first, std::min(panel_, queries - first)});
    copy(head.dk, matrix(piece_of(to_.k, piece), head.number), keys, depth);
    copy(head.dv, matrix(piece_of(to_.v, piece), head.number), keys, width);
  }

  void take_panel(const Head& head, Range queries) const {
    const Index keys = attention_.is_causal ? std::min(sizes_.keys, queries.end()) : sizes_.keys;
    const Index count = queries.size, depth = sizes_.depth, width = sizes_.width;
    // A short panel has narrower rows. The lanes past its last query compute with zeros.
    const Index lanes = round_up(count, kernels_.lanes);
    const Matrix weights = {head.weights.data, lanes, 1};
    const Matrix gradients = {head.weight_gradients.data, lanes, 1};
    if (count < lanes) std::fill(head.q.data, head.weights.data, T{0});
    copy(matrix(attention_.q, head.number).from_row(queries.first), head.q, count, depth);
    scale(head.q, count);
    copy(head.q, head.q_transposed.transposed(), count, depth);
    copy(matrix(gradient_, head.number).from_row(queries.first), head.gradient, count, width);
    copy(head.gradient, head.gradient_transposed.transposed(), count, width);

    multiply(head.k, head.q_transposed, weights, keys, depth, lanes);
    if (attention_.bias) {
      if (count < lanes) std::fill_n(gradients.data, keys * lanes, T{0});
      copy(matrix(*attention_.bias, head.number).from_row(queries.first), gradients.transposed(),
           count, keys);
    }
    std::fill_n(head.largest, lanes, -std::numeric_limits<T>::infinity());
    std::fill_n(head.totals, lanes, T{0});
    constexpr Index unbounded = graph::Scoring::unbounded;
    call_.step.operators<T>().weigh_scores(
        {.scores = weights.data,
         .keys = keys,
         .width = lanes,
         .cap = 0,
         .keep = nullptr,
         .fill = 0,
         .bias = attention_.bias ? gradients.data : nullptr,
         .lowest = -unbounded,
         .highest = attention_.is_causal ? queries.first : unbounded,
         .largest = head.largest,
         .total = head.totals,
         .sums = nullptr,
         .sum_rows = 0});
    multiply(head.v, head.gradient_transposed, gradients, keys, width, lanes);
    call_.kernels_of<T>().softmax_gradient(
        {weights.data, gradients.data, head.totals, keys, lanes});

    multiply(weights, head.gradient, head.dv, keys, count, width_, /*accumulate=*/true);
    multiply(gradients, head.q, head.dk, keys, count, depth_, /*accumulate=*/true);
    multiply(head.k.transposed(), gradients, head.q_transposed, depth, keys, lanes);
    scale(head.q_transposed, depth);
    copy(head.q_transposed.transposed(), matrix(to_.q, head.number).from_row(queries.first), count,
         depth);
  }

  const Call call_;
  const AttentionGradients& to_;
  const View& gradient_;
  const Attention& attention_;
  const AttentionSizes& sizes_;
  const Kernels<T>& kernels_;
  const MicroKernel<T>& micro_;
  Index panel_;
  Index depth_;  ///< The rows in scratch are whole vectors.
  Index width_;
};

}  // namespace

void attend(const MutableView& to, const Attention& attention) {
  const AttentionSizes sizes(attention);
  sizes.check(to, sizes.queries, sizes.width);
  graph::Emitter emitter(graph::Emitter::Mode::eager, /*recurs=*/true);
  graph::Order transposed = graph::with_innermost(graph::plain_order(sizes.rank), sizes.rank - 2);
  graph::attend(emitter, emitter.constant(View(to)),
                {.q = emitter.constant(attention.q),
                 .k = emitter.constant(attention.k).permuted(transposed),
                 .v = emitter.constant(attention.v),
                 .bias = attention.bias ? emitter.constant(*attention.bias) : graph::Slot{}},
                {.scale = attention.scale,
                 .highest = attention.is_causal ? 0 : graph::Scoring::unbounded,
                 .zero_rows = graph::ZeroRows::masked});
}

void attention_gradients(const AttentionGradients& to, const View& gradient,
                         const Attention& attention) {
  const AttentionSizes sizes(attention);
  if (to.k.shape.empty() || to.v.shape.empty() || to.k.shape[0] != to.v.shape[0])
    fail("the gradients of the keys and of the values must have as many pieces");
  sizes.check(gradient, sizes.queries, sizes.width);
  sizes.check(to.q, sizes.queries, sizes.depth);
  sizes.check(piece_of(to.k, 0), sizes.keys, sizes.depth);
  sizes.check(piece_of(to.v, 0), sizes.keys, sizes.width);
  graph::with_real(sizes.type,
                   [&]<class T>(T) { GradientRun<T>(to, gradient, attention, sizes).run(); });
}

}  // namespace faltung::training
