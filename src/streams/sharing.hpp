// Lets all streams of one model share what they derive from its weights, for as long as any of them
// lives.
#pragma once

#include <memory>
#include <string>

#include "core/function_ref.hpp"

namespace faltung::streams {

using Shared = std::shared_ptr<const void>;

/// Returns the living object that was made from `source` in this form, or else make().
Shared share_form(const Shared& source, const std::string& form, FunctionRef<Shared()> make);

/// Does the same for an object that is constructed from these arguments.
template <class Form, class... Arguments>
std::shared_ptr<const Form> shared_form(const Shared& source, const std::string& form,
                                        const Arguments&... arguments) {
  return std::static_pointer_cast<const Form>(share_form(
      source, form, [&]() -> Shared { return std::make_shared<const Form>(arguments...); }));
}

}  // namespace faltung::streams
