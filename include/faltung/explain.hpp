// What a call does and why, and the one line that names its problem.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace faltung {

/// One algorithm's answer to a problem.
struct Candidate {
  std::string algorithm;  ///< Options::algorithm accepts this name.

  /// If the algorithm cannot run the problem, this says why, and the numbers below are 0.
  std::optional<std::string> refused;

  double cost = 0;  ///< The estimated cycles on one core, or nanoseconds on a GPU.
  std::size_t workspace_bytes = 0;
};

struct Explanation {
  std::string problem;  ///< The canonical problem as one line; explain() and tune() read it.
  std::string algorithm;
  /// This says what chose the algorithm: "model", "tuning" or "forced"; or "shortage" if a GPU
  /// lacks the memory for the first choice.
  std::string basis = "model";
  std::string details;         ///< This describes the algorithm's blocking, for people to read.
  std::string device = "cpu";  ///< A GPU is named as in "cuda:0".
  std::string isa;             ///< The instruction set, or a GPU's architecture, such as "sm_90".
  int threads = 1;
  std::size_t workspace_bytes = 0;  ///< The scratch memory of all threads together.

  /// The size of the packed weights that a layer keeps for this plan.
  std::size_t packed_bytes = 0;

  /// Every algorithm is listed, the cheapest first and refusals last.
  std::vector<Candidate> candidates;
};

/// Returns what a call of the problem with this line would do. It also takes a whole line of the
/// FALTUNG_VERBOSE log. Throws a ValueError that names the word at fault.
///
///   conv f32 batch=2 in=3 out=64 size=224x224 kernel=7x7 stride=2 padding=3 bias=vector
///   matmul f32 batch=96 m=128 k=64 n=128 b=transposed
Explanation explain(std::string_view line);

/// Returns the explanation as a few lines of text and a table of the candidates.
std::string to_string(const Explanation& explanation);

}  // namespace faltung
