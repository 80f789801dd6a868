// The planner's decisions: by force, by a tuning result or by the cost model, and again when memory
// is short.
#include "planner/planner.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "core/text.hpp"
#include "kernels/kernel_set.hpp"
#include "planner/plan_cache.hpp"
#include "planner/race.hpp"
#include "planner/ranking.hpp"
#include "planner/tunings.hpp"
#include "runtime/gpu.hpp"

namespace faltung {
namespace {

/// Only one thread times at once, as two would spoil each other's figures. The others do not wait.
std::atomic<bool> timing = false;

[[maybe_unused]] const int ends_at_fork = pthread_atfork(nullptr, nullptr, [] { timing = false; });

/// Tunes the problem, or returns false if another thread is timing or the stream is being captured
/// into a CUDA graph.
template <class Problem>
bool try_to_tune(const Problem& problem, const Request& request) {
  if (request.resources.gpu != nullptr && gpu_library().driver.is_capturing(current_stream()))
    return false;
  if (timing.exchange(true)) return false;
  const struct Release {
    ~Release() { timing = false; }
  } release;
  tune_problem(problem, request, false);
  return true;
}

ConvProblem unprepared(ConvProblem problem) {
  problem.prepared = false;
  return problem;
}

MatmulProblem unprepared(MatmulProblem problem) {
  problem.prepared = Factor::neither;
  return problem;
}

template <class Problem>
Decision force(const Answer& forced, const Problem& problem, const Resources& resources) {
  if (forced.bid() != nullptr) return {forced.bid()->accept(), "forced"};
  std::vector<std::string_view> able;
  for (const Answer& answer : rank(problem, resources)) {
    if (answer.bid() != nullptr) able.push_back(answer.algorithm);
  }
  fail("algorithm '", forced.algorithm, "' ", std::get<Refusal>(forced.offer).reason(), "; ",
       join(able, ", "), " can run ", to_string(problem));
}

/// Returns the bid of a stored result's algorithm. There is none if the result was for a nearby
/// size and the algorithm refuses this one, or if only a later release has the algorithm.
template <class Problem>
std::optional<Bid> stored_bid(std::string_view algorithm, const Problem& problem,
                              const Resources& resources) {
  const std::optional<Answer> answer = ask(algorithm, problem, resources);
  if (!answer || answer->bid() == nullptr) return std::nullopt;
  return *answer->bid();
}

template <class Problem>
Decision decide_anew(const Problem& problem, const Request& request) {
  const Resources& resources = request.resources;
  if (const auto forced = ask(request.algorithm, problem, resources))
    return force(*forced, problem, resources);
  if (request.tunings != nullptr && (request.tune || !request.tunings->empty())) {
    const std::string line = to_string(problem);
    if (request.tune && !request.tunings->find(resources, line) && !try_to_tune(problem, request)) {
      return {best_bid(problem, resources).accept(), "model", true};
    }
    if (const auto stored = request.tunings->find(resources, line)) {
      if (const auto bid = stored_bid(*stored, problem, resources))
        return {bid->accept(), "tuning"};
    }
  }
  return {best_bid(problem, resources).accept()};
}

}  // namespace

std::string isa_of(const Resources& resources) {
  return resources.gpu != nullptr ? resources.gpu->architecture : resources.kernels->name;
}

template <class Problem>
Decision decide(const Problem& problem, const Request& request) {
  // The cache is never destroyed, since another thread may be inside a call when the process exits.
  static auto& cache = *new PlanCache<Problem>();
  // A new tuning result outdates what was decided before it, this very decision included.
  const std::uint64_t edition = request.tunings != nullptr ? request.tunings->edition() : 0;
  if (std::optional<Decision> known = cache.find(problem, request, edition))
    return *std::move(known);
  Decision decision = decide_anew(problem, request);
  if (!decision.provisional) cache.insert(problem, request, edition, decision);
  return decision;
}

template <class Problem>
Explanation explain_decision(const Problem& problem, Request request) {
  request.tune = false;
  const Decision decision = decide_anew(problem, request);
  const Plan::Summary& summary = decision.summary();
  const Gpu* gpu = request.resources.gpu;
  Explanation explanation = {
      .problem = to_string(problem),
      .algorithm = std::string(decision.algorithm),
      .basis = decision.basis,
      .details = decision.plan->describe(),
      .device = to_string(Location{problem.device, gpu != nullptr ? gpu->index : 0}),
      .isa = isa_of(request.resources),
      .threads = summary.threads,
      .workspace_bytes = summary.workspace_bytes,
      .packed_bytes = summary.packing.bytes,
      .candidates = {}};
  for (const Answer& answer : rank(problem, request.resources)) {
    Candidate& candidate = explanation.candidates.emplace_back();
    candidate.algorithm = answer.algorithm;
    if (const Bid* bid = answer.bid()) {
      candidate.cost = bid->cost;
      candidate.workspace_bytes = bid->build()->summary().workspace_bytes;
    } else {
      candidate.refused = std::get<Refusal>(answer.offer).reason();
    }
  }
  return explanation;
}

template <class Problem>
Tuning tune_problem(const Problem& problem, const Request& request, bool again) {
  const Resources& resources = request.resources;
  const std::vector<Answer> answers = rank(problem, resources);
  Tuning tuning = {.problem = to_string(problem), .untuned = std::string(answers[0].algorithm)};
  tuning.algorithm = tuning.untuned;
  request.tunings->reload();  // Another process may have measured it meanwhile.
  const std::optional<std::string> stored = request.tunings->find(resources, tuning.problem);
  const bool measured = stored && *stored != "auto";
  if (measured && stored_bid(*stored, problem, resources)) tuning.algorithm = *stored;
  tuning.known = measured && !again;
  if (tuning.known) return tuning;
  Race race(request);
  race.run(SampleOperands::shape_of(problem), answers);
  tuning.timings = race.timings();
  // What a lack of time or memory has decided holds only for this process, and replaces nothing.
  const bool sound = !tuning.timings.empty() && !race.lacked_memory();
  if (!sound && measured) return tuning;
  if (!tuning.timings.empty()) tuning.algorithm = race.winner();
  tuning.saved = request.tunings->add(resources, tuning, sound);
  return tuning;
}

template <class Problem>
Decision decide_within(const Problem& problem, const Request& request, const Shortage& shortage) {
  Resources resources = request.resources;
  resources.workspace_limit = std::min(resources.workspace_limit, shortage.workspace_bytes / 2);
  std::vector<Answer> answers = rank(problem, resources);
  if (const Problem plain = unprepared(problem); plain != problem) {
    // A layer can do without a packed form.
    Resources less = resources;
    less.workspace_limit = std::min(less.workspace_limit, shortage.packed_bytes / 2);
    for (Answer& answer : rank(plain, less)) answers.push_back(std::move(answer));
  }
  const auto order = [&](const Answer& answer) {
    return std::tuple(answer.bid() == nullptr, answer.algorithm != request.algorithm,
                      answer.cost());
  };
  std::stable_sort(answers.begin(), answers.end(),
                   [&](const Answer& a, const Answer& b) { return order(a) < order(b); });
  // The loop ends, since the reference solver is among the bids, and needs no memory.
  for (auto answer = answers.begin();; ++answer) {
    Choice choice = answer->bid()->accept();
    if (choice.summary().packing.bytes < shortage.packed_bytes)
      return {std::move(choice), "shortage"};
  }
}

template Decision decide(const ConvProblem&, const Request&);
template Decision decide(const MatmulProblem&, const Request&);
template Explanation explain_decision(const ConvProblem&, Request);
template Explanation explain_decision(const MatmulProblem&, Request);
template Tuning tune_problem(const ConvProblem&, const Request&, bool);
template Tuning tune_problem(const MatmulProblem&, const Request&, bool);
template Decision decide_within(const ConvProblem&, const Request&, const Shortage&);
template Decision decide_within(const MatmulProblem&, const Request&, const Shortage&);

}  // namespace faltung
