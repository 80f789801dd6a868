// Decides which problems may share a tuning result: those that differ only a little, and only in
// the sizes that vary from call to call. A key is read from the problem line, which is all that the
// file holds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace faltung {

struct TuningKey {
  std::string family;  ///< The parts of the line that must be equal.

  /// The logarithms of the batch and image sizes, or of the product's sizes.
  std::vector<double> sizes;

  /// Returns the key of a problem line, or nothing if the text is no such line.
  static std::optional<TuningKey> of(std::string_view line);

  /// Returns 0 for equal sizes, and at most 1 for sizes that are near enough to share a result.
  /// Both keys must be of one family.
  double distance(const TuningKey& other) const;
};

}  // namespace faltung
