// Runs a problem's plan. If memory is short or a GPU refuses the launch, it falls back on another
// plan, and warns once. It also writes the FALTUNG_VERBOSE log.
#include "api/execute.hpp"

#include <bit>
#include <chrono>
#include <cstdio>
#include <functional>
#include <utility>

#include "api/settings.hpp"
#include "core/lru_cache.hpp"
#include "core/text.hpp"
#include "planner/ranking.hpp"
#include "planner/tuning_key.hpp"
#include "planner/tunings.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/lock.hpp"
#include "runtime/memory.hpp"
#include "runtime/warning.hpp"

namespace faltung {
namespace {

using Clock = std::chrono::steady_clock;

/// The number of sums that the accuracy check made this thread's last CPU call compute again.
thread_local std::int64_t last_recomputed = 0;

double count_sums(const ConvProblem& p) {
  const auto filters = static_cast<double>(p.groups * p.out_channels);
  return filters * static_cast<double>(p.pass == Pass::weight_gradient ? p.in_channels * p.taps()
                                                                       : p.batch * p.pixels());
}

double count_sums(const MatmulProblem& p) {
  return static_cast<double>(p.batch_size() * p.m * p.n);
}

bool try_on_gpu(const Plan& plan, const Operands& operands, const Gpu& gpu, Shortage& shortage) {
  const std::size_t bytes = plan.summary().workspace_bytes;
  std::shared_ptr<void> workspace;
  try {
    workspace = allocate_on_gpu(gpu, bytes);
  } catch (const std::bad_alloc&) {
    shortage.workspace_bytes = bytes;
    note_gpu_shortage(gpu, bytes);
    return false;
  }
  plan.run(operands, {.workspace = {static_cast<std::byte*>(workspace.get()), bytes},
                      .stream = current_stream()});
  return true;
}

/// Runs the plan. If memory is short, it writes nothing, notes the request that failed in
/// `shortage`, and returns false.
bool try_to_run(const Decision& decision, Operands operands, Prepared* layer,
                const Request& request, Shortage& shortage, BlockPool* pool = nullptr) {
  if (const Gpu* gpu = request.resources.gpu)
    return try_on_gpu(*decision.plan, operands, *gpu, shortage);
  const Plan::Summary& summary = decision.summary();
  std::shared_ptr<const void> packed;
  std::optional<Workspace> workspace;
  const std::span<std::byte> lent = lent_workspace();
  // A plan that needs less memory cannot do without the weight either, so bad_alloc may pass.
  if (layer != nullptr) operands.weight = layer->weight_for(*decision.plan);
  try {
    if (layer != nullptr) packed = layer->packed_for(decision.plan);
    if (lent.data() == nullptr)
      workspace.emplace(summary.workspace_bytes, request.resources.workspace_limit, pool);
  } catch (const std::bad_alloc&) {
    if (summary.packing.bytes > 0 && !packed) {
      shortage.packed_bytes = summary.packing.bytes;
    } else {
      shortage.workspace_bytes = summary.workspace_bytes;
    }
    return false;
  }
  operands.packed = packed.get();
  Cancellation cancellation(request.interrupt_check);
  const bool interruptible = request.interrupt_check != nullptr && decision.is_long();
  std::atomic<std::int64_t> recomputed = 0;
  decision.plan->run(
      operands, {.workspace = workspace ? workspace->bytes() : lent.first(summary.workspace_bytes),
                 .executor = &current_executor(),
                 .cancellation = interruptible ? &cancellation : nullptr,
                 .flush_subnormals = request.resources.accuracy == Accuracy::fast,
                 .recomputed = &recomputed});
  last_recomputed = recomputed;
  if (cancellation.requested()) throw Interrupted();
  return true;
}

bool is_first_warning(std::string_view kind, const std::string& line) {
  // Other sizes of one layer do not warn again.
  const std::string family = concat(kind, TuningKey::of(line).value_or(TuningKey{line, {}}).family);
  const std::size_t hash = std::hash<std::string>()(family);
  constexpr std::size_t most_remembered = 4096;
  static LruCache<bool>* seen = nullptr;  // It is never destroyed, since calls may outlast main().
  LruCache<bool>::Dropped dropped;
  const auto lock = lock_shared_state();
  if (seen == nullptr) seen = new LruCache<bool>(most_remembered);
  if (seen->find(hash, std::identity()) != nullptr) return false;
  seen->insert(hash, true, dropped);
  return true;
}

template <class Problem>
[[gnu::cold]] void warn_of_shortage(const Problem& problem, const Shortage& first,
                                    const Decision& best, const Decision& ran) {
  const std::string line = to_string(problem);
  if (!is_first_warning("shortage", line)) return;
  warn(concat("there was no memory for the ",
              readable_bytes(std::min(first.packed_bytes, first.workspace_bytes)), " of ",
              first.packed_bytes < first.workspace_bytes ? "packed weights" : "workspace", " that ",
              best.algorithm, " wants, so ", ran.algorithm, " ran with ",
              readable_bytes(ran.summary().workspace_bytes + ran.summary().packing.bytes),
              ", which may be slower; later calls try the best plan again: ", line));
}

/// Runs the best of the smaller plans for which there is memory, and returns it.
template <class Problem>
[[gnu::cold]] Decision run_with_less_memory(const Shortage& first, const Decision& best,
                                            const Problem& problem, const Operands& operands,
                                            Prepared* layer, Request request) {
  request = request_that_fits(request, request.resources.workspace_limit).value_or(request);
  Shortage shortage = first;
  Decision decision;
  do {
    decision = decide_within(problem, request, shortage);
  } while (!try_to_run(decision, operands, layer, request, shortage));
  warn_of_shortage(problem, first, best, decision);
  return decision;
}

/// Runs the best plan, other than the `refused` one, that the GPU launches, and returns it.
template <class Problem>
[[gnu::cold]] Decision run_next_best(const LaunchRefused& error, std::string_view refused,
                                     const Problem& problem, const Operands& operands,
                                     const Request& request) {
  for (const Answer& answer : rank(problem, request.resources)) {
    if (answer.bid() == nullptr || answer.algorithm == refused) continue;
    Decision decision = {answer.bid()->accept(), "refusal"};
    try {
      if (Shortage shortage; !try_to_run(decision, operands, nullptr, request, shortage)) continue;
    } catch (const LaunchRefused&) {
      continue;
    }
    if (const std::string line = to_string(problem); is_first_warning("refusal", line)) {
      warn(concat(error.what(), ", so ", answer.algorithm, " ran in place of ", refused,
                  ", and each call will search for it anew: ", line));
    }
    return decision;
  }
  throw error;
}

void log(const std::string& line, const std::string& outcome) {
  (void)std::fputs(concat("faltung: ", line, " | ", outcome, '\n').c_str(), stderr);
}

}  // namespace

std::optional<Request> request_that_fits(Request request, std::size_t workspace_bytes) {
  std::size_t& limit = request.resources.workspace_limit;
  if (const Gpu* gpu = request.resources.gpu) {
    const std::size_t available = available_on_gpu(*gpu, workspace_bytes);
    if (available == workspace_bytes) return std::nullopt;
    // Rounding lets a cached plan serve while the free memory changes.
    limit = std::bit_floor(available);
    request.tune = false;
    request.algorithm = {};
    return request;
  }
  const std::span<std::byte> lent = lent_workspace();
  if (lent.data() == nullptr || workspace_bytes <= lent.size()) return std::nullopt;
  limit = lent.size();
  return request;
}

template <class Problem>
const Decision& CallSite::decide(const Problem& problem, const Request& request) {
  const std::uint64_t edition = request.tunings != nullptr ? request.tunings->edition() : 0;
  if (!decision_.plan || decision_.provisional || edition != edition_ || request != request_) {
    Request own = request;
    own.resources.network = network_;
    decision_ = faltung::decide(problem, own);
    request_ = request;
    edition_ = edition;
  }
  return decision_;
}

template <class Problem>
void execute(const Problem& problem, const Operands& operands, Prepared* layer,
             const Location& location, CallSite* site) {
  const SelectedGpu selected(location);
  const Settings settings = current_settings();
  const Request request = settings.request_on(location, problem, operands);
  Decision decision = site != nullptr ? site->decide(problem, request) : decide(problem, request);
  if (const auto modest = request_that_fits(request, decision.summary().workspace_bytes)) {
    const Decision best = std::exchange(decision, decide(problem, *modest));
    if (location.is_gpu()) {
      decision.basis = "shortage";
      warn_of_shortage(problem, {.workspace_bytes = best.summary().workspace_bytes}, best,
                       decision);
    }
  }
  const Clock::time_point start = settings.verbose ? Clock::now() : Clock::time_point();
  try {
    BlockPool* const pool = site != nullptr ? site->pool : nullptr;
    if (Shortage shortage; !try_to_run(decision, operands, layer, request, shortage, pool)) {
      decision = run_with_less_memory(shortage, decision, problem, operands, layer, request);
    }
  } catch (const LaunchRefused& error) {
    if (decision.algorithm == request.algorithm) throw;
    decision = run_next_best(error, decision.algorithm, problem, operands, request);
  }
  if (!settings.verbose) return;
  const std::chrono::duration<double, std::milli> time = Clock::now() - start;
  // A tuning result holds only for its limits and accuracy, so `faltung tune --log` needs them.
  const Resources& given = request.resources;
  const double again =
      location.is_gpu() ? 0 : static_cast<double>(last_recomputed) / count_sums(problem);
  log(to_string(problem),
      concat(
          decision.algorithm, " | ", isa_of(given), " | threads=", decision.summary().threads,
          " thread_limit=", given.threads, " workspace=", decision.summary().workspace_bytes,
          " workspace_limit=", given.workspace_limit, " accuracy=", name_of(given.accuracy),
          " basis=", decision.basis,
          again > 0 ? concat(" recomputed=", std::setprecision(3), 100 * std::min(again, 1.0), '%')
                    : "",
          " | ", location.is_gpu() ? "queued" : concat(std::setprecision(3), time.count(), " ms")));
}

template <class Problem>
void log_empty(const Problem& problem) {
  if (current_settings().verbose) log(to_string(problem), "none | the result is empty");
}

template void execute(const ConvProblem&, const Operands&, Prepared*, const Location&, CallSite*);
template void execute(const MatmulProblem&, const Operands&, Prepared*, const Location&, CallSite*);
template const Decision& CallSite::decide(const ConvProblem&, const Request&);
template const Decision& CallSite::decide(const MatmulProblem&, const Request&);
template void log_empty(const ConvProblem&);
template void log_empty(const MatmulProblem&);

}  // namespace faltung
