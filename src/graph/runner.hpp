// What a Model is: a compiled network, its programs for the latest shapes, and arenas to run them.
#pragma once

#include "graph/passes/passes.hpp"
#include "runtime/block_pool.hpp"

namespace faltung::graph {

/// Any thread may call it.
class Runner {
 public:
  explicit Runner(Network network);

  /// Runs the network of `model`, with the weights and packed forms of any donor that has equal
  /// ones.
  Runner(const Model& model, std::span<const Model> donors);

  static const Runner& of(const Model& model) { return model.runner(); }

  static Model sharing_weights(const Model& model, std::span<const Model> donors) {
    return Model(std::make_shared<Runner>(model, donors));
  }

  /// After the passes that need no shapes. Its nodes are all such as a Graph takes.
  const Network& network() const { return network_; }

  /// `profile` may be null.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, Profile* profile);

  std::size_t held_bytes() const;

 private:
  /// At some hundred kilobytes each. Making one takes about a millisecond for a hundred nodes.
  static constexpr std::size_t most_programs = 16;

  struct Specialization {
    std::vector<Tensor> inputs;  ///< With their elements only where those decide a shape.
    Program program;
    std::size_t folded_bytes = 0;  ///< The size of the constants that depend on the shapes.
  };

  void find_deciding_inputs();
  void check(const std::vector<Tensor>& inputs) const;
  std::shared_ptr<const Specialization> specialize(const std::vector<Tensor>& inputs) const;
  std::shared_ptr<const Specialization> program_for(const std::vector<Tensor>& inputs);

  Network network_;
  std::vector<bool> decides_;  ///< For each input, whether a shape depends on its elements.

  // Under lock_shared_state(). The one used last is last.
  std::vector<std::shared_ptr<const Specialization>> programs_;

  BlockPool arenas_;
};

}  // namespace faltung::graph
