// Applies a faltung_call's options, scratch and scheduler to the calling thread.
#include "c/call.hpp"

#include "api/views.hpp"
#include "c/arguments.hpp"
#include "c/border.hpp"

namespace faltung::c {

Call::Call(const faltung_call* call, const faltung_array* out)
    : given_(read_struct<faltung_call>("call", call, FALTUNG_CALL_INIT)),
      out_(to_view("out", out)) {
  start();
}

Call::Call(const faltung_call* call)
    : given_(read_struct<faltung_call>("call", call, FALTUNG_CALL_INIT)) {
  if (given_.residual != nullptr || given_.alpha != 1 || given_.beta != 0 ||
      given_.explain != nullptr)
    fail("a model takes no residual, alpha, beta or explain");
  start();
}

void Call::start() {
  if (given_.options != nullptr) options_ = to_options(given_.options);
  if (given_.workspace == nullptr && given_.workspace_bytes > 0)
    fail("workspace_bytes is ", given_.workspace_bytes, " but workspace is NULL");
  if (reinterpret_cast<std::uintptr_t>(given_.workspace) % 64 != 0)
    fail("workspace is not aligned to 64 bytes");
  enter();
}

void Call::enter() {
  if (given_.options != nullptr) scope_.emplace(options_);
  loan_.emplace(given_.parallel_for != nullptr ? static_cast<Executor*>(this) : nullptr,
                std::span(static_cast<std::byte*>(given_.workspace), given_.workspace_bytes));
}

std::optional<View> Call::residual() const {
  if (given_.residual == nullptr) return std::nullopt;
  return to_view("residual", given_.residual);
}

View Call::operand(std::string_view name, const faltung_array* array) const {
  const View view = to_view(name, array);
  if (given_.explain == nullptr && given_.alpha != 0) check_pointer(name, view);
  return view;
}

void Call::deliver(FunctionRef<void()> compute, FunctionRef<Explanation()> explain) const {
  if (given_.explain == nullptr) return compute();
  *given_.explain = new_explanation(explain());
}

void Call::run(int workers, FunctionRef<void(int)> body) {
  // The caller's scheduler may run other calls on this thread meanwhile.
  loan_.reset();
  scope_.reset();
  given_.parallel_for(
      given_.parallel_user, workers,
      [](void* job, std::int32_t index) { (*static_cast<FunctionRef<void(int)>*>(job))(index); },
      &body);
  enter();
}

}  // namespace faltung::c
