// The race. The candidates take short turns, round after round, so that a busy machine slows all of
// them alike, and those that fall far behind are dropped.
#include "planner/race.hpp"

#include <algorithm>
#include <cmath>

#include "faltung/errors.hpp"
#include "runtime/gpu.hpp"
#include "runtime/host_threads.hpp"
#include "runtime/memory.hpp"

namespace faltung {
namespace {

using Seconds = std::chrono::duration<double>;

/// More rounds tell a smaller gain from the noise, and make tuning slower.
constexpr std::size_t max_rounds = 11;

/// A turn lasts about so long. Many short turns share a busy moment more evenly than a few long
/// ones.
constexpr double turn_seconds = 1e-3;

/// A gain below this is not worth a change, however steady.
constexpr double min_gain = 1.03;

/// Fewer than four rounds do not show the noise, so a gain must then be larger.
constexpr double min_gain_after_few_rounds = 1.2;

// An entrant is dropped if it takes so many times as long as the best. The better the evidence, the
// smaller the margin.
constexpr double margin_of_first_call = 5;
constexpr double margin_after_two_rounds = 1.6;

/// Packing cannot be stopped, so it is not begun unless it would end in time at this rate.
constexpr double packed_bytes_per_second = 5e8;

/// The caller's arrays are as large again, so the copies take at most this share of the memory.
constexpr double memory_share = 0.25;

double quantile(std::vector<double> values, std::size_t quarters) {
  std::sort(values.begin(), values.end());
  return values[(values.size() - 1) * quarters / 4];
}

double median(const std::vector<double>& values) { return quantile(values, 2); }

template <class Clock>
typename Clock::time_point after(double seconds) {
  return Clock::now() + std::chrono::duration_cast<typename Clock::duration>(Seconds(seconds));
}

/// Returns the mean time of one call. Work that is queued cannot be stopped, so there is no
/// deadline.
double time_on_gpu(const Plan& plan, const Operands& operands, Index calls, const Gpu& gpu) {
  const std::size_t bytes = plan.summary().workspace_bytes;
  const std::shared_ptr<void> workspace = allocate_on_gpu(gpu, bytes);
  const Context context = {.workspace = {static_cast<std::byte*>(workspace.get()), bytes},
                           .stream = current_stream()};
  const auto queue = [&] {
    for (Index call = 0; call < calls; ++call) plan.run(operands, context);
  };
  return gpu_library().driver.time(context.stream, queue) / static_cast<double>(calls);
}

}  // namespace

bool clearly_beats(std::span<const double> challenger, std::span<const double> incumbent) {
  std::vector<double> gains;
  for (std::size_t round = 0; round < std::min(challenger.size(), incumbent.size()); ++round) {
    gains.push_back(incumbent[round] / challenger[round]);
  }
  // The challenger has to be ahead in three rounds of four.
  return !gains.empty() &&
         quantile(gains, 1) > (gains.size() < 4 ? min_gain_after_few_rounds : min_gain);
}

Race::Race(const Request& request)
    : request_(request),
      deadline_(after<Clock>(request.tune_seconds)),
      cancellation_(request.interrupt_check, deadline_) {}

void Race::run(const SampleOperands::Shape& shape, std::span<const Answer> answers,
               double max_cost_ratio) {
  const Gpu* gpu = request_.resources.gpu;
  const std::size_t memory = gpu != nullptr ? gpu->memory_bytes : usable_memory();
  spare_bytes_ = memory_share * static_cast<double>(memory) - shape.bytes();
  if (spare_bytes_ < 0) return;
  try {
    const SampleOperands samples(shape, &cancellation_, gpu);
    for (const Answer& answer : answers) {
      if (answer.cost() > max_cost_ratio * answers[0].cost()) break;
      if (!enter(*answer.bid(), samples.operands()) && entrants_.empty()) break;
    }
    run_rounds(samples.operands());
  } catch (const std::bad_alloc&) {
    lacked_memory_ = true;
  }
  if (cancellation_.interrupted()) throw Interrupted();
}

bool Race::enter(const Bid& bid, const Operands& operands) try {
  if (cancellation_.poll()) return false;
  Entrant entrant = {bid.accept()};
  if (const std::size_t bytes = entrant.choice.summary().packing.bytes; bytes > 0) {
    const auto size = static_cast<double>(bytes);
    if (size > std::min(spare_bytes_, packed_bytes_per_second * seconds_left())) return false;
    spare_bytes_ -= size;
    entrant.packed = allocate(bytes, "packed weights");
    entrant.choice.plan->pack(operands.weight, entrant.packed.get());
  }
  // The first call touches fresh pages and wakes the threads, so it gets so many seconds more.
  constexpr double allowance = 0.02;
  double time_limit = seconds_left();
  for (const Entrant& other : entrants_)
    time_limit = std::min(time_limit, allowance + margin_of_first_call * other.seconds[0]);
  const std::optional<double> first = time(entrant, operands, 1, after<Clock>(time_limit));
  if (!first) return false;
  entrant.seconds = {*first};
  entrants_.push_back(std::move(entrant));
  return true;
} catch (const std::bad_alloc&) {
  lacked_memory_ = true;
  return false;
} catch (const LaunchRefused&) {
  return false;
}

void Race::run_rounds(const Operands& operands) {
  for (std::size_t round = 0; round < max_rounds; ++round) {
    // A round counts only if it is whole.
    std::vector<double> times(entrants_.size(), any_cost);
    for (std::size_t at = 0; at < entrants_.size(); ++at) {
      const Entrant& entrant = entrants_[at];
      if (!entrant.running) continue;
      const double expected = std::ranges::min(entrant.seconds);
      const auto calls = static_cast<Index>(std::ceil(turn_seconds / std::max(expected, 1e-7)));
      // The previous entrant has filled the caches, so a short call warms them up first.
      if (expected < 5 * turn_seconds) time(entrant, operands, 1, deadline_);
      const std::optional<double> seconds = time(entrant, operands, calls, deadline_);
      if (!seconds) return;
      times[at] = *seconds;
    }
    double best = any_cost;
    for (std::size_t at = 0; at < entrants_.size(); ++at) {
      if (!entrants_[at].running) continue;
      if (round == 0) entrants_[at].seconds.clear();  // The first call's time was only a stand-in.
      entrants_[at].seconds.push_back(times[at]);
      best = std::min(best, std::ranges::min(entrants_[at].seconds));
    }
    if (round == 0) continue;
    for (Entrant& entrant : entrants_) {
      entrant.running =
          entrant.running && std::ranges::min(entrant.seconds) < margin_after_two_rounds * best;
    }
    if (std::ranges::count(entrants_, true, &Entrant::running) < 2) return;
  }
}

std::optional<double> Race::time(const Entrant& entrant, Operands operands, Index calls,
                                 Clock::time_point deadline) {
  if (cancellation_.poll()) return std::nullopt;
  const Resources& resources = request_.resources;
  if (resources.gpu != nullptr)
    return time_on_gpu(*entrant.choice.plan, operands, calls, *resources.gpu);
  const Workspace workspace(entrant.choice.summary().workspace_bytes, resources.workspace_limit);
  Cancellation cancellation(request_.interrupt_check, deadline);
  const Context context = {.workspace = workspace.bytes(),
                           .executor = &current_executor(),
                           .cancellation = entrant.choice.is_long() ? &cancellation : nullptr,
                           .flush_subnormals = resources.accuracy == Accuracy::fast};
  operands.packed = entrant.packed.get();
  const Clock::time_point start = Clock::now();
  for (Index call = 0; call < calls; ++call) entrant.choice.plan->run(operands, context);
  const double seconds = Seconds(Clock::now() - start).count();
  if (cancellation.interrupted()) throw Interrupted();
  if (cancellation.requested()) return std::nullopt;
  return seconds / static_cast<double>(calls);
}

double Race::seconds_left() const { return Seconds(deadline_ - Clock::now()).count(); }

std::vector<Timing> Race::timings() const {
  std::vector<Timing> all;
  all.reserve(entrants_.size());
  for (const Entrant& entrant : entrants_) {
    all.push_back({std::string(entrant.choice.algorithm), median(entrant.seconds)});
  }
  return all;
}

std::string_view Race::winner() const {
  const Entrant& incumbent = entrants_.front();
  const Entrant* best = &incumbent;
  for (const Entrant& entrant : entrants_) {
    if (!clearly_beats(entrant.seconds, incumbent.seconds)) continue;
    if (best == &incumbent || median(entrant.seconds) < median(best->seconds)) best = &entrant;
  }
  return best->choice.algorithm;
}

}  // namespace faltung
