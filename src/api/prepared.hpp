// What a layer owns: its weight and bias, and the weight in the forms that its plans ask for.
#pragma once

#include <memory>
#include <vector>

#include "core/plan.hpp"
#include "faltung/fused.hpp"

namespace faltung {

/// Any thread may call it.
class Prepared {
 public:
  /// Copies both, and points `bias` at its copy.
  Prepared(const View& weight, Bias& bias);
  /// Shares a weight that its owner keeps alive, and that never changes.
  Prepared(const View& weight, std::shared_ptr<const void> owner);
  ~Prepared();
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;

  const View& weight() const { return weight_; }

  /// Packs on the first request for a form.
  std::shared_ptr<const void> packed_for(const Plan& plan);

  /// Of the copies and the packed forms: this layer's, and all layers'.
  std::size_t held_bytes() const;
  static std::size_t all_held_bytes();

 private:
  /// Layouts and image sizes can ask for different forms. With more, the one unused for longest
  /// goes.
  static constexpr std::size_t most_forms = 4;

  struct Form {
    Packing packing;
    std::shared_ptr<const void> data;
  };

  View weight_;
  std::shared_ptr<const void> owner_;
  Array bias_;
  std::size_t copied_bytes_ = 0;
  std::vector<Form> forms_;  ///< The one used last is last.
};

}  // namespace faltung
