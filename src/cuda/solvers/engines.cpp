#include "cuda/solvers/engines.hpp"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/lru_cache.hpp"
#include "core/text.hpp"

namespace faltung::cuda {
namespace {

// How much slower than the vendor's first choice an engine is taken to be. The steeper, the sooner
// a problem is split to keep the first.
constexpr double slowdown_per_place = 0.15;
constexpr double most_slowdown = 3;
constexpr double last_resort_slowdown = 6;

double slowdown_at(int place) { return std::min(1 + slowdown_per_place * place, most_slowdown); }

/// A vendor's engines, and those of them that have been built.
class Listing {
 public:
  explicit Listing(std::vector<Engine> engines)
      : engines_(std::move(engines)), built_(engines_.size()) {}

  const std::vector<Engine>& engines() const { return engines_; }

  Launcher launcher(std::size_t at) {
    const std::scoped_lock lock(mutex_);
    std::optional<Launcher>& built = built_[at];
    if (!built) built = engines_[at].build();
    return *built;
  }

 private:
  std::vector<Engine> engines_;
  std::mutex mutex_;
  std::vector<std::optional<Launcher>> built_;
};

/// Several solvers ask for the same listing in a row. Later calls find their plans in the planner's
/// cache.
template <class Spec>
std::shared_ptr<Listing> listing_for(const Spec& spec, const Gpu& gpu) {
  static constexpr std::size_t most_kept = 32;
  struct Entry {
    Spec spec;
    int gpu;
    std::shared_ptr<Listing> listing;
  };
  struct Kept {
    std::mutex mutex;
    LruCache<Entry> entries{most_kept};
  };
  static Kept& kept = *new Kept;  // Never destroyed: the driver may go first.
  {
    const std::scoped_lock lock(kept.mutex);
    const Entry* known = kept.entries.find(
        0, [&](const Entry& entry) { return entry.gpu == gpu.index && entry.spec == spec; });
    if (known != nullptr) return known->listing;
  }
  auto listing = std::make_shared<Listing>(vendor_engines(spec, gpu));
  typename LruCache<Entry>::Dropped dropped;
  const std::scoped_lock lock(kept.mutex);
  kept.entries.insert(0, {spec, gpu.index, listing}, dropped);
  return listing;
}

bool is_accurate(const Engine& engine, DType dtype, const Epilogue& fused,
                 const EngineTerms& terms) {
  const bool strict = terms.resources.accuracy == Accuracy::strict;
  const bool fast = terms.resources.accuracy == Accuracy::fast;
  const bool single = dtype == DType::float32;
  if (engine.imprecise || (engine.varies && strict)) return false;
  // A transform's error follows the largest values of a tile, and nothing checks it on a GPU.
  if (engine.transforms && (!fast || !single || !terms.may_transform)) return false;
  const bool may_lose_nan = fused.activation.kind != Activation::none && !engine.keeps_nan;
  return (fast || !may_lose_nan) && (terms.resources.tf32 || !(engine.tensor_cores && single));
}

/// What became of the engines ahead of the one that is wanted.
struct Passed {
  int inaccurate = 0;
  int too_large = 0;
  std::size_t least_too_large = std::numeric_limits<std::size_t>::max();  ///< In bytes.
  int usable = 0;

  std::string on_memory(std::size_t limit) const {
    return concat(too_large,
                  too_large == 1 ? " engine that needs " : " engines that need at least ",
                  readable_bytes(least_too_large), " of workspace, where the limit is ",
                  readable_bytes(limit));
  }

  Refusal refusal(const Resources& resources) const {
    if (usable > 0)
      return {concat("finds only ", usable, usable == 1 ? " engine" : " engines", " that can run")};
    if (too_large > 0) return {"finds only " + on_memory(resources.workspace_limit)};
    if (inaccurate > 0)
      return {concat("finds no engine that keeps the promises of accuracy '",
                     name_of(resources.accuracy), "'")};
    return {"finds no engine"};
  }
};

template <class Spec>
Picking pick_from(const Spec& spec, const EngineTerms& terms) {
  const std::size_t limit = terms.resources.workspace_limit;
  if (terms.staged_bytes > limit) {
    return Refusal{concat("needs ", terms.staged_bytes,
                          " bytes of workspace for copies of the operands, and the limit is ",
                          limit)};
  }
  const auto cost_with = [&](double slowdown) {
    return terms.own_cost + slowdown * terms.engine_cost;
  };
  if (cost_with(slowdown_at(terms.pick.place)) >= terms.to_beat) return {};

  const std::shared_ptr<Listing> listing = listing_for(spec, *terms.resources.gpu);
  Passed passed;
  for (std::size_t at = 0; at < listing->engines().size(); ++at) {
    const Engine& engine = listing->engines()[at];
    if (engine.compiles) continue;  // That would stall the first call at every new size.
    if (!is_accurate(engine, spec.dtype, spec.epilogue, terms)) {
      ++passed.inaccurate;
      continue;
    }
    const std::size_t bytes = terms.staged_bytes + engine.workspace_bytes;
    if (bytes > limit) {
      ++passed.too_large;
      passed.least_too_large = std::min(passed.least_too_large, bytes);
      continue;
    }
    const double cost =
        (engine.transforms ? terms.repair_cost : 0) +
        cost_with(engine.last_resort ? last_resort_slowdown
                                     : slowdown_at(passed.too_large + passed.usable));
    if (cost >= terms.to_beat) return {};
    Launcher launch = listing->launcher(at);
    if (!launch || passed.usable++ < terms.pick.place) continue;
    std::string description = engine.name;
    if (passed.too_large > 0) description += ", behind " + passed.on_memory(limit);
    return PickedEngine{cost, bytes, engine.transforms, std::move(description), std::move(launch)};
  }
  return passed.refusal(terms.resources);
}

}  // namespace

Picking pick_engine(const DenseConv& conv, const EngineTerms& terms) {
  return pick_from(conv, terms);
}
Picking pick_engine(const Gemm& gemm, const EngineTerms& terms) { return pick_from(gemm, terms); }

}  // namespace faltung::cuda
