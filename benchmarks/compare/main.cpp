// Races two builds of libfaltung in one process, on the problem lines of standard input.
//
//   faltung_compare OLD.so NEW.so [SECONDS]
//
// On a shared machine a time drifts by tens of percent within seconds, but hardly within some
// milliseconds. So the builds take turns in rounds of about a millisecond, and only the ratios of
// neighbouring rounds count. Those are grouped into heats, each with its own layers and its own
// copies of the libraries: where code and packed weights happen to lie can change a time by several
// percent, and that is noise too. The result is the median of the heats' medians, with an interval
// that holds it at 99% confidence whatever their distribution.
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <regex>

#include "build.hpp"

namespace faltung::compare {
namespace {

using Clock = std::chrono::steady_clock;
using Pair = std::array<Build, 2>;  ///< The old build comes first.
using Calls = std::array<std::function<void()>, 2>;

/// The 5th and the 17th of 21 sorted values enclose their true median with a chance of 99.3%.
constexpr int heats = 21;
constexpr int outer_heats = 4;

/// A round lasts so long, unless one call takes longer.
constexpr double round_seconds = 1e-3;

/// A build's threads spin for 0.2 ms after a call. Each round begins with calls that are not timed,
/// for at least this long, so that the other build's threads have gone to sleep.
constexpr double lead_seconds = 0.3e-3;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Makes calls for at least so long, and returns the time of one.
double time_calls(const std::function<void()>& call, double seconds) {
  const Clock::time_point start = Clock::now();
  for (int count = 1;; ++count) {
    call();
    if (const double elapsed = seconds_since(start); elapsed >= seconds) return elapsed / count;
  }
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Returns the new build's speed over the old one's, and lowers `best` to each one's least time.
/// The order within a group of rounds is old, new, new, old, which cancels a steady drift.
double run_heat(const Calls& calls, double seconds, std::array<double, 2>& best) {
  std::vector<double> ratios;
  for (const Clock::time_point start = Clock::now();
       ratios.empty() || seconds_since(start) < seconds;) {
    for (const int first : {0, 1}) {
      std::array<double, 2> times{};
      for (const int build : {first, 1 - first}) {
        time_calls(calls[build], lead_seconds);
        times[build] = time_calls(calls[build], round_seconds);
        best[build] = std::min(best[build], times[build]);
      }
      ratios.push_back(times[0] / times[1]);
    }
  }
  return median_of(ratios);
}

/// Prints a line for the problem, and returns the ratio of the speeds.
double race(const std::vector<Pair>& pairs, const std::string& line, double seconds) {
  const Workload workload(line);
  std::array<double, 2> best = {HUGE_VAL, HUGE_VAL};
  std::vector<double> ratios;
  bool same_bits = true;
  for (int heat = 0; heat < heats; ++heat) {
    Calls calls;
    std::array<std::string, 2> results;
    for (const int build : {heat % 2, 1 - heat % 2}) {
      calls[build] = workload.bind(pairs[heat][build]);
      results[build] = workload.result_of(calls[build]);
    }
    same_bits = same_bits && results[0] == results[1];
    ratios.push_back(run_heat(calls, seconds / heats, best));
  }
  std::ranges::sort(ratios);
  const double low = ratios[outer_heats];
  const double high = ratios[heats - 1 - outer_heats];
  std::printf("%.3f  %.3f-%.3f  %-7s %9.4g %9.4g  %-6s %s\n", median_of(ratios), low, high,
              low > 1    ? "faster"
              : high < 1 ? "slower"
                         : "even",
              1e3 * best[0], 1e3 * best[1], same_bits ? "same" : "differ", line.c_str());
  (void)std::fflush(stdout);
  return median_of(ratios);
}

void race_all(const std::vector<std::string>& arguments) {
  if (arguments.size() != 2 && arguments.size() != 3)
    fail("usage: faltung_compare OLD.so NEW.so [SECONDS] < PROBLEM-LINES");
  std::vector<Pair> pairs;
  while (pairs.size() < heats) pairs.push_back({Build(arguments[0]), Build(arguments[1])});
  const double seconds = arguments.size() == 3 ? std::stod(arguments[2]) : 3;
  std::printf("speed  99%% within   verdict    old ms    new ms  bits   problem\n");
  const std::regex start_of_problem(" (conv|conv_transpose|conv_grad_weight|matmul) [^ ]+ [a-z]+=");
  double logarithms = 0;
  int problems = 0;
  for (std::string line; std::getline(std::cin, line);) {
    if (trimmed(line).empty()) continue;
    // `faltung bench --list` puts a row's suite and name before its line.
    if (std::smatch found; std::regex_search(line, found, start_of_problem))
      line.erase(0, found.position(1));
    logarithms += std::log(race(pairs, line, seconds));
    ++problems;
  }
  if (problems == 0) fail("standard input has no problem line");
  std::printf("%.3f  is the geometric mean\n", std::exp(logarithms / problems));
}

}  // namespace
}  // namespace faltung::compare

int main(int count, char** arguments) {
  try {
    faltung::compare::race_all({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::cerr << "faltung_compare: " << error.what() << '\n';
    return 1;
  }
}
