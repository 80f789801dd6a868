// A Runner is what lies behind a Model: a compiled network, cut into stages and the eager nodes
// between them. Most networks are one stage.
#pragma once

#include "graph/passes/passes.hpp"
#include "graph/stage.hpp"

namespace faltung::graph {

/// Throws unless the tensor has the input's declared type and shape.
void check_declared(const Port& declared, const Tensor& given);

/// Any thread may call a runner's methods.
class Runner {
 public:
  explicit Runner(Network network);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Runs the network of `model`, with the weights and packed forms of any donor that has equal
  /// ones.
  Runner(const Model& model, std::span<const Model> donors);

  /// Runs the network of `other`, with its layers, on inputs that are declared anew.
  Runner(const Runner& other, std::span<const Port> ports);

  static const Runner& of(const Model& model) { return model.runner(); }

  static Model sharing_weights(const Model& model, std::span<const Model> donors) {
    return Model(std::make_shared<Runner>(model, donors));
  }

  /// Implements Model::with_shapes(). The ports may name their axes.
  Model with_inputs(std::span<const Port> ports) const;

  /// Returns the network after the passes that need no shapes. A Graph would take each of its
  /// nodes, and the constants of with_weights().
  const Network& network() const { return network_; }

  /// Runs the network on these inputs, and returns new dense outputs. `profile` may be null.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, Profile* profile) const;

  /// Runs the network as the body of a node. An output may be an input, or a constant.
  std::vector<Item> run_as_body(std::vector<Item> inputs, const Run& run) const;

  /// Returns the program that such inputs run. The network must be one stage.
  std::shared_ptr<const Program> program_for(const std::vector<Tensor>& inputs) const;

  std::size_t held_bytes() const;

 private:
  /// Ends each constructor: it seeds the random nodes and makes the stages.
  void start();

  void add_readers(int count) const;
  void check_count(std::size_t inputs) const;
  std::vector<Item> run_parts(std::vector<Item> registers, const Run& run) const;

  /// Adds this runner and those of its bodies.
  void list_runners(std::set<const Runner*>& runners) const;

  Network network_;
  Staging staging_;
  std::vector<std::unique_ptr<Stage>> stages_;  ///< A part that is an eager node has null.
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>();
};

}  // namespace faltung::graph
