// Runs a program: allocates its outputs and its arena, plans its convolutions and products, and
// then runs its steps in order.
#include "graph/run_state.hpp"

#include <cmath>
#include <set>

#include "api/settings.hpp"
#include "graph/steps/run_step.hpp"
#include "runtime/cpu.hpp"
#include "runtime/host_memory.hpp"
#include "runtime/out_of_memory.hpp"

namespace faltung::graph {
namespace {

bool is_planned(const Step& step) {
  return std::holds_alternative<ConvStep>(step.operation) ||
         std::holds_alternative<MatmulStep>(step.operation);
}

void run_at(const Addresses<Tensor>& address_of, const Step& step, const Resources& resources,
            const Context& context, CallSite* site) {
  StepCall call = {address_of(step.output), {},      *resources.kernels,
                   resources.threads,       context, site};
  std::ranges::transform(step.inputs, call.inputs.begin(), std::cref(address_of));
  run_step(step.operation, call);
}

double flops_of(const MatmulProblem& p) {
  return 2 * real(p.batch_size()) * real(p.m) * real(p.k) * real(p.n);
}

double flops_of(const ConvProblem& p) {
  double flops = 2 * real(p.batch * p.groups * p.out_channels) * real(p.in_channels * p.taps());
  for (const Window& w : p.axes) flops *= real(p.pass == Pass::forward ? w.output : w.input);
  return flops;
}

double weights_of(const MatmulProblem& p) {
  return p.prepared == Factor::neither ? 0 : real(p.k) * real(p.prepared == Factor::a ? p.m : p.n);
}

double weights_of(const ConvProblem& p) { return real(p.weight_count()); }

Surroundings surroundings_in(const Program& program) {
  double bytes = 0;
  double multiply_adds = 0;
  bool is_quantized = false;
  std::set<const Prepared*> counted_layers;
  const auto add = [&](const auto& step) {
    if constexpr (requires { step.problem; }) {
      const Types& types = step.problem.types;
      is_quantized = is_quantized || types.are_integers();
      // One instruction takes four terms of bytes.
      multiply_adds += flops_of(step.problem) / (types.are_integers() ? 8 : 2);
      if (!step.layer || counted_layers.insert(step.layer.get()).second)
        bytes += weights_of(step.problem) *
                 real(size_of(types.are_integers() ? types.weight : types.sums));
    }
  };
  for (const Step& step : program.steps) std::visit(add, step.operation);

  // A server's L3 is reported whole, but many other cores use it too.
  constexpr std::size_t most_warm_bytes = 24 << 20;
  // Forms that double the memory must save this share of the time. The memory includes that
  // of a bare process. The price is rounded, so that inputs of like size share their plans.
  constexpr double time_for_memory = 0.25;
  constexpr double bare_bytes = 64 << 20;
  // People quantize to save memory too, so there the weights alone count.
  const double price = time_for_memory * multiply_adds / (bytes + (is_quantized ? 1 : bare_bytes));
  return {bytes > static_cast<double>(std::min(cpu().l3_bytes / 4 * 3, most_warm_bytes)),
          price < 1 ? 0 : static_cast<float>(std::exp2(std::round(std::log2(price))))};
}

/// Adds the program's entries to the profile, without their times.
void outline(const Program& program, Request request, Profile& profile) {
  request.resources.network = surroundings_in(program);
  profile.arena_bytes = std::max(profile.arena_bytes, program.arena_bytes);
  std::size_t next = 0;
  for (const StepGroup& group : program.groups) {
    StepProfile& entry = profile.steps.emplace_back();
    entry.name = group.name;
    entry.operators = group.operators;
    entry.shape = group.shape;
    const auto add_problem = [&](const auto& step) {
      if constexpr (requires { step.problem; }) {
        entry.problem = faltung::to_string(step.problem);
        entry.algorithm = decide(step.problem, request).algorithm;
        entry.flops = flops_of(step.problem);
      }
    };
    for (; next < group.end; ++next) std::visit(add_problem, program.steps[next].operation);
  }
}

}  // namespace

RunState::RunState(std::shared_ptr<const Program> program, std::shared_ptr<BlockPool> pool)
    : program_(std::move(program)),
      pool_(std::move(pool)),
      sites_(std::ranges::count_if(program_->steps, is_planned),
             CallSite(pool_.get(), surroundings_in(*program_))) {}

// If each step were planned in its turn, the kernels would evict the planner from the caches every
// time, and all threads but one would wait. So the first run plans all of its steps at once.
void RunState::plan_ahead(const Request& request, const Context& context) {
  std::vector<const Step*> planned;
  for (const Step& step : program_->steps) {
    if (is_planned(step)) planned.push_back(&step);
  }
  const auto plan = [&](Index number) {
    try {
      const Operation& operation = planned[number]->operation;
      if (const auto* conv = std::get_if<ConvStep>(&operation)) {
        sites_[number].decide(conv->problem, request);
      } else {
        sites_[number].decide(std::get<MatmulStep>(operation).problem, request);
      }
    } catch (const std::exception&) {
      // The step asks again in its turn, and reports the error then.
    }
  };
  // Measuring needs the threads to itself. Reading the tuning file may warn, so the calling thread
  // plans the first step, which reads that file unless an algorithm is forced.
  if (request.tune || !request.algorithm.empty() || planned.empty()) return;
  plan(0);
  // Fewer steps than this would not pay for waking a thread.
  constexpr Index least_steps_each = 4;
  const Index rest = std::ssize(planned) - 1;
  const auto team =
      static_cast<int>(std::clamp<Index>(rest / least_steps_each, 1, request.resources.threads));
  parallel_for({.workspace = {}, .executor = context.executor}, {rest, team},
               [&](Index task, const Worker&) { plan(task + 1); });
}

std::vector<Tensor> RunState::run(std::span<const Tensor> inputs, const Run& run) {
  const Program& program = *program_;
  const Request request = current_settings().request;
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Slot& slot : program.outputs) {
    Tensor& output = outputs.emplace_back(nullptr, slot.type, slot.shape);
    output.owner = allocate_result(count_bytes(slot.type, slot.shape), "a tensor", pool_.get());
    output.data = output.owner.get();
  }
  Profile* const profile = run.profile;
  const std::size_t first_entry = profile != nullptr ? profile->steps.size() : 0;
  if (profile != nullptr) outline(program, request, *profile);

