// A stage is a part of a network all of whose shapes follow from its inputs. It keeps its programs
// for the latest shapes, with their run states.
#pragma once

#include <list>

#include "core/lru_cache.hpp"
#include "graph/network.hpp"
#include "graph/run_state.hpp"

namespace faltung::graph {

/// Any thread may call a stage's methods.
class Stage {
 public:
  /// The arenas, the workspaces and the outputs come from `pool`.
  Stage(Network network, std::shared_ptr<BlockPool> pool);

  const Network& network() const { return network_; }

  /// Returns whether any shape depends on the elements of an input.
  bool reads_sizes() const { return std::ranges::count(decides_shape_, true) > 0; }

  /// Returns new dense outputs.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const Run& run);

  /// Returns the program that such inputs run.
  std::shared_ptr<const Program> program_for(const std::vector<Tensor>& inputs);

  /// Returns the size of the constants that depend on the shapes.
  std::size_t folded_bytes() const;

 private:
  /// The programs for so many shapes are kept. Each takes some hundred kilobytes.
  static constexpr std::size_t most_programs = 16;

  /// The network, specialized for one shape of its inputs.
  struct Specialization {
    std::vector<Tensor> inputs;  ///< Only the inputs that decide a shape keep their elements.
    std::shared_ptr<const Program> program;
    std::size_t folded_bytes = 0;

    /// A run takes a state from this list, and puts it back. The stage's lock guards the list.
    std::list<RunState> idle;
  };

  std::shared_ptr<Specialization> specialize(const std::vector<Tensor>& inputs,
                                             const Run& run) const;
  std::shared_ptr<Specialization> specialization_for(const std::vector<Tensor>& inputs,
                                                     const Run& run);

  Network network_;

  /// This tells for each input whether a shape depends on its elements.
  std::vector<bool> decides_shape_;

  using Specializations = LruCache<std::shared_ptr<Specialization>>;
  Specializations specializations_{most_programs};  ///< lock_object(this) guards the cache.

  std::shared_ptr<BlockPool> pool_;
};

}  // namespace faltung::graph
