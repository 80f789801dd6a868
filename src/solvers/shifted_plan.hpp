// A plan that hands all of its work to another, whose weight starts at a different tap. That serves
// a kernel which has been trimmed or reversed.
#pragma once

#include <string>
#include <utility>

#include "core/text.hpp"
#include "solvers/operands.hpp"

namespace faltung {

class ShiftedPlan final : public Plan {
 public:
  /// `part` is the plan for `rest`, whose weight starts `first_tap` elements into the caller's.
  /// `preface` goes before the part's description.
  ShiftedPlan(PlanPtr part, const ConvProblem& rest, Index first_tap, std::string preface)
      : part_(std::move(part)),
        weight_type_(rest.types.weight),
        first_tap_(first_tap),
        preface_(std::move(preface)) {
    const auto& [z, y, x] = rest.axes;
    summary_ = part_->summary();
    summary_.packing.form +=
        concat(" from ", first_tap, ' ', z.kernel, ' ', y.kernel, ' ', x.kernel);
  }

  std::string describe() const override { return preface_ + part_->describe(); }

  void pack(const void* weight, void* packed) const override {
    part_->pack((Source(weight, weight_type_) + first_tap_).data, packed);
  }

  void run(const Operands& given, const Context& context) const override {
    Operands operands = given;
    operands.weight = (Source(given.weight, weight_type_) + first_tap_).data;
    part_->run(operands, context);
  }

 private:
  PlanPtr part_;
  DType weight_type_;
  Index first_tap_;
  std::string preface_;
};

}  // namespace faltung
