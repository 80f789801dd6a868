// Sends warnings to the user's handler, or to standard error.
#include "runtime/warning.hpp"

#include <atomic>
#include <cstdio>

#include "core/text.hpp"
#include "faltung/errors.hpp"

namespace faltung {
namespace {

std::atomic<WarningHandler> handler = nullptr;

}  // namespace

WarningHandler set_warning_handler(WarningHandler next) { return handler.exchange(next); }

void warn(std::string_view message) {
  if (const WarningHandler own = handler) return own(message);
  (void)std::fputs(concat("faltung warning: ", message, '\n').c_str(), stderr);
}

}  // namespace faltung
