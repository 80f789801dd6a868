// Runs the time loop of a recurrent layer. Each time step is one parallel loop, whose tasks are the
// directions times blocks of the hidden units. A thread gets the same tasks in every time step, so
// their weights stay in its cache.
#include <cmath>

#include "core/text.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {
namespace {

double apply_gate_function(const GateFunction& f, double x) {
  using enum GateFunction::Kind;
  switch (f.kind) {
    case sigmoid:
    case tanh:
    case relu: break;  // The kernels have taken these.
    case affine: return f.alpha * x + f.beta;
    case leaky_relu: return x < 0 ? f.alpha * x : x;
    case thresholded_relu: return x <= f.alpha ? 0 : x;
    case scaled_tanh: return f.alpha * std::tanh(f.beta * x);
    case hard_sigmoid: return std::clamp(f.alpha * x + f.beta, 0.0, 1.0);
    case elu: return x < 0 ? f.alpha * std::expm1(x) : x;
    case softsign: return x / (1 + std::abs(x));
    case softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
  return x;
}

template <class T>
class RecurrenceRun {
 public:
  RecurrenceRun(const RecurrenceStep& step, const StepCall& call)
      : step_(step),
        call_(call),
        micro_(call.micro_kernel<T>()),
        hidden_(step.hidden),
        gates_(gates_of(step.cell)),
        directions_(std::ssize(step.directions)),
        plane_(directions_ * step.batch * hidden_),
        lengths_(call.input<Index>(3)),
        units_(hidden_, most_task_units, micro_.shape.nr),
        packed_width_(step.batch >= least_packed_batch ? round_up(hidden_, micro_.shape.nr) : 0),
        packed_(reinterpret_cast<T*>(
            call.scratch((directions_ * gates_ * packed_width_ * hidden_ + 3 * plane_) * sizeof(T),
                         scratch_)
                .data())),
        spare_(packed_ + directions_ * gates_ * packed_width_ * hidden_),
        states_{spare_ + plane_, spare_ + 2 * plane_},
        results_(static_cast<T*>(call.output)),
        team_(call.team_for(real(plane_) * real(gates_ * hidden_) / 2)) {}

  void run() {
    for (Index at = 0; lengths_ != nullptr && at < step_.batch; ++at) {
      if (lengths_[at] < 0 || lengths_[at] > step_.steps)
        fail<BadElement>("a sequence has the length ", lengths_[at], ", but there are ",
                         counted(step_.steps, "step"));
    }
    if (packed_width_ > 0) for_each_task(0, &RecurrenceRun::pack);
    T* const state = results_ + step_.steps * plane_;
    std::copy_n(state, plane_, states_[0]);
    for (Index trip = 0; trip < step_.steps; ++trip) {
      if (step_.cell == Cell::gru) for_each_task(trip, &RecurrenceRun::reset_state);
      for_each_task(trip, &RecurrenceRun::advance);
      std::swap(states_[0], states_[1]);
      constexpr Index trips_between_polls = 64;
      Cancellation* const cancellation = call_.context.cancellation;
      if (trip % trips_between_polls == trips_between_polls - 1 && cancellation != nullptr &&
          cancellation->poll())
        return;
    }
    std::copy_n(states_[0], plane_, state);
  }

 private:
  /// Fewer units would share the work more evenly, at more calls of the kernels.
  static constexpr Index most_task_units = 64;

  /// For a smaller batch, dot products read the weights where they lie.
  static constexpr Index least_packed_batch = 4;

  using Block = typename Mapping<T>::Operand;

  /// Each block of a task has a row for each sequence, and a column for each of its units.
  struct Task {
    Index direction;
    Range units;
    Index time;
  };

  void for_each_task(Index trip, void (RecurrenceRun::*work)(const Task&) const) const {
    parallel_for(
        call_.context, {directions_ * units_.count, team_}, [&](Index task, const Worker&) {
          const Range units = units_.take(task);
          (this->*work)(
              {task, units, step_.directions[task].is_reverse ? step_.steps - 1 - trip : trip});
        });
  }

  Block block_of(const T* plane, const Task& task) const {
    return {plane + task.direction * step_.batch * hidden_ + task.units.first, hidden_, 1};
  }

  Block gate(const Task& task, Index number) const {
    const Index row = directions_ * gates_ * hidden_;
    const Index column = (task.direction * gates_ + number) * hidden_ + task.units.first;
    return {call_.input<T>(0) + task.time * step_.batch * row + column, row, 1};
  }

  /// Returns one of the `count` vectors that input 2 has for each direction.
  Block extra(const Task& task, Index number, Index count) const {
    return {call_.input<T>(2) + (task.direction * count + number) * hidden_ + task.units.first, 0,
            1};
  }

  static Rows<T> writable(const Block& block) { return {const_cast<T*>(block.data), block.row}; }

  void map(const Task& task, Block to, Map function, Block a, Block b = {}, Block c = {},
           Activation activation = {}) const {
    call_.operators<T>().map(
        {function, activation, {a, b, c}, writable(to), step_.batch, task.units.size});
  }

  void activate(const Task& task, int function, Block to, Block from, bool clips = true) const {
    static constexpr std::array fused = {Activation::sigmoid, Activation::tanh, Activation::relu};
    const GateFunction& f = step_.directions[task.direction].functions[function];
    const auto kind = static_cast<std::size_t>(f.kind);
    const T high = clips ? static_cast<T>(step_.clip.value_or(INFINITY)) : INFINITY;
    const T low = -high;
    map(task, to, Map::clip, from, {&low, 0, 0}, {&high, 0, 0},
        kind < fused.size() ? fused[kind] : Activation::none);
    for (Index row = 0; kind >= fused.size() && row < step_.batch; ++row) {
      for (T& x : std::span(writable(to).data + row * to.row, task.units.size))
        x = static_cast<T>(apply_gate_function(f, x));
    }
  }

  const T* weights_of(const Task& task, Index number) const {
    return call_.input<T>(1) +
           ((task.direction * gates_ + number) * hidden_ + task.units.first) * hidden_;
  }

  T* packed_of(const Task& task, Index number) const {
    return packed_ +
           ((task.direction * gates_ + number) * packed_width_ + task.units.first) * hidden_;
  }

  void pack(const Task& task) const {
    for (Index number = 0; number < gates_; ++number) {
      micro_.pack_b({.from = weights_of(task, number),
                     .lines = {task.units.size, hidden_},
                     .terms = {{hidden_, 1}},
                     .to = packed_of(task, number),
                     .width = micro_.shape.nr,
                     .panel = micro_.shape.nr * hidden_});
    }
  }

  /// Adds the product of a plane of states and one gate's weights.
  void add_product(const Task& task, Block to, const T* plane, Index number) const {
    const T* state = plane + task.direction * step_.batch * hidden_;
    if (packed_width_ == 0) {
      return call_.kernels_of<T>().add_dots({step_.batch,
                                             task.units.size,
                                             hidden_,
                                             {state, hidden_},
                                             {weights_of(task, number), hidden_},
                                             writable(to)});
    }
    Product<T> product;
    product.rows = step_.batch;
    product.columns = task.units.size;
    product.depth = hidden_;
    product.a = {state, hidden_, 1};
    product.b = {packed_of(task, number), micro_.shape.nr, micro_.shape.nr * hidden_};
    product.c = writable(to);
    product.accumulate = true;
    micro_.multiply(product);
  }

  /// Completes a gate with the state's product, and applies its function.
  Block open(const Task& task, Index number, int function) const {
    const Block sums = gate(task, number);
    add_product(task, sums, states_[0], number);
    activate(task, function, sums, sums);
    return sums;
  }

  void reset_state(const Task& task) const {
    map(task, block_of(spare_, task), Map::multiply, open(task, 1, 0), block_of(states_[0], task));
  }

  void advance_gru(const Task& task, Block next) const {
    const Block candidate = gate(task, 2);
    if (step_.cell == Cell::gru) {
      add_product(task, candidate, spare_, 2);
    } else {
      const T zero = 0;
      map(task, next, Map::identity,
          call_.inputs[2] != nullptr ? extra(task, 0, 1) : Block{&zero, 0, 0});
      add_product(task, next, states_[0], 2);
      map(task, candidate, Map::multiply_add, open(task, 1, 0), next, candidate);
    }
    activate(task, 1, candidate, candidate);
    map(task, next, Map::subtract, block_of(states_[0], task), candidate);
    map(task, next, Map::multiply_add, open(task, 0, 0), next, candidate);
  }

  /// ONNX's gates are input, output, forget and cell. The new cell is left in the last.
  void advance_lstm(const Task& task, Block next) const {
    const auto open_with = [&](Index number, Block cell) {
      const Block sums = gate(task, number);
      if (call_.inputs[2] != nullptr)
        map(task, sums, Map::multiply_add, extra(task, number, 3), cell, sums);
      return open(task, number, 0);
    };
    const T one = 1;
    const Block before = block_of(results_ + (step_.steps + 1) * plane_, task);
    const Block input = open_with(0, before);
    const Block forget = step_.couples_gates ? gate(task, 2) : open_with(2, before);
    if (step_.couples_gates) map(task, forget, Map::subtract, {&one, 0, 0}, input);
    const Block cell = open(task, 3, 1);
    map(task, cell, Map::multiply, input, cell);
    map(task, cell, Map::multiply_add, forget, before, cell);
    activate(task, 2, next, cell, false);
    map(task, next, Map::multiply, open_with(1, cell), next);
    for (Index row = 0; row < step_.batch; ++row) {
      if (is_running(task, row)) copy_row(task, row, before, cell);
    }
  }

  bool is_running(const Task& task, Index row) const {
    return lengths_ == nullptr || task.time < lengths_[row];
  }

  static void copy_row(const Task& task, Index row, Block to, Block from) {
    std::copy_n(from.data + row * from.row, task.units.size, writable(to).data + row * to.row);
  }

  /// Past its end, a sequence keeps its state and gives zeros.
  void advance(const Task& task) const {
    const Block next = block_of(states_[1], task);
    switch (step_.cell) {
      case Cell::plain: map(task, next, Map::identity, open(task, 0, 0)); break;
      case Cell::gru:
      case Cell::gru_reset_after: advance_gru(task, next); break;
      case Cell::lstm: advance_lstm(task, next); break;
    }
    const Block result = block_of(results_ + task.time * plane_, task);
    for (Index row = 0; row < step_.batch; ++row) {
      if (is_running(task, row)) {
        copy_row(task, row, result, next);
      } else {
        copy_row(task, row, next, block_of(states_[0], task));
        std::fill_n(writable(result).data + row * result.row, task.units.size, T{0});
      }
    }
  }

  const RecurrenceStep& step_;
  const StepCall& call_;
  const MicroKernel<T>& micro_;
  Index hidden_;
  Index gates_;
  Index directions_;
  Index plane_;  ///< The states of all directions and sequences have so many elements.
  const Index* lengths_;
  Blocks units_;
  Index packed_width_;  ///< It is 0 if the weights are not packed.
  std::optional<Workspace> scratch_;
  T* packed_;
  T* spare_;
  std::array<T*, 2> states_;  ///< A time step reads the first, and writes the second.
  T* results_;
  int team_;
};

}  // namespace

void run(const RecurrenceStep& step, const StepCall& call) {
  with_real(step.type, [&]<class T>(T) { RecurrenceRun<T>(step, call).run(); });
}

}  // namespace faltung::graph
