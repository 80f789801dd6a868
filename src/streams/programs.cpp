// Runs a stage with the operators' own steps. A program has one shape, so there is one for each
// power of two, and a run of 13 steps is one of 8, one of 4 and one of 1.
#include <bit>

#include "core/text.hpp"
#include "graph/passes/passes.hpp"
#include "streams/processor.hpp"
#include "streams/sharing.hpp"

namespace faltung::streams {
namespace {

/// A program whose plans and packed weights were found beforehand, and whose scratch is known.
class BoundProgram {
 public:
  BoundProgram(const Recipe& recipe, Index steps, const Request& request)
      : program_(lower(recipe, steps)) {
    for (const graph::Step& step : program_.steps)
      std::visit([&](const auto& operation) { bind(operation, request); }, step.operation);
    rehearse(recipe, steps, request);
  }

  std::string algorithm() const { return algorithm_; }

  /// Returns the number of steps if all of them only copy or map.
  std::optional<Index> passes() const {
    const auto is_pass = [](const graph::Step& step) {
      return std::holds_alternative<graph::MapStep>(step.operation) ||
             std::holds_alternative<graph::CopyStep>(step.operation);
    };
    return std::ranges::all_of(program_.steps, is_pass) ? std::optional(std::ssize(program_.steps))
                                                        : std::nullopt;
  }

  void reserve(Scratches& scratches) const {
    scratches.arena.take(program_.arena_bytes);
    scratches.steps.take(scratch_bytes_);
  }

  void run(std::span<const Cursor> inputs, std::span<const Cursor> outputs,
           const Work& work) const {
    const graph::Addresses<Cursor> address_of = {
        program_.buffers, work.scratches.arena.take(program_.arena_bytes).data(), inputs, outputs};
    const Binding* binding = bindings_.data();
    for (const graph::Step& step : program_.steps) {
      graph::StepCall call = {
          address_of(step.output), {}, work.kernels, work.threads, work.context, nullptr,
          &work.scratches.steps};
      std::ranges::transform(step.inputs, call.inputs.begin(), std::cref(address_of));
      std::visit(
          [&](const auto& operation) {
            if constexpr (requires { operation.problem; }) {
              binding++->run(operation, call);
            } else {
              graph::run(operation, call);
            }
          },
          step.operation);
    }
  }

 private:
  struct Binding {
    PlanPtr plan;
    const void* weight = nullptr;
    Shared packed{};

    template <class Step>
    void run(const Step& step, const graph::StepCall& call) const {
      Quantization quantization;
      Operands operands = graph::operands_of(step, call, quantization);
      if (step.layer) operands.weight = weight;
      operands.packed = packed.get();
      Context context = call.context;
      context.workspace = call.kept->take(plan->summary().workspace_bytes);
      plan->run(operands, context);
    }
  };

  /// The state is the last output.
  static graph::Program lower(const Recipe& recipe, Index steps) {
    using enum graph::Buffer::Kind;
    graph::Emitter emitter(graph::Emitter::Mode::deferred);
    const auto slots = [&](const std::vector<End>& ends, graph::Buffer::Kind kind) {
      std::vector<Slot> all;
      for (const auto& [frames, stride] : ends) {
        all.push_back(emitter.add({kind, all.size()}, frames.type,
                                  frames.shape_of(stride.frames_for(steps)), frames.strides));
      }
      return all;
    };
    Block block = {emitter, steps, slots(recipe.inputs, input), slots(recipe.outputs, output), {}};
    if (const auto& state = recipe.initial_state) {
      block.state =
          emitter.add({output, recipe.outputs.size()}, state->type, state->shape, state->strides);
    }
    recipe.emit(block);
    graph::plan_arena(emitter.program);
    return std::move(emitter.program);
  }

  template <class Operation>
  void bind(const Operation& step, const Request& request) {
    if constexpr (requires { step.problem; }) {
      const Decision decision = decide(step.problem, request);
      Binding& binding = bindings_.emplace_back(Binding{decision.plan});
      algorithm_ = decision.algorithm;
      if (!step.layer) return;
      binding.weight = step.layer->weight_for(*decision.plan);
      const Packing& packing = decision.summary().packing;
      if (packing.bytes == 0) return;
      binding.packed = share_form(step.layer, concat(packing.form, ' ', packing.bytes),
                                  [&] { return step.layer->packed_for(decision.plan); });
    }
  }

