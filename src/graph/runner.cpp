// Runs the passes that need no shapes when a graph is compiled, checks the inputs of each call, and
// hands tensors from one part of the network to the next.
#include "graph/runner.hpp"

#include "graph/constants.hpp"
#include "graph/operators/eager.hpp"
#include "graph/steps/random_source.hpp"

namespace faltung::graph {
namespace {

void check_against(const Port& declared, const Tensor& given) {
  check_tensor(declared.name, given);
  check_declared(declared, given);
}

std::vector<Item> run_stage(Stage& stage, const std::vector<Item>& operands, const Run& run) {
  std::vector<Tensor> inputs;
  inputs.reserve(operands.size());
  for (const Item& item : operands)
    inputs.push_back(tensor_in(item, stage.network().inputs[inputs.size()].name));
  std::vector<Tensor> outputs = stage.run(inputs, run);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace

void check_declared(const Port& declared, const Tensor& given) {
  if (declared.has_type && given.type != declared.type) {
    fail<TypeError>("the input '", declared.name, "' is ", name_of(given.type), "; cast it to ",
                    name_of(declared.type));
  }
  if (!declared.shape) return;
  const Dims& shape = *declared.shape;
  const auto refuse = [&](std::string_view reason) {
    fail("the input '", declared.name, "' has the shape ", given.shape, "; it must be ", shape,
         std::ranges::count(shape, any_size) > 0 ? ", where -1 is any size" : "", reason);
  };
  if (given.shape.size() != shape.size()) refuse("");
  for (int axis = 0; axis < given.shape.size(); ++axis) {
    if (shape[axis] == any_size || shape[axis] == given.shape[axis]) continue;
    refuse(
        ". If the network suits other sizes, declare those axes free; for an ONNX file, "
        "load(path, shapes=...) does that");
  }
}

Runner::Runner(Network network) : network_(std::move(network)) {
  if (network_.outputs.empty()) fail("the graph has no output");
  network_.prune();
  merge_constants(network_);
  if (std::ranges::any_of(network_.nodes,
                          [](const Node& node) { return node.is("DequantizeLinear"); })) {
    fold_constants(network_, false);
    drop_identities(network_, false);
    spell_out_zero_points(network_);
    choose_signedness(network_);
    keep_bytes(network_);
  }
  fold_constants(network_, true);
  drop_identities(network_, false);
  centre_weights(network_);
  find_activations(network_);
  find_linear_layers(network_);
  merge_constants(network_);
  fold_batch_norms(network_);
  check_early(network_);
  prepare_weights(network_);
  start();
}

Runner::Runner(const Model& model, std::span<const Model> donors)
    : network_(with_weights(of(model).network_)) {
  std::vector<Network> networks;
  for (const Model& donor : donors) networks.push_back(with_weights(of(donor).network_));
  prepare_weights(network_, networks);
  start();
}

Runner::Runner(const Runner& other, std::span<const Port> ports) : network_(other.network_) {
  redeclare_inputs(network_, ports);
  check_early(network_);
  start();
}

Runner::~Runner() {
  pool_->close();
  add_readers(-1);
}

Model Runner::with_inputs(std::span<const Port> ports) const {
  return Model(std::make_shared<Runner>(*this, ports));
}

void Runner::start() {
  for (Node& node : network_.nodes) {
    if (!node.op->varies) continue;
    const bool is_seeded = node.attributes->contains("seed");
    node.random = std::make_shared<RandomSource>(is_seeded ? std::optional(node.real("seed", 0))
                                                           : std::nullopt);
  }
  staging_ = cut_stages(network_);
  for (Staging::Part& part : staging_.parts) {
    auto* network = std::get_if<Network>(&part.work);
    stages_.push_back(network != nullptr ? std::make_unique<Stage>(std::move(*network), pool_)
                                         : nullptr);
  }
  if (!network_.is_body() && !stages_.empty() && stages_[0] && !stages_[0]->reads_sizes())
    check_fixed_sizes(stages_[0]->network());
  add_readers(1);
}

void Runner::add_readers(int count) const {
  for (const Node& node : network_.nodes) {
    if (node.layer) node.layer->add_readers(count);
  }
}

void Runner::check_count(std::size_t inputs) const {
  if (inputs != network_.inputs.size())
    fail("the model takes ", counted(network_.inputs.size(), "input"), ", not ", inputs);
}

std::vector<Item> Runner::run_parts(std::vector<Item> registers, const Run& run) const {
  if (staging_.is_whole) return run_stage(*stages_[0], registers, run);
  registers.resize(staging_.registers);
  for (const auto& [number, tensor] : staging_.constants) registers[number] = tensor;
  const auto read = [&](const std::vector<Staging::Read>& reads) {
    std::vector<Item> items(reads.size());
    for (std::size_t at = 0; at < reads.size(); ++at) {
      if (reads[at].number == absent) continue;
      Item& item = registers[reads[at].number];
      items[at] = reads[at].is_last ? std::exchange(item, {}) : item;
    }
    return items;
  };
  for (std::size_t at = 0; at < stages_.size(); ++at) {
    const Staging::Part& part = staging_.parts[at];
    std::vector<Item> results =
        stages_[at] ? run_stage(*stages_[at], read(part.operands), run)
                    : EagerCall(std::get<Node>(part.work), read(part.operands), run).compute();
    for (std::size_t result = 0; result < part.results.size(); ++result)
      registers[part.results[result]] = std::move(results[result]);
  }
  return read(staging_.outputs);
}

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs, Profile* profile) const {
  check_count(inputs.size());
  for (std::size_t at = 0; at < inputs.size(); ++at) check_against(network_.inputs[at], inputs[at]);
  const Run run = {profile, profile != nullptr ? Run::Clock::now() : Run::Clock::time_point()};
  if (staging_.is_whole) return stages_[0]->run(inputs, run);

  const std::vector<Item> items = run_parts({inputs.begin(), inputs.end()}, run);
  std::vector<Tensor> outputs;
  outputs.reserve(items.size());
  for (std::size_t at = 0; at < items.size(); ++at) {
    const Tensor& tensor = tensor_in(items[at], network_.outputs[at].name);
    const bool is_own = tensor.owner.use_count() == 1 && is_dense(tensor);
    outputs.push_back(is_own ? tensor : converted(tensor, tensor.type, true));
  }
  return outputs;
}

std::vector<Item> Runner::run_as_body(std::vector<Item> inputs, const Run& run) const {
  check_count(inputs.size());
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (const auto* tensor = std::get_if<Tensor>(&inputs[at]))
      check_against(network_.inputs[at], *tensor);
  }
  return run_parts(std::move(inputs), run);
}

std::shared_ptr<const Program> Runner::program_for(const std::vector<Tensor>& inputs) const {
  return stages_.at(0)->program_for(inputs);
}

void Runner::list_runners(std::set<const Runner*>& runners) const {
  if (!runners.insert(this).second) return;
  for (const Node& node : network_.nodes) {
    for (const auto& [key, attribute] : *node.attributes) {
      if (const auto* body = std::get_if<Model>(&attribute)) of(*body).list_runners(runners);
    }
  }
}

std::size_t Runner::held_bytes() const {
  std::set<const Runner*> runners;
  list_runners(runners);
  std::size_t bytes = 0;
  Network constants;  // Bodies may share them.
  std::set<const Prepared*> layers;
  for (const Runner* runner : runners) {
    const Network& network = runner->network_;
    bytes += runner->pool_->usage().bytes;
    for (const auto& stage : runner->stages_) bytes += stage ? stage->folded_bytes() : 0;
    constants.values.insert(constants.values.end(), network.values.begin(), network.values.end());
    for (const Node& node : network.nodes) {
      if (node.layer) layers.insert(node.layer.get());
    }
  }
  for (const Prepared* layer : layers) {
    bytes += layer->held_bytes();
    constants.add_constant(as_tensor(layer->held_weight()));
  }
  return bytes + count_constants(constants);
}

}  // namespace faltung::graph
