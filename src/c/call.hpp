// A Call puts a faltung_call in force: while it lives, this thread uses the call's options, scratch
// and threads.
#pragma once

#include <optional>
#include <string_view>

#include "core/function_ref.hpp"
#include "faltung/array.hpp"
#include "faltung/explain.hpp"
#include "faltung/faltung.h"
#include "faltung/fused.hpp"
#include "faltung/options.hpp"
#include "runtime/host_threads.hpp"

namespace faltung::c {

class Call final : private Executor {
 public:
  Call(const faltung_call* call, const faltung_array* out);

  /// Starts the call of a model, which has no `out` and refuses the fields that concern one.
  explicit Call(const faltung_call* call);

  const MutableView& out() const { return out_; }
  Blend blend() const { return {given_.alpha, given_.beta}; }
  std::optional<View> residual() const;

  /// Returns an operand's view. Its pointer may be null if the call only explains, or alpha is 0.
  View operand(std::string_view name, const faltung_array* array) const;

  /// Calls `compute` or, if the caller asks for an explanation, stores what `explain` says.
  void deliver(FunctionRef<void()> compute, FunctionRef<Explanation()> explain) const;

 private:
  void start();
  void enter();
  void run(int workers, FunctionRef<void(int)> body) override;

  faltung_call given_;
  MutableView out_;
  Options options_;
  std::optional<ScopedOptions> scope_;
  std::optional<ScopedLoan> loan_;
};

}  // namespace faltung::c
