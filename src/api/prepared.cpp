#include "api/prepared.hpp"

#include "runtime/lock.hpp"
#include "runtime/memory.hpp"

namespace faltung {

Prepared::Prepared(const View& weight, Bias& bias) : weight_(Array::copy_of(weight)) {
  if (const View* given = std::get_if<View>(&bias)) {
    bias_ = Array::copy_of(*given);
    bias = View(bias_);
  }
}

std::shared_ptr<const void> Prepared::packed_for(const Plan& plan) {
  const Packing& packing = plan.summary().packing;
  if (packing.bytes == 0) return nullptr;
  const auto find = [&]() -> std::shared_ptr<const void> {
    for (const Form& form : forms_) {
      if (form.packing == packing) return form.data;
    }
    return nullptr;
  };
  if (const auto lock = lock_shared_state(); auto known = find()) return known;

  const std::shared_ptr<void> data = allocate(packing.bytes);
  plan.pack(weight_.view().data, data.get());
  Form dropped;  // Freed after the lock is let go.
  const auto lock = lock_shared_state();
  if (auto meanwhile = find()) return meanwhile;
  if (forms_.size() == most_forms) {
    dropped = std::move(forms_.front());
    forms_.erase(forms_.begin());
  }
  forms_.push_back({packing, data});
  return data;
}

}  // namespace faltung
