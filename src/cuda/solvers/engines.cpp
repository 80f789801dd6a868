// Walks a vendor's ranking of engines, and skips those that are too inaccurate or need too much
// workspace. Recent rankings are cached.
#include "cuda/solvers/engines.hpp"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/lru_cache.hpp"
#include "core/text.hpp"

namespace faltung::cuda {
namespace {

// These say how much slower than the vendor's first choice an engine is assumed to be. The steeper
// the slowdown, the sooner a problem is split so that it can keep the first engine.
constexpr double slowdown_per_place = 0.15;
constexpr double most_slowdown = 3;
constexpr double last_resort_slowdown = 6;

double slowdown_at(int place) { return std::min(1 + slowdown_per_place * place, most_slowdown); }

/// A vendor's ranking of engines for one problem. Each engine is built on its first use.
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

/// Returns the ranking for a problem. Several solvers ask for the same one in a row, so the latest
/// are cached. A few suffice, because later calls find their plans in the planner's cache.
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
  static Kept& kept = *new Kept;  // It is leaked, since the driver may be unloaded first.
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
                 const EngineRequest& request) {
  const bool strict = request.resources.accuracy == Accuracy::strict;
  const bool fast = request.resources.accuracy == Accuracy::fast;
  const bool single = dtype == DType::float32;
  if (engine.imprecise || (engine.varies && strict)) return false;
  // A transform's error follows the largest values of a tile, and nothing checks it on a GPU.
  if (engine.transforms && (!fast || !single || !request.may_transform)) return false;
  const bool may_lose_nan = fused.activation.kind != Activation::none && !engine.keeps_nan;
  return (fast || !may_lose_nan) && (request.resources.tf32 || !(engine.tensor_cores && single));
}

/// Counts why the engines ahead of the wanted one were skipped, for explanations and refusals.
struct SkippedEngines {
  int inaccurate = 0;
  int too_large = 0;
  /// The smallest workspace that exceeded the limit had so many bytes.
  std::size_t least_too_large = std::numeric_limits<std::size_t>::max();
  int usable = 0;

  std::string on_memory(std::size_t limit) const {
    return concat(too_large,
                  too_large == 1 ? " engine that needs " : " engines that need at least ",
                  readable_bytes(least_too_large), " of workspace, where the limit is ",
                  readable_bytes(limit));
  }

  Refusal refusal(const Resources& resources) const {
    if (usable > 0)
      return Refusal{
          concat("finds only ", usable, usable == 1 ? " engine" : " engines", " that can run")};
    if (too_large > 0) return Refusal{"finds only " + on_memory(resources.workspace_limit)};
    if (inaccurate > 0)
      return Refusal{concat("finds no engine that keeps the promises of accuracy '",
                            name_of(resources.accuracy), "'")};
    return Refusal{"finds no engine"};
  }
};

template <class Spec>
PickResult pick_from(const Spec& spec, const EngineRequest& request) {
  const std::size_t limit = request.resources.workspace_limit;
  if (request.staged_bytes > limit) {
    return Refusal{concat("needs ", request.staged_bytes,
                          " bytes of workspace for copies of the operands, and the limit is ",
                          limit)};
  }
  const auto cost_with = [&](double slowdown) {
    return request.own_cost + slowdown * request.engine_cost;
  };
  if (cost_with(slowdown_at(request.pick.place)) >= request.to_beat) return {};

  const std::shared_ptr<Listing> listing = listing_for(spec, *request.resources.gpu);
  SkippedEngines skipped;
  for (std::size_t at = 0; at < listing->engines().size(); ++at) {
    const Engine& engine = listing->engines()[at];
    if (engine.compiles) continue;  // Compiling would stall the first call at every new size.
    if (!is_accurate(engine, spec.dtype, spec.epilogue, request)) {
      ++skipped.inaccurate;
      continue;
    }
    const std::size_t bytes = request.staged_bytes + engine.workspace_bytes;
    if (bytes > limit) {
      ++skipped.too_large;
      skipped.least_too_large = std::min(skipped.least_too_large, bytes);
      continue;
    }
    const double cost =
        (engine.transforms ? request.repair_cost : 0) +
        cost_with(engine.last_resort ? last_resort_slowdown
                                     : slowdown_at(skipped.too_large + skipped.usable));
    if (cost >= request.to_beat) return {};
    Launcher launch = listing->launcher(at);
    if (!launch || skipped.usable++ < request.pick.place) continue;
    std::string description = engine.name;
    if (skipped.too_large > 0) description += ", behind " + skipped.on_memory(limit);
    return PickedEngine{cost, bytes, engine.transforms, std::move(description), std::move(launch)};
  }
  return skipped.refusal(request.resources);
}

}  // namespace

PickResult pick_engine(const DenseConv& conv, const EngineRequest& request) {
  return pick_from(conv, request);
}
PickResult pick_engine(const Gemm& gemm, const EngineRequest& request) {
  return pick_from(gemm, request);
}

}  // namespace faltung::cuda
