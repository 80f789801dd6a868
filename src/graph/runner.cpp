#include "graph/runner.hpp"

#include <chrono>
#include <cstring>

#include "api/settings.hpp"
#include "graph/constants.hpp"
#include "graph/operators/planned.hpp"
#include "runtime/lock.hpp"
#include "runtime/memory.hpp"
#include "runtime/out_of_memory.hpp"

namespace faltung::graph {
namespace {

bool matches(const Tensor& known, const Tensor& given) {
  if (known.shape != given.shape || known.strides != given.strides) return false;
  return known.data == nullptr || spanned_bytes(known) == 0 ||
         std::memcmp(known.data, given.data, spanned_bytes(known)) == 0;
}

void name_algorithm(std::monostate /*none*/, StepProfile& /*step*/) {}

template <class Problem>
void name_algorithm(const Problem& problem, StepProfile& step) {
  step.problem = to_string(problem);
  step.algorithm = decide(problem, current_settings().request).algorithm;
}

void run_steps(const Program& program, Frame& frame, Profile* profile) {
  using Clock = std::chrono::steady_clock;
  Cancellation cancellation(current_settings().request.interrupt_check);
  frame.context.cancellation = &cancellation;
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  for (std::size_t step = 0, action = 0; step < program.steps.size(); ++step) {
    if (profile != nullptr) profile->steps[step].start = elapsed();
    for (; action < program.steps[step].end; ++action) {
      program.actions[action](frame);
      if (cancellation.poll()) throw Interrupted();
    }
    if (profile != nullptr) profile->steps[step].seconds = elapsed() - profile->steps[step].start;
  }
}

}  // namespace

Runner::Runner(Network network) : network_(std::move(network)) {
  network_.prune();
  merge_constants(network_);
  fold_constants(network_);
  drop_identities(network_, false);
  find_activations(network_);
  find_linear_layers(network_);
  merge_constants(network_);
  fold_batch_norms(network_);
  check_early(network_);
  find_deciding_inputs();
  if (std::ranges::count(decides_, true) == 0) check_fixed_sizes(network_);
  prepare_weights(network_);
}

Runner::Runner(const Model& model, std::span<const Model> donors)
    : network_(of(model).network_), decides_(of(model).decides_) {
  std::vector<const Network*> networks;
  for (const Model& donor : donors) networks.push_back(&of(donor).network_);
  prepare_weights(network_, networks);
}

void Runner::find_deciding_inputs() {
  std::vector<bool> decides(network_.values.size());
  for (std::size_t number = network_.nodes.size(); number-- > 0;) {
    const Node& node = network_.nodes[number];
    const bool needed =
        std::ranges::any_of(node.results, [&](int value) { return decides[value]; });
    for (int at = 0; at < static_cast<int>(node.operands.size()); ++at) {
      if (node.operands[at] == absent) continue;
      if (node.op->needs_known(at) || (needed && node.op->reads_elements_of(at)))
        decides[node.operands[at]] = true;
    }
  }
  for (const Network::Input& input : network_.inputs) decides_.push_back(decides[input.value]);
}

void Runner::check(const std::vector<Tensor>& inputs) const {
  if (inputs.size() != network_.inputs.size())
    fail("the model takes ", counted(network_.inputs.size(), "input"), ", not ", inputs.size());
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const Tensor& given = inputs[at];
    const Port& declared = network_.inputs[at];
    check_tensor(declared.name, given);
    if (given.type != declared.type) {
      fail<TypeError>("the input '", declared.name, "' is ", name_of(given.type), "; cast it to ",
                      name_of(declared.type));
    }
    if (!declared.shape) continue;
    const auto refuse = [&](std::string_view reason) {
      fail("the input '", declared.name, "' has the shape ", given.shape, "; it must be ",
           *declared.shape,
           std::ranges::count(*declared.shape, any_size) > 0 ? ", where -1 is any size" : "",
           reason);
    };
    if (given.shape.size() != declared.shape->size()) refuse("");
    for (int axis = 0; axis < given.shape.size(); ++axis) {
      if ((*declared.shape)[axis] == any_size || (*declared.shape)[axis] == given.shape[axis])
        continue;
      refuse(
          ". If the network suits other sizes, declare those axes free; for an ONNX file, "
          "load(path, shapes=...) does that");
    }
  }
}

std::shared_ptr<const Runner::Specialization> Runner::specialize(
    const std::vector<Tensor>& inputs) const {
  const auto made = std::make_shared<Specialization>();
  Network network = network_;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const int value = network.inputs[at].value;
    Tensor& kept = made->inputs.emplace_back(inputs[at]);
    if (decides_[at]) {
      kept = converted(kept, kept.type);
      network.set_constant(value, kept);
    } else {
      kept.data = nullptr;
      kept.owner.reset();
      network.values[value] = {kept.type, kept.shape};
    }
  }
  infer_shapes(network);
  drop_identities(network, true);
  fuse_steps(network);
  const std::vector<Home> homes = place_concatenations(network);
  made->program = lay_out(network, inputs, homes);
  plan_arena(made->program);
  made->folded_bytes = count_apart(holdings_of(network), holdings_of(network_));
  return made;
}

std::shared_ptr<const Runner::Specialization> Runner::program_for(
    const std::vector<Tensor>& inputs) {
  {
    const auto lock = lock_shared_state();
    for (auto known = programs_.end(); known != programs_.begin();) {
      if (!std::ranges::equal((*--known)->inputs, inputs, matches)) continue;
      std::rotate(known, known + 1, programs_.end());
      return programs_.back();
    }
  }
  const std::shared_ptr<const Specialization> made = specialize(inputs);
  std::shared_ptr<const Specialization> dropped;  // Freed after the lock is let go.
  const auto lock = lock_shared_state();
  if (programs_.size() == most_programs) {
    dropped = std::move(programs_.front());
    programs_.erase(programs_.begin());
  }
  return programs_.emplace_back(made);
}

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs, Profile* profile) {
  check(inputs);
  const std::shared_ptr<const Specialization> specialization = program_for(inputs);
  const Program& program = specialization->program;
  std::vector<Tensor> outputs;
  outputs.reserve(program.outputs.size());
  for (const Slot& slot : program.outputs)
    outputs.push_back(allocate_tensor(slot.type, slot.shape));
  if (profile != nullptr) {
    profile->arena_bytes = program.arena_bytes;
    for (const Step& step : program.steps) {
      StepProfile& entry = profile->steps.emplace_back(step.description);
      std::visit([&](const auto& problem) { name_algorithm(problem, entry); }, step.problem);
    }
  }

  const std::size_t bytes = program.arena_bytes;
  const std::shared_ptr<void> arena =
      bytes <= usable_memory() ? arenas_.allocate(bytes, 2 * bytes) : nullptr;
  if (!arena) throw OutOfMemory("a network's tensors", bytes);
  Frame frame(program.buffers);
  frame.arena = static_cast<std::byte*>(arena.get());
  frame.inputs = inputs;
  frame.outputs = outputs;
  run_steps(program, frame, profile);
  return outputs;
}

std::size_t Runner::held_bytes() const {
  std::size_t bytes = count_apart(holdings_of(network_)) + arenas_.usage().bytes;
  std::set<const Prepared*> counted_layers;
  for (const Node& node : network_.nodes) {
    if (node.layer && counted_layers.insert(node.layer.get()).second)
      bytes += node.layer->held_bytes();
  }
  const auto lock = lock_shared_state();
  for (const auto& specialization : programs_) bytes += specialization->folded_bytes;
  return bytes;
}

}  // namespace faltung::graph
