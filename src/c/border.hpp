// Declares the border of the C interface, where exceptions become status codes.
#pragma once

#include "core/function_ref.hpp"
#include "faltung/explain.hpp"
#include "faltung/faltung.h"

struct faltung_explanation {
  faltung::Explanation fields;
  std::string text;
};

namespace faltung::c {

/// Runs `body`. If that throws, it keeps the message for faltung_last_error().
faltung_status guarded(FunctionRef<void()> body) noexcept;

faltung_explanation* new_explanation(const Explanation& explanation);

}  // namespace faltung::c
