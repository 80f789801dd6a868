// The part of calibrate.py that needs the planner's insides. Standard input has the rates on its
// first line, and then an instruction set and a problem on each. For each it writes one line, with
// an entry for every solver that bids:
//
//   faltung_rates time     name seconds;
//   faltung_rates slopes   name cost, and the cost's slope along each rate;
#include <array>
#include <bit>
#include <iostream>
#include <map>

#include "api/line_problem.hpp"
#include "api/settings.hpp"
#include "planner/race.hpp"
#include "solvers/rates.hpp"

namespace faltung {
namespace {

using RateList = std::array<double, sizeof(Rates) / sizeof(double)>;

template <class Problem>
void print_times(const Problem& problem, Request request) {
  request.tune_seconds = 0.6;
  Race race(request);
  race.run(SampleOperands::shape_of(problem), rank(problem, request.resources));
  for (const Timing& timing : race.timings())
    std::cout << timing.algorithm << ' ' << timing.seconds << ';';
}

template <class Problem>
void print_slopes(const Problem& problem, Resources resources) {
  const auto costs_at = [&](const RateList& list) {
    const auto rates = std::bit_cast<Rates>(list);
    resources.rates = &rates;
    std::map<std::string_view, double> costs;
    for (const Answer& answer : rank(problem, resources)) {
      if (answer.bid() != nullptr) costs[answer.algorithm] = answer.cost();
    }
    return costs;
  };
  constexpr double step = 1e-7;  // Too small to change a blocking.
  const auto start = std::bit_cast<RateList>(*resources.rates);
  const auto costs = costs_at(start);
  std::map<std::string_view, RateList> slopes;
  for (std::size_t at = 0; at < start.size(); ++at) {
    RateList moved = start;
    moved[at] += step;
    for (const auto& [name, cost] : costs_at(moved)) {
      if (costs.contains(name)) slopes[name][at] = (cost - costs.at(name)) / step;
    }
  }
  for (const auto& [name, cost] : costs) {
    std::cout << name << ' ' << cost;
    for (const double slope : slopes[name]) std::cout << ' ' << slope;
    std::cout << ';';
  }
}

void serve(std::string_view mode) {
  RateList list{};
  for (double& rate : list) std::cin >> rate;
  const auto rates = std::bit_cast<Rates>(list);
  std::string isa;
  for (std::string line; std::cin >> isa && std::getline(std::cin, line);) {
    const ScopedOptions scope({.isa = isa});
    Request request = current_settings().request;
    request.resources.rates = &rates;
    std::visit(
        [&](const auto& problem) {
          mode == "time" ? print_times(problem, request) : print_slopes(problem, request.resources);
        },
        LineProblem::of(line).problem);
    std::cout << '\n';
  }
}

}  // namespace
}  // namespace faltung

int main(int count, char** words) try {
  faltung::serve(count > 1 ? words[1] : "");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
