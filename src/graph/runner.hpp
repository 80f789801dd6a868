// A Runner is what lies behind a Model: a compiled network, and its programs for the latest shapes
// with their run states.
#pragma once

#include <list>

#include "core/lru_cache.hpp"
#include "graph/passes/passes.hpp"
#include "graph/run_state.hpp"

namespace faltung::graph {

/// Any thread may call a runner's methods.
class Runner {
 public:
  explicit Runner(Network network);
  ~Runner() { pool_->close(); }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Runs the network of `model`, with the weights and packed forms of any donor that has equal
  /// ones.
  Runner(const Model& model, std::span<const Model> donors);

  static const Runner& of(const Model& model) { return model.runner(); }

  static Model sharing_weights(const Model& model, std::span<const Model> donors) {
    return Model(std::make_shared<Runner>(model, donors));
  }

  /// Returns the network after the passes that need no shapes. A Graph would take each of its
  /// nodes.
  const Network& network() const { return network_; }

  /// Runs the network on these inputs. `profile` may be null.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, Profile* profile);

  /// Returns the program that such inputs run.
  std::shared_ptr<const Program> program_for(const std::vector<Tensor>& inputs);

  std::size_t held_bytes() const;

 private:
  /// The programs for so many shapes are kept. Each takes some hundred kilobytes.
  static constexpr std::size_t most_programs = 16;

  /// The network, specialized for one shape of its inputs.
  struct Specialization {
    std::vector<Tensor> inputs;  ///< Only the inputs that decide a shape keep their elements.
    std::shared_ptr<const Program> program;
    std::size_t folded_bytes = 0;  ///< The constants that depend on the shapes take so much.

    /// A run takes a state from this list, and puts it back. The runner's lock guards the list.
    std::list<RunState> idle;
  };

  void find_deciding_inputs();
  void check(const std::vector<Tensor>& inputs) const;
  std::shared_ptr<Specialization> specialize(const std::vector<Tensor>& inputs) const;
  std::shared_ptr<Specialization> specialization_for(const std::vector<Tensor>& inputs);

  Network network_;

  /// This tells for each input whether a shape depends on its elements.
  std::vector<bool> decides_shape_;

  using Specializations = LruCache<std::shared_ptr<Specialization>>;
  Specializations specializations_{most_programs};  ///< lock_object(this) guards the cache.

  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>();
};

}  // namespace faltung::graph
