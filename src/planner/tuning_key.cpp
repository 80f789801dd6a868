// Splits a problem line into the sizes that may vary and the rest, and measures how far two sets of
// sizes are apart.
#include "planner/tuning_key.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.hpp"

namespace faltung {
namespace {

// Problems share a result if each size, and the product of all, differ by at most these ratios.
// Wider bounds mean fewer measurements, and more results used where another algorithm would have
// won.
constexpr double max_size_ratio = 1.5;
constexpr double max_work_ratio = 2;

std::optional<std::vector<Index>> numbers_in(std::string_view text, char separator) {
  std::vector<Index> numbers;
  for (const std::string_view word : split(text, separator)) {
    const char* const end = word.data() + word.size();
    const auto result = std::from_chars(word.data(), end, numbers.emplace_back());
    if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  }
  return numbers;
}

}  // namespace

std::optional<TuningKey> TuningKey::of(std::string_view line) {
  if (!line.starts_with("conv") && !line.starts_with("matmul ")) return std::nullopt;
  TuningKey parsed;
  for (const std::string_view word : split(line, ' ')) {
    const std::string_view key = word.substr(0, word.find('='));
    const std::string_view value = word.substr(std::min(word.size(), key.size() + 1));
    // pool_mode and output_padding follow from whether a size is even, so they do not count.
    if (word.empty() || key == "pool_mode" || key == "output_padding") continue;
    if (key == "batch" || key == "size" || key == "m" || key == "k" || key == "n") {
      const auto sizes = numbers_in(value, 'x');
      if (!sizes) return std::nullopt;
      for (const Index size : *sizes)
        parsed.sizes.push_back(std::log(static_cast<double>(std::max<Index>(size, 1))));
      parsed.family += concat(key, '=', sizes->size(), ' ');
    } else if (const auto strides = numbers_in(value, ','); strides && strides->size() > 1) {
      // Strides grow with the sizes. What matters is which axis is contiguous.
      parsed.family += concat(key, '@', std::ranges::find(*strides, 1) - strides->begin(), ' ');
    } else {
      parsed.family += concat(word, ' ');
    }
  }
  if (parsed.sizes.size() < 2) return std::nullopt;
  return parsed;
}

double TuningKey::distance(const TuningKey& other) const {
  double widest = 0;
  double total = 0;
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    widest = std::max(widest, std::abs(sizes[at] - other.sizes[at]));
    total += sizes[at] - other.sizes[at];
  }
  return std::max(widest / std::log(max_size_ratio), std::abs(total) / std::log(max_work_ratio));
}

}  // namespace faltung
