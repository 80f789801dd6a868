// Declares what a layer owns: its weight, bias and scale, and the weight packed in the forms that
// its plans ask for.
#pragma once

#include <memory>

#include "core/lru_cache.hpp"
#include "core/plan.hpp"
#include "faltung/fused.hpp"

namespace faltung {

/// The arrays of one layer. Any thread may call its methods.
class Prepared {
 public:
  /// Copies the weight, the bias and the scale, and points `bias` and `scale` at their copies.
  Prepared(const View& weight, Bias& bias, Scale& scale);
  /// Shares a weight that its owner keeps alive, and that never changes.
  Prepared(const View& weight, std::shared_ptr<const void> owner);
  ~Prepared();
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;

  const View& weight() const { return weight_; }

  /// Makes room for one more form, since each node of a network that reads the weight may want
  /// its own in the same run.
  void add_reader();

  /// Returns the weight in the form that the plan reads, or null if the plan needs none. The first
  /// request for a form packs it.
  std::shared_ptr<const void> packed_for(const Plan& plan);

  /// Returns the size of this layer's copies and packed forms.
  std::size_t held_bytes() const;
  /// Returns the sum of held_bytes() over all layers.
  static std::size_t all_held_bytes();

 private:
  static constexpr std::size_t most_forms = 16;

  struct Form {
    Packing packing;
    std::shared_ptr<const void> data;
  };

  /// Layouts and image sizes can ask for different forms. Each reader may keep one. A few more stay
  /// if all are small, or take no more than three times the weight.
  bool has_too_many_forms() const;
  std::size_t packed_bytes() const;

  View weight_;
  std::shared_ptr<const void> owner_;
  Array bias_;
  Array scale_;
  std::size_t copied_bytes_ = 0;
  LruCache<Form> forms_{most_forms + 1};
  std::size_t readers_ = 1;
};

}  // namespace faltung
