// A std::bad_alloc that says what was wanted.
#pragma once

#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "core/text.hpp"

namespace faltung {

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(std::string_view purpose, std::size_t bytes)
      : message_(std::make_shared<const std::string>(concat(
            "there is not enough memory for ", purpose, ", which takes ", bytes, " bytes"))) {}

  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // The text is shared, so a copy cannot throw.
};

}  // namespace faltung