  const std::size_t bytes = program.arena_bytes;
  const std::shared_ptr<void> arena =
      bytes <= usable_memory() ? pool_->allocate(bytes, 2 * bytes) : nullptr;
  if (!arena) throw OutOfMemory("a network's tensors", bytes);
  const Addresses<Tensor> addresses = {program.buffers, static_cast<std::byte*>(arena.get()),
                                       inputs, outputs};
  Cancellation cancellation(request.interrupt_check);
  const Context context = {.workspace = {},
                           .executor = &current_executor(),
                           .cancellation = &cancellation,
                           .flush_subnormals = request.resources.accuracy == Accuracy::fast};

  if (!std::exchange(has_run_, true)) plan_ahead(request, context);

  CallSite* site = sites_.data();
  for (std::size_t group = 0, next = 0; group < program.groups.size(); ++group) {
    StepProfile* const entry = profile != nullptr ? &profile->steps[first_entry + group] : nullptr;
    if (entry != nullptr) entry->start = run.elapsed();
    for (; next < program.groups[group].end; ++next) {
      const Step& step = program.steps[next];
      try {
        run_at(addresses, step, request.resources, context, is_planned(step) ? site++ : nullptr);
      } catch (const BadElement& error) {
        const StepGroup& node = program.groups[group];
        fail(node.operators, " '", node.name, "': ", error.what());
      }
      if (cancellation.poll()) throw Interrupted();
    }
    if (entry != nullptr) entry->seconds = run.elapsed() - entry->start;
  }
  return outputs;
}

// Subnormal numbers are kept, since a constant must not depend on the options.
void run_on_constants(const Step& step, std::span<const Buffer> buffers) {
  run_at({buffers}, step, current_settings().request.resources,
         {.workspace = {}, .executor = &current_executor()}, nullptr);
}

}  // namespace faltung::graph
