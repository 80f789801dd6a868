// Keeps a layer's copies of its arrays, and a small cache of its packed weights.
#include "api/prepared.hpp"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <utility>

#include "api/views.hpp"
#include "core/text.hpp"
#include "runtime/lock.hpp"
#include "runtime/memory.hpp"

namespace faltung {
namespace {

std::atomic<std::size_t> total_bytes = 0;

/// A layer may keep so many packed forms beyond one for each reader. More would cost memory, and
/// fewer would make calls of changing sizes pack again.
constexpr std::size_t spare_forms = 3;

std::size_t bytes_of(const View& view) {
  return static_cast<std::size_t>(count_elements("the weight", view.shape) * size_of(view.dtype));
}

/// Returns a dense copy and its owner. On the CPU the copy bypasses the pool, so that its memory is
/// freed with its layer.
std::pair<View, std::shared_ptr<const void>> copy_of(const View& weight) {
  if (weight.location.is_gpu()) {
    const auto copy = std::make_shared<Array>(Array::copy_of(weight));
    return {*copy, copy};
  }
  check_view("weight", weight, "weight", weight);
  if (weight.data == nullptr && bytes_of(weight) > 0) fail("the weight has a null pointer");
  const std::shared_ptr<void> memory = allocate_once(bytes_of(weight), "a layer's weight");
  const MutableView copy(memory.get(), weight.dtype, weight.shape, dense_strides(weight.shape));
  copy_elements(weight, copy);
  return {View(copy.data, copy.dtype, copy.shape, copy.strides), memory};
}

}  // namespace

Prepared::Prepared(const View& weight, Bias& bias, Scale& scale) : copied_bytes_(bytes_of(weight)) {
  std::tie(weight_, owner_) = copy_of(weight);
  for (const auto& [values, copy] : {std::pair(&bias, &bias_), std::pair(&scale, &scale_)}) {
    const View* given = std::get_if<View>(values);
    if (given == nullptr) continue;
    copied_bytes_ += bytes_of(*given);
    *copy = Array::copy_of(*given);
    *values = View(*copy);
  }
  total_bytes += copied_bytes_;
}

Prepared::Prepared(const View& weight, std::shared_ptr<const void> owner)
    : weight_(weight), owner_(std::move(owner)) {}

void Prepared::add_reader() {
  const auto lock = lock_object(this);
  readers_ = std::min(readers_ + 1, most_forms - spare_forms);
}

bool Prepared::has_too_many_forms() const {
  constexpr std::size_t small_bytes = 16 << 20;
  const std::size_t count = forms_.items().size();
  return count > readers_ &&
         (count > readers_ + spare_forms ||
          packed_bytes() > std::max(small_bytes, spare_forms * bytes_of(weight_)));
}

std::size_t Prepared::packed_bytes() const {
  std::size_t bytes = 0;
  for (const auto& form : forms_.items()) bytes += form.entry.packing.bytes;
  return bytes;
}

Prepared::~Prepared() { total_bytes -= held_bytes(); }

std::shared_ptr<const void> Prepared::packed_for(const Plan& plan) {
  const Packing& packing = plan.summary().packing;
  if (packing.bytes == 0) return nullptr;
  const auto find = [&]() -> std::shared_ptr<const void> {
    const Form* form = forms_.find(0, [&](const Form& one) { return one.packing == packing; });
    return form != nullptr ? form->data : nullptr;
  };
  if (const auto lock = lock_object(this); auto known = find()) return known;

  const std::shared_ptr<void> data = allocate_once(packing.bytes, "packed weights");
  plan.pack(weight_.data, data.get());
  LruCache<Form>::Dropped dropped;
  const auto lock = lock_object(this);
  if (auto meanwhile = find()) return meanwhile;
  forms_.insert(0, {packing, data}, dropped);
  total_bytes += packing.bytes;
  while (has_too_many_forms()) forms_.drop_oldest(dropped);
  for (const auto& form : dropped) total_bytes -= form.entry.packing.bytes;
  return data;
}

std::size_t Prepared::held_bytes() const {
  const auto lock = lock_object(this);
  return copied_bytes_ + packed_bytes();
}

std::size_t Prepared::all_held_bytes() { return total_bytes; }

}  // namespace faltung
