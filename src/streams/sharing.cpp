// The table of the forms that living streams hold.
#include "streams/sharing.hpp"

#include <map>

#include "runtime/lock.hpp"

namespace faltung::streams {

Shared share_form(const Shared& source, const std::string& form, FunctionRef<Shared()> make) {
  using Table = std::map<std::pair<const void*, std::string>, std::weak_ptr<const void>>;
  static Table* table = nullptr;  // It is never destroyed, since calls may outlast main().
  const std::pair key(source.get(), form);
  const auto find = [&] {
    if (table == nullptr) table = new Table;
    const auto found = table->find(key);
    return found != table->end() ? found->second.lock() : nullptr;
  };
  if (const auto lock = lock_shared_state(); Shared known = find()) return known;

  // The form keeps its source alive, so that no other source can take that address.
  const auto both = std::make_shared<std::pair<Shared, Shared>>(source, make());
  Shared made(both, both->second.get());
  const auto lock = lock_shared_state();
  if (Shared meanwhile = find()) return meanwhile;
  std::erase_if(*table, [](const auto& entry) { return entry.second.expired(); });
  (*table)[key] = made;
  return made;
}

}  // namespace faltung::streams