  /// Runs once on zeros, to learn how much scratch the steps take.
  void rehearse(const Recipe& recipe, Index steps, const Request& request) {
    std::size_t bytes = recipe.initial_state ? graph::spanned_bytes(*recipe.initial_state) : 0;
    for (const auto* ends : {&recipe.inputs, &recipe.outputs}) {
      for (const End& end : *ends)
        bytes = std::max<std::size_t>(bytes, end.frames.bytes * end.stride.frames_for(steps));
    }
    std::vector<std::vector<std::byte>> memory(recipe.outputs.size() + 2,
                                               std::vector<std::byte>(bytes));
    const std::vector<Cursor> inputs(recipe.inputs.size(), {memory.back().data()});
    std::vector<Cursor> outputs;
    for (std::vector<std::byte>& one : memory) outputs.push_back({one.data()});
    Scratches scratches;
    const Context alone{};
    try {
      run(inputs, outputs,
          {0,
           steps,
           0,
           {},
           {},
           *request.resources.kernels,
           request.resources.threads,
           alone,
           scratches});
    } catch (const graph::BadElement&) {
      // The real frames need not be zeros.
    }
    scratch_bytes_ = scratches.steps.size();
  }

  graph::Program program_;
  std::vector<Binding> bindings_;
  std::string algorithm_;
  std::size_t scratch_bytes_ = 0;
};

class Programs final : public Cloneable<Programs> {
 public:
  Programs(Recipe recipe, const Request& request)
      : recipe_(std::make_shared<Recipe>(std::move(recipe))), request_(request) {
    programs_.push_back(std::make_shared<BoundProgram>(*recipe_, 1, request_));
    Programs::reset();
  }

  std::string describe() const override {
    return programs_.back()->algorithm().empty() ? "steps" : programs_.back()->algorithm();
  }

  std::optional<double> uniform_work() const override {
    const std::optional<Index> passes = programs_[0]->passes();
    const End& output = recipe_->outputs[0];
    if (!passes) return std::nullopt;
    return work_of_a_byte * real(*passes * output.frames.bytes * output.stride.hop);
  }

  void prepare(Index steps, Scratches& scratches) override {
    while (Index{1} << programs_.size() <= steps) {
      programs_.push_back(
          std::make_shared<BoundProgram>(*recipe_, Index{1} << programs_.size(), request_));
    }
    for (const auto& program : programs_) program->reserve(scratches);
  }

  void run(const Work& work) override {
    std::byte* const results = work.outputs[0].data;
    work.outputs.back() = {state_.data()};
    for (Index left = work.steps; left > 0;) {
      const auto level =
          std::min<std::size_t>(std::bit_width<std::uint64_t>(left), programs_.size()) - 1;
      programs_[level]->run(work.inputs, work.outputs, work);
      const Index steps = Index{1} << level;
      advance(work.inputs, recipe_->inputs, steps);
      advance(work.outputs, recipe_->outputs, steps);
      left -= steps;
    }
    if (recipe_->gain) apply_gains(work, results);
  }

  void reset() override {
    if (recipe_->initial_state) Programs::restore(*recipe_->initial_state, 0);
  }

  std::optional<Tensor> save() const override {
    const auto& initial = recipe_->initial_state;
    if (!initial) return std::nullopt;
    return graph::converted(Tensor(state_.data(), initial->type, initial->shape), initial->type);
  }

  void restore(const Tensor& state, Index /*steps*/) override {
    const auto* first = static_cast<const std::byte*>(state.data);
    state_.assign(first, first + graph::count_bytes(state.type, state.shape));
  }

 private:
  static void advance(std::span<Cursor> cursors, const std::vector<End>& ends, Index steps) {
    for (std::size_t at = 0; at < ends.size(); ++at)
      cursors[at].data += steps * ends[at].stride.hop * ends[at].frames.bytes;
  }

  void apply_gains(const Work& work, std::byte* results) const {
    const Frames& frames = recipe_->outputs[0].frames;
    graph::with_real(frames.type, [&]<class T>(T) {
      for (Index step = 0; step < work.steps; ++step) {
        const double gain = recipe_->gain(work.first + step, work.length);
        if (gain == 1) continue;
        for (T& x : std::span(reinterpret_cast<T*>(results + step * frames.bytes),
                              frames.bytes / sizeof(T)))
          x = static_cast<T>(x * gain);
      }
    });
  }

  std::shared_ptr<const Recipe> recipe_;
  Request request_;
  std::vector<std::shared_ptr<const BoundProgram>> programs_;
  std::vector<std::byte> state_;
};

}  // namespace

ProcessorPtr by_programs(Recipe recipe, const Request& request) {
  return std::make_unique<Programs>(std::move(recipe), request);
}

}  // namespace faltung::streams
