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

  const Array& weight() const { return weight_; }

  /// Packs on the first request for a form.
  std::shared_ptr<const void> packed_for(const Plan& plan);

 private:
  /// Layouts and image sizes can ask for different forms. The oldest goes when there are more.
  static constexpr std::size_t most_forms = 3;

  struct Form {
    Packing packing;
    std::shared_ptr<const void> data;
  };

  Array weight_;
  Array bias_;
  std::vector<Form> forms_;
};

}  // namespace faltung
