// Keeps a layer's copies of its arrays, and a small cache of its packed weights.
#include "api/prepared.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "api/views.hpp"
#include "core/text.hpp"
#include "runtime/float_mode.hpp"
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

/// Returns a dense copy. On the CPU the copy bypasses the pool, so that its memory is
/// freed with its layer.
OwnedView copy_of(const View& weight) {
  if (weight.location.is_gpu()) {
    const auto copy = std::make_shared<Array>(Array::copy_of(weight));
    return {*copy, copy};
  }
  check_form("weight", weight);
  if (weight.data == nullptr && bytes_of(weight) > 0) fail("the weight has a null pointer");
  const std::shared_ptr<void> memory = allocate_once(bytes_of(weight), "a layer's weight");
  const MutableView copy(memory.get(), weight.dtype, weight.shape, dense_strides(weight.shape));
  copy_elements(weight, copy);
  return {View(copy.data, copy.dtype, copy.shape, copy.strides), memory};
}

/// Runs the work in the default mode of arithmetic, in which scaling a weight loses none of its
/// bits.
template <class Work>
void with_subnormals(const Work& work) {
  const FloatModeScope scope;
  scope.outer().for_kernels(false).apply();
  work();
}

}  // namespace

Prepared::Prepared(const View& weight, Bias& bias, Scale& scale)
    : Prepared(copy_of(weight), false) {
  std::size_t bytes = bytes_of(weight);
  for (const auto& [values, copy] : {std::pair(&bias, &bias_), std::pair(&scale, &scale_)}) {
    const View* given = std::get_if<View>(values);
    if (given == nullptr) continue;
    bytes += bytes_of(*given);
    *copy = Array::copy_of(*given);
    *values = View(*copy);
  }
  total_bytes += copied_bytes_ = bytes;
  readers_ = 1;
}

Prepared::Prepared(OwnedView weight, bool may_release)
    : weight_(weight.view), owner_(std::move(weight.owner)), keeps_weight_(!may_release) {}

OwnedView Prepared::find_weight() const {
  OwnedView found = {weight_, owner_ ? owner_ : released_.lock()};
  if (!found.owner) found.view.data = nullptr;
  return found;
}

OwnedView Prepared::held_weight() const {
  const auto lock = lock_object(this);
  return find_weight();
}

OwnedView Prepared::weight() const {
  OwnedView found;
  Form form;
  {
    const auto lock = lock_object(this);
    found = find_weight();
    if (found.owner) return found;
    form = forms_.items().back().entry;
  }
  const std::shared_ptr<void> memory = allocate_once(bytes_of(found.view), "a layer's weight");
  with_subnormals([&] { form.plan->unpack(form.data.get(), memory.get()); });
  found.view.data = memory.get();
  return {found.view, memory};
}

const void* Prepared::weight_for(const Plan& plan) {
  if (keeps_weight_) return weight_.data;
  if (plan.can_unpack()) return nullptr;
  const OwnedView found = weight();
  const auto lock = lock_object(this);
  if (!keeps_weight_) {
    weight_.data = found.view.data;
    owner_ = found.owner;
    keeps_weight_ = true;
  }
  return weight_.data;
}

void Prepared::add_readers(int count) {
  const auto lock = lock_object(this);
  readers_ += count;
}

bool Prepared::has_too_many_forms() const {
  constexpr std::size_t small_bytes = 16 << 20;
  const std::size_t count = forms_.items().size();
  const auto readers = std::clamp<std::size_t>(readers_, 1, most_forms - spare_forms);
  return count > readers &&
         (count > readers + spare_forms ||
          packed_bytes() > std::max(small_bytes, spare_forms * bytes_of(weight_)));
}

std::size_t Prepared::packed_bytes() const {
  std::size_t bytes = 0;
  for (const auto& form : forms_.items()) bytes += form.entry.packing().bytes;
  return bytes;
}

Prepared::~Prepared() { total_bytes -= held_bytes(); }

std::shared_ptr<const void> Prepared::packed_for(const PlanPtr& plan) {
  const Packing& packing = plan->summary().packing;
  if (packing.bytes == 0) return nullptr;
  const auto find = [&]() -> std::shared_ptr<const void> {
    const Form* form = forms_.find(0, [&](const Form& one) { return one.packing() == packing; });
    return form != nullptr ? form->data : nullptr;
  };
  if (const auto lock = lock_object(this); auto known = find()) return known;

  const OwnedView source = weight();
  const std::shared_ptr<void> data = allocate_once(packing.bytes, "packed weights");
  with_subnormals([&] { plan->pack(source.view.data, data.get()); });
  LruCache<Form>::Dropped dropped;
  const auto lock = lock_object(this);
  if (auto meanwhile = find()) return meanwhile;
  forms_.insert(0, {plan, data}, dropped);
  total_bytes += packing.bytes;
  while (has_too_many_forms()) forms_.drop_oldest(dropped);
  for (const auto& form : dropped) total_bytes -= form.entry.packing().bytes;
  if (owner_ && !keeps_weight_) released_ = std::exchange(owner_, nullptr);
  return data;
}

std::size_t Prepared::held_bytes() const {
  const auto lock = lock_object(this);
  return copied_bytes_ + packed_bytes();
}

std::size_t Prepared::all_held_bytes() { return total_bytes; }

}  // namespace faltung
