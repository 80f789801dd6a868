// Declares what a layer owns: its weight, bias and scale, and the weight packed in the forms that
// its plans ask for.
#pragma once

#include <atomic>
#include <memory>

#include "core/lru_cache.hpp"
#include "core/plan.hpp"
#include "faltung/fused.hpp"

namespace faltung {

struct OwnedView {
  View view;
  std::shared_ptr<const void> owner;
};

/// The arrays of one layer. Any thread may call its methods.
///
/// A network's layer may *release* its weight once it has a packed form that can be unpacked. It
/// restores the weight whenever that is needed, and keeps it for good once a plan cannot do
/// with a packed form alone.
class Prepared {
 public:
  /// Copies the weight, the bias and the scale, and points `bias` and `scale` at their copies.
  Prepared(const View& weight, Bias& bias, Scale& scale);

  /// Shares a weight that never changes. It has no readers yet. If it `may_release` the weight,
  /// that must have no gaps and no negative strides.
  Prepared(OwnedView weight, bool may_release);

  ~Prepared();
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;

  /// Returns the weight, which is unpacked if it has been released.
  OwnedView weight() const;

  /// Returns the weight if it is in memory now, and else a view without data or an owner.
  OwnedView held_weight() const;

  /// Counts nodes of networks that start or cease to read the weight. Each may want a form of its
  /// own in the same run.
  void add_readers(int count);

  /// Returns the weight's elements, which then last as long as the layer. It may return null if the
  /// plan does not read them.
  const void* weight_for(const Plan& plan);

  /// Returns the weight in the form that the plan reads, or null if the plan needs none. The first
  /// request for a form packs it. weight_for(plan) must have been called.
  std::shared_ptr<const void> packed_for(const PlanPtr& plan);

  /// Returns the size of this layer's copies and packed forms.
  std::size_t held_bytes() const;
  /// Returns the sum of held_bytes() over all layers.
  static std::size_t all_held_bytes();

 private:
  static constexpr std::size_t most_forms = 16;

  struct Form {
    PlanPtr plan;  ///< This plan has packed the form.
    std::shared_ptr<const void> data;

    const Packing& packing() const { return plan->summary().packing; }
  };

  /// Layouts and image sizes can ask for different forms. Each reader may keep one. A few more stay
  /// if all are small, or take no more than three times the weight.
  bool has_too_many_forms() const;
  std::size_t packed_bytes() const;

  /// Does what held_weight() does, for a caller that has the lock.
  OwnedView find_weight() const;

  View weight_;

  /// If it is null, there is a form, and every form can be unpacked.
  std::shared_ptr<const void> owner_;

  std::weak_ptr<const void> released_;  ///< Others may still hold a weight that was released.
  std::atomic<bool> keeps_weight_ = true;
  Array bias_;
  Array scale_;
  std::size_t copied_bytes_ = 0;
  LruCache<Form> forms_{most_forms + 1};
  int readers_ = 0;
};

}  // namespace faltung
