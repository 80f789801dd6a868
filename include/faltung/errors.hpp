// Warnings, and what a call can throw besides std::bad_alloc. A call that is refused has written
// nothing.
#pragma once

#include <stdexcept>
#include <string_view>

namespace faltung {

/// An argument has a value that does not fit. The message names it, and what would fit.
class ValueError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// The operands' element types differ.
class TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A GPU cannot be used, or its driver or one of its libraries has failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The interrupt check (see set_interrupt_check) stopped a call. Its output is partly written.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("the call was interrupted") {}
};

/// A function that is told of faults that leave the result right, such as a plan that did not get
/// its memory, or a faulty tuning file. It runs on the thread of the call.
using WarningHandler = void (*)(std::string_view message);

/// Sets the handler, and returns the previous one. With null, the default, warnings are printed to
/// standard error.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace faltung
