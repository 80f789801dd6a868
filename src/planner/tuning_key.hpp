// Which problems may share a tuning result: those that differ only, and only a little, in the sizes
// that vary from call to call. It reads the problem's line, which is all that the file holds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace faltung {

struct TuningKey {
  std::string family;         ///< All that must be equal.
  std::vector<double> sizes;  ///< The batch and the image, or the product's sizes, as logarithms.

  /// None if it is no problem's line.
  static std::optional<TuningKey> of(std::string_view line);

  /// 0 for equal sizes, and up to 1 for those that are near enough. For one family only.
  double distance(const TuningKey& other) const;
};

}  // namespace faltung
