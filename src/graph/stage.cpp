// Runs the passes that know all shapes, for each new shape of a stage's inputs, and caches the
// programs that they make.
#include "graph/stage.hpp"

#include <cstring>

#include "graph/constants.hpp"
#include "graph/operators/operator.hpp"
#include "graph/passes/passes.hpp"
#include "runtime/lock.hpp"

namespace faltung::graph {
namespace {

bool matches(const Tensor& known, const Tensor& given) {
  if (known.type != given.type || known.shape != given.shape || known.strides != given.strides)
    return false;
  return known.data == nullptr || spanned_bytes(known) == 0 ||
         std::memcmp(known.data, given.data, spanned_bytes(known)) == 0;
}

std::vector<bool> find_deciding_inputs(const Network& network) {
  std::vector<bool> decides(network.values.size());
  for (std::size_t number = network.nodes.size(); number-- > 0;) {
    const Node& node = network.nodes[number];
    const bool needed =
        std::ranges::any_of(node.results, [&](int value) { return decides[value]; });
    for (int at = 0; at < static_cast<int>(node.operands.size()); ++at) {
      if (node.operands[at] == absent) continue;
      if (node.op->needs_known(at) || (needed && node.op->reads_elements_of(at)))
        decides[node.operands[at]] = true;
    }
  }
  std::vector<bool> inputs;
  for (const Network::Input& input : network.inputs) inputs.push_back(decides[input.value]);
  return inputs;
}

/// The operator will refuse such an input, so it need not be copied first.
bool is_too_large_to_know(const Network& network, int value, const Tensor& given) {
  if (size_of_axes(given.shape, 0, given.shape.size()) <= most_known_elements) return false;
  return std::ranges::any_of(network.nodes, [&](const Node& node) {
    for (int at = 0; at < static_cast<int>(node.operands.size()); ++at) {
      if (node.operands[at] == value && node.op->needs_known(at)) return true;
    }
    return false;
  });
}

}  // namespace

Stage::Stage(Network network, std::shared_ptr<BlockPool> pool)
    : network_(std::move(network)),
      decides_shape_(find_deciding_inputs(network_)),
      pool_(std::move(pool)) {}

std::shared_ptr<Stage::Specialization> Stage::specialize(const std::vector<Tensor>& inputs,
                                                         const Run& run) const {
  auto made = std::make_shared<Specialization>();
  Network network = network_;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const int value = network.inputs[at].value;
    Tensor& kept = made->inputs.emplace_back(inputs[at]);
    if (decides_shape_[at] && !is_too_large_to_know(network, value, kept)) {
      kept = converted(kept, kept.type);
      network.set_constant(value, kept);
    } else {
      kept.data = nullptr;
      kept.owner.reset();
      network.values[value] = {kept.type, kept.shape};
    }
  }
  run.spend(infer_shapes(network));  // The tables are yet to be filled.
  drop_identities(network, true);
  find_norms(network);
  find_attention(network);
  fuse_quantized(network);
  fuse_nodes(network);
  const std::vector<Placement> placements = place_concatenations(network);
  Program program = lay_out(network, inputs, placements);
  plan_arena(program);
  made->program = std::make_shared<Program>(std::move(program));
  made->folded_bytes = count_folded(network, network_);
  return made;
}

std::shared_ptr<Stage::Specialization> Stage::specialization_for(const std::vector<Tensor>& inputs,
                                                                 const Run& run) {
  const auto suits = [&](const std::shared_ptr<Specialization>& known) {
    return std::ranges::equal(known->inputs, inputs, matches);
  };
  if (const auto lock = lock_object(this); const auto* known = specializations_.find(0, suits))
    return *known;
  std::shared_ptr<Specialization> made = specialize(inputs, run);
  Specializations::Dropped dropped;
  const auto lock = lock_object(this);
  specializations_.insert(0, made, dropped);
  return made;
}

std::shared_ptr<const Program> Stage::program_for(const std::vector<Tensor>& inputs) {
  return specialization_for(inputs, {})->program;
}

std::vector<Tensor> Stage::run(const std::vector<Tensor>& inputs, const Run& run) {
  const std::shared_ptr<Specialization> specialization = specialization_for(inputs, run);
  if (run.allowance != nullptr) {
    const Program& program = *specialization->program;
    run.spend(program.arena_bytes + specialization->folded_bytes);
    for (const Slot& output : program.outputs) run.spend(count_bytes(output.type, output.shape));
  }
  std::list<RunState>& idle = specialization->idle;
  std::list<RunState> own;
  if (const auto lock = lock_object(this); !idle.empty()) own.splice(own.end(), idle, idle.begin());
  if (own.empty()) own.emplace_back(specialization->program, pool_);
  std::vector<Tensor> outputs = own.front().run(inputs, run);
  const auto lock = lock_object(this);
  idle.splice(idle.begin(), own);
  return outputs;
}

std::size_t Stage::folded_bytes() const {
  std::size_t bytes = 0;
  const auto lock = lock_object(this);
  for (const auto& known : specializations_.items()) bytes += known.entry->folded_bytes;
  return bytes;
}

}  // namespace faltung::graph
