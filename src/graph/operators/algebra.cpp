// Defines the eager operators that compute with matrices: the determinant, the product whose right
// factor each row chooses, and linear attention.
#include <cmath>

#include "graph/operators/eager.hpp"

namespace faltung::graph {
namespace {

/// Eliminates with partial pivoting, and destroys the matrix.
double determinant_of(EagerCall& call, std::span<double> a, Index n) {
  double product = 1;
  for (Index k = 0; k < n; ++k) {
    if (n - k > 64) call.pace((n - k) * (n - k));
    Index best = k;
    for (Index row = k + 1; row < n; ++row) {
      if (!(std::abs(a[row * n + k]) <= std::abs(a[best * n + k]))) best = row;
    }
    if (best != k) std::swap_ranges(&a[k * n], &a[k * n] + n, &a[best * n]);
    const double pivot = a[k * n + k];
    product *= best != k ? -pivot : pivot;
    for (Index row = k + 1; row < n && pivot != 0; ++row) {
      const double factor = a[row * n + k] / pivot;
      for (Index column = k + 1; column < n; ++column)
        a[row * n + column] -= factor * a[k * n + column];
    }
  }
  return product;
}

void determinant(EagerCall& call) {
  const Dims& shape = call[0].shape;
  const int rank = shape.size();
  if (rank < 2 || shape[rank - 1] != shape[rank - 2]) fail("it needs square matrices, not ", shape);
  const Index n = shape[rank - 1];
  const Elements<const double> x = call.read<double>(call[0]);
  const Elements<double> results = call.make<double>(spliced(shape, rank - 2, rank, {}));
  std::vector<double> matrix;
  for (Index at = 0; at < results.size(); ++at) {
    matrix.assign(x.values.begin() + at * n * n, x.values.begin() + (at + 1) * n * n);
    results[at] = determinant_of(call, matrix, n);
  }
  call.results.emplace_back(call.as_dense(results.tensor, call[0].type));
}

/// Each group multiplies all the rows that have chosen it in one product.
void grouped_product(EagerCall& call) {
  const Elements<const Index> choices = call.read<Index>(2, 2);
  const Tensor& x = call[0];
  if (x.shape.size() != 2 || call[1].shape.size() != 3 || x.shape[0] != choices.size(0))
    fail("it needs a matrix, a stack of matrices, and choices for each row");
  const Tensor weights = call.node.integer("transB", 0) != 0
                             ? call.apply("Transpose", {call[1]}, {{"perm", Integers{0, 2, 1}}})
                             : call[1];
  std::map<Index, Integers> members;
  for (Index at = 0; at < choices.size(); ++at) {
    if (choices[at] < 0 || choices[at] >= weights.shape[0])
      fail("there is no group ", choices[at], " among ", weights.shape[0]);
    members[choices[at]].push_back(at);
  }
  const Tensor shape = Tensor::of({choices.size(0), choices.size(1), weights.shape[2]});
  if (members.empty()) {
    call.results.emplace_back(call.apply("Expand", {Tensor::scalar(0, x.type), shape}));
    return;
  }
  Sequence products;
  const Elements<Index> places = call.make<Index>(choices.tensor.shape);
  Index done = 0;
  for (auto& [group, rows] : members) {
    for (Index& row : rows) {
      places[row] = done++;
      row /= choices.size(1);
    }
    const Tensor number = Tensor::scalar(real(group), DType::int64);
    call.pace(std::ssize(rows) * weights.shape[1] * weights.shape[2] / 64);
    Tensor product = call.apply("MatMul", {call.apply("Gather", {x, Tensor::of(rows)}),
                                           call.apply("Gather", {weights, number})});
    if (call.has(3))
      product = call.apply("Add", {product, call.apply("Gather", {call[3], number})});
    products.push_back(product);
  }
  call.results.emplace_back(call.apply("Gather", {call.apply("Concat", products), places.tensor}));
}

/// The state of each head is a matrix S, which each token decays, corrects and reads:
///
///   S = exp(decay) S;   S += k (beta (v - S^T k))^T;   output = scale S^T q.
class LinearAttention {
 public:
  explicit LinearAttention(EagerCall& call)
      : call_(call),
        q_(call.read<float>(0, 3)),
        k_(call.read<float>(1, 3)),
        v_(call.read<float>(2, 3)),
        q_heads_(count("q_num_heads", 1)),
        k_heads_(count("kv_num_heads", 1)),
        heads_(count("v_num_heads", 0) > 0 ? count("v_num_heads", 0) : k_heads_),
        outputs_(std::max(q_heads_, heads_)),
        depth_(q_.size(2) / q_heads_),
        width_(v_.size(2) / heads_) {
    const bool heads_suit = heads_ % k_heads_ == 0 &&
                            (heads_ == k_heads_ ? q_heads_ % heads_ == 0 : q_heads_ == k_heads_);
    if (!heads_suit || depth_ == 0 || width_ == 0)
      fail("its numbers of heads do not suit each other or its operands");
    check(q_, {q_heads_ * depth_});
    check(k_, {k_heads_ * depth_});
    check(v_, {heads_ * width_});
    const std::string_view rule = call.node.word("update_rule", "gated_delta");
    if (rule.starts_with("gated"))
      check(decay_.emplace(call.read<float>(4, 3)), {heads_, heads_ * depth_});
    if (rule.ends_with("delta")) check(beta_.emplace(call.read<float>(5, 3)), {heads_, 1});
  }

