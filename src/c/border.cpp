// Turns exceptions into status codes, and keeps each thread's last message.
#include "c/border.hpp"

#include <array>
#include <cstdio>
#include <filesystem>
#include <new>

#include "faltung/errors.hpp"

namespace faltung::c {
namespace {

/// The message has a fixed buffer, so that keeping it cannot fail for lack of memory.
thread_local std::array<char, 2048> message;

faltung_status failed(faltung_status status, const char* text) {
  (void)std::snprintf(message.data(), message.size(), "%s", text);
  return status;
}

}  // namespace

faltung_status guarded(FunctionRef<void()> body) noexcept {
  try {
    body();
    return FALTUNG_OK;
  } catch (const ValueError& error) {
    return failed(FALTUNG_VALUE_ERROR, error.what());
  } catch (const DeviceError& error) {  // A problem's line has named a GPU that is not there.
    return failed(FALTUNG_VALUE_ERROR, error.what());
  } catch (const TypeError& error) {
    return failed(FALTUNG_TYPE_ERROR, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return failed(FALTUNG_FILE_ERROR, error.what());
  } catch (const std::bad_alloc& error) {
    return failed(FALTUNG_OUT_OF_MEMORY, error.what());
  } catch (const std::exception& error) {
    return failed(FALTUNG_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(FALTUNG_INTERNAL_ERROR, "an exception of an unknown type was thrown");
  }
}

faltung_explanation* new_explanation(const Explanation& explanation) {
  return new faltung_explanation{explanation, to_string(explanation)};
}

}  // namespace faltung::c

const char* faltung_last_error() { return faltung::c::message.data(); }
