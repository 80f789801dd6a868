// A std::bad_alloc that says what was wanted.
#pragma once

#include <new>
#include <stdexcept>
#include <string_view>

#include "core/text.hpp"

namespace faltung {

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(std::string_view purpose, std::size_t bytes)
      : message_(concat("there is not enough memory for ", purpose, ", which takes ", bytes,
                        " bytes")) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

}  // namespace faltung
