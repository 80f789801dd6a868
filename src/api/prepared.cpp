#include "api/prepared.hpp"

#include <algorithm>
#include <atomic>

#include "api/views.hpp"
#include "runtime/lock.hpp"
#include "runtime/memory.hpp"

namespace faltung {
namespace {

std::atomic<std::size_t> total_bytes = 0;

std::size_t bytes_of(const View& view) {
  return static_cast<std::size_t>(count_elements("the weight", view.shape) * size_of(view.dtype));
}

}  // namespace

Prepared::Prepared(const View& weight, Bias& bias) : copied_bytes_(bytes_of(weight)) {
  const auto copy = std::make_shared<Array>(Array::copy_of(weight));
  weight_ = *copy;
  owner_ = copy;
  if (const View* given = std::get_if<View>(&bias)) {
    copied_bytes_ += bytes_of(*given);
    bias_ = Array::copy_of(*given);
    bias = View(bias_);
  }
  forms_.reserve(most_forms);
  total_bytes += copied_bytes_;
}

Prepared::Prepared(const View& weight, std::shared_ptr<const void> owner)
    : weight_(weight), owner_(std::move(owner)) {
  forms_.reserve(most_forms);
}

Prepared::~Prepared() { total_bytes -= held_bytes(); }

std::shared_ptr<const void> Prepared::packed_for(const Plan& plan) {
  const Packing& packing = plan.summary().packing;
  if (packing.bytes == 0) return nullptr;
  const auto find = [&]() -> std::shared_ptr<const void> {
    const auto form = std::ranges::find(forms_, packing, &Form::packing);
    if (form == forms_.end()) return nullptr;
    std::rotate(form, form + 1, forms_.end());
    return forms_.back().data;
  };
  if (const auto lock = lock_shared_state(); auto known = find()) return known;

  // It is kept for long, so it should not take a much larger block.
  const std::shared_ptr<void> data =
      allocate(packing.bytes, "packed weights", packing.bytes / 4 * 5);
  plan.pack(weight_.data, data.get());
  Form dropped;  // Freed after the lock is let go.
  const auto lock = lock_shared_state();
  if (auto meanwhile = find()) return meanwhile;
  if (forms_.size() == most_forms) {
    dropped = std::move(forms_.front());
    forms_.erase(forms_.begin());
    total_bytes -= dropped.packing.bytes;
  }
  forms_.push_back({packing, data});
  total_bytes += packing.bytes;
  return data;
}

std::size_t Prepared::held_bytes() const {
  const auto lock = lock_shared_state();
  std::size_t bytes = copied_bytes_;
  for (const Form& form : forms_) bytes += form.packing.bytes;
  return bytes;
}

std::size_t Prepared::all_held_bytes() { return total_bytes; }

}  // namespace faltung
