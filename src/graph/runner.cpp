// Runs the passes, once when a graph is compiled and again for each new shape of its inputs, and
// caches the programs that they make.
#include "graph/runner.hpp"

#include <cstring>

#include "graph/constants.hpp"
#include "graph/operators/operator.hpp"
#include "runtime/lock.hpp"

namespace faltung::graph {
namespace {

bool matches(const Tensor& known, const Tensor& given) {
  if (known.shape != given.shape || known.strides != given.strides) return false;
  return known.data == nullptr || spanned_bytes(known) == 0 ||
         std::memcmp(known.data, given.data, spanned_bytes(known)) == 0;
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
  if (std::ranges::count(decides_shape_, true) == 0) check_fixed_sizes(network_);
  prepare_weights(network_);
}

Runner::Runner(const Model& model, std::span<const Model> donors)
    : network_(of(model).network_), decides_shape_(of(model).decides_shape_) {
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
  for (const Network::Input& input : network_.inputs)
    decides_shape_.push_back(decides[input.value]);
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

std::shared_ptr<Runner::Specialization> Runner::specialize(
    const std::vector<Tensor>& inputs) const {
  auto made = std::make_shared<Specialization>();
  Network network = network_;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const int value = network.inputs[at].value;
    Tensor& kept = made->inputs.emplace_back(inputs[at]);
    if (decides_shape_[at]) {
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
  fuse_nodes(network);
  const std::vector<Placement> placements = place_concatenations(network);
  Program program = lay_out(network, inputs, placements);
  plan_arena(program);
  made->program = std::make_shared<Program>(std::move(program));
  made->folded_bytes = count_folded(network, network_);
  return made;
}

std::shared_ptr<Runner::Specialization> Runner::specialization_for(
    const std::vector<Tensor>& inputs) {
  check(inputs);
  const auto suits = [&](const std::shared_ptr<Specialization>& known) {
    return std::ranges::equal(known->inputs, inputs, matches);
  };
  if (const auto lock = lock_object(this); const auto* known = specializations_.find(0, suits))
    return *known;
  std::shared_ptr<Specialization> made = specialize(inputs);
  Specializations::Dropped dropped;
  const auto lock = lock_object(this);
  specializations_.insert(0, made, dropped);
  return made;
}

std::shared_ptr<const Program> Runner::program_for(const std::vector<Tensor>& inputs) {
  return specialization_for(inputs)->program;
}

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs, Profile* profile) {
  const std::shared_ptr<Specialization> specialization = specialization_for(inputs);
  std::list<RunState>& idle = specialization->idle;
  std::list<RunState> own;
  if (const auto lock = lock_object(this); !idle.empty()) own.splice(own.end(), idle, idle.begin());
  if (own.empty()) own.emplace_back(specialization->program, pool_);
  std::vector<Tensor> outputs = own.front().run(inputs, profile);
  const auto lock = lock_object(this);
  idle.splice(idle.begin(), own);
  return outputs;
}

std::size_t Runner::held_bytes() const {
  std::size_t bytes = count_constants(network_) + pool_->usage().bytes;
  std::set<const Prepared*> counted_layers;
  for (const Node& node : network_.nodes) {
    if (node.layer && counted_layers.insert(node.layer.get()).second)
      bytes += node.layer->held_bytes();
  }
  const auto lock = lock_object(this);
  for (const auto& known : specializations_.items()) bytes += known.entry->folded_bytes;
  return bytes;
}

}  // namespace faltung::graph