  void compute() const {
    const auto [batch, length, size] = std::tuple(q_.size(0), q_.size(1), depth_ * width_);
    const Elements<float> state = call_.make<float>({batch, heads_, depth_, width_});
    if (call_.has(3)) {
      if (call_[3].shape != state.tensor.shape)
        fail("past_state must have the shape ", state.tensor.shape);
      std::ranges::copy(call_.read<float>(call_[3]).values, state.values.begin());
    }
    const Elements<float> output = call_.make<float>({batch, length, outputs_ * width_});
    const Elements<float> states = call_.make<float>(
        {batch, call_.node.results.size() > 2 ? length : 0, heads_, depth_, width_});
    const double given = call_.node.real("scale", 0);
    const auto scale = static_cast<float>(given != 0 ? given : 1 / std::sqrt(real(depth_)));
    std::vector<float> correction(width_);
    for (Index token = 0; token < batch * length; ++token) {
      call_.pace(heads_ * size);
      float* const all = &state[token / length * heads_ * size];
      for (Index head = 0; head < heads_; ++head)
        update(all + head * size, token, head, correction);
      for (Index head = 0; head < outputs_; ++head) {
        add_reading(&output[(token * outputs_ + head) * width_], scale,
                    all + head / (outputs_ / heads_) * size,
                    &q_[(token * q_heads_ + head / (outputs_ / q_heads_)) * depth_]);
      }
      if (states.size() > 0) std::copy_n(all, heads_ * size, &states[token * heads_ * size]);
    }
    const DType kept = call_[call_.has(3) ? 3 : 0].type;
    call_.results = {call_.as_dense(output.tensor, call_[0].type),
                     call_.as_dense(state.tensor, kept), call_.as_dense(states.tensor, kept)};
  }

 private:
  Index count(std::string_view key, Index least) const {
    return bounded(call_.node.integer(key, 0), key, least);
  }

  void check(const Elements<const float>& operand, const Integers& widths) const {
    if (operand.size(0) != q_.size(0) || operand.size(1) != q_.size(1) ||
        std::ranges::count(widths, operand.size(2)) == 0)
      fail("an operand has the shape ", operand.tensor.shape, ", but each token needs ",
           join(widths, " or "), " numbers");
  }

  /// Adds scale S^T x.
  void add_reading(float* to, float scale, const float* state, const float* x) const {
    for (Index row = 0; row < depth_; ++row) {
      const float factor = scale * x[row];
      for (Index column = 0; column < width_; ++column)
        to[column] += factor * state[row * width_ + column];
    }
  }

  void update(float* state, Index token, Index head, std::vector<float>& correction) const {
    const float* key = &k_[(token * k_heads_ + head / (heads_ / k_heads_)) * depth_];
    for (Index row = 0; decay_ && row < depth_; ++row) {
      const Index each = decay_->size(2) / heads_;
      const float factor = std::exp((*decay_)[(token * heads_ + head) * each + row % each]);
      for (float& x : std::span(state + row * width_, width_)) x *= factor;
    }
    std::copy_n(&v_[(token * heads_ + head) * width_], width_, correction.begin());
    if (beta_) add_reading(correction.data(), -1, state, key);
    const float rate = beta_ ? (*beta_)[token * beta_->size(2) + head % beta_->size(2)] : 1;
    for (Index row = 0; row < depth_; ++row) {
      const float factor = rate * key[row];
      for (Index column = 0; column < width_; ++column)
        state[row * width_ + column] += factor * correction[column];
    }
  }

  EagerCall& call_;
  Elements<const float> q_;
  Elements<const float> k_;
  Elements<const float> v_;
  Index q_heads_;
  Index k_heads_;
  Index heads_;    ///< The values and the state have so many heads,
  Index outputs_;  ///< and the output so many.
  Index depth_;
  Index width_;
  std::optional<Elements<const float>> decay_;
  std::optional<Elements<const float>> beta_;
};

}  // namespace

Operators algebra_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      eager("Det", determinant, 1, 1),
      eager("GroupedMatMul", grouped_product, 3, 4, "transB"),
      eager(
          "LinearAttention", [](EagerCall& call) { LinearAttention(call).compute(); }, 3, 6,
          "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta "
          "v_num_heads",
          3),
  });
  return operators;
}

}  // namespace faltung::graph
