// Reads the limits of control groups. It finds their file systems in /proc/self/mountinfo, and
// walks from this process's group up to the root of each.
#include "runtime/cgroup.hpp"

#include <fstream>

#include "core/text.hpp"

namespace faltung {
namespace {

/// Returns a file's text, or nothing if it cannot be read. It avoids a stream's own functions,
/// which would swallow a lack of memory too.
std::string text_of(const std::string& path) {
  std::ifstream file(path);
  try {
    return {std::istreambuf_iterator<char>(file), {}};
  } catch (const std::ios::failure&) {
    return "";
  }
}

using Limit = std::optional<std::int64_t>;

bool list_contains(const std::string& list, const std::string& word) {
  return ("," + list + ",").find("," + word + ",") != std::string::npos;
}

/// A line of /proc/self/mountinfo.
struct Mount {
  std::string group;  ///< The group that appears at `folder`: in a container, often its own.
  std::string folder;
  std::string type;
  std::string options;
};

Mount parse_mount(const std::string& line) {
  Mount mount;
  std::string skipped;
  std::istringstream words = reader_of(line);
  words >> skipped >> skipped >> skipped >> mount.group >> mount.folder;
  while (words >> skipped && skipped != "-") continue;
  words >> mount.type >> skipped >> mount.options;
  return mount;
}

/// Returns this process's group for a v1 controller or, if `controller` is empty, its group in v2.
std::string own_group(const std::string& root, const std::string& controller) {
  std::istringstream file = reader_of(text_of(root + "/proc/self/cgroup"));
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (list_contains(controllers, controller)) return group;
  }
  return "";
}

/// Returns `group` as a path under the mount's folder. The path is empty, or starts with a slash.
std::string path_under(const Mount& mount, const std::string& group) {
  const std::string top = mount.group == "/" ? "" : mount.group;
  return group != "/" && group.starts_with(top + "/") ? group.substr(top.size()) : "";
}

/// Returns the lowest limit that `read` finds in this process's group and its ancestors.
Limit tightest(const std::string& root, const std::string& controller,
               Limit (*read)(const std::string& folder)) {
  Limit least;
  std::istringstream mounts = reader_of(text_of(root + "/proc/self/mountinfo"));
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const Mount mount = parse_mount(line);
    const bool unified = mount.type == "cgroup2";
    if (!unified && !list_contains(mount.options, controller)) continue;
    const std::string top = root + mount.folder;
    std::string path = path_under(mount, own_group(root, unified ? "" : controller));
    for (;; path.erase(path.rfind('/'))) {
      const Limit limit = read(top + path);
      if (limit && (!least || *limit < *least)) least = limit;
      if (path.empty()) break;
    }
  }
  return least;
}

// "No limit" is spelled "max" in v2, which fails to parse, and -1 or a huge number in v1.

Limit read_cores(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(reader_of(text_of(folder + "/cpu.max")) >> quota >> period)) {
    reader_of(text_of(folder + "/cpu.cfs_quota_us")) >> quota;
    reader_of(text_of(folder + "/cpu.cfs_period_us")) >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota - 1) / period + 1;
}

Limit read_memory(const std::string& folder) {
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    std::int64_t bytes = 0;
    if (reader_of(text_of(folder + name)) >> bytes && bytes > 0) return bytes;
  }
  return std::nullopt;
}

}  // namespace

Limit cgroup_cores(const std::string& root) { return tightest(root, "cpu", read_cores); }
Limit cgroup_memory(const std::string& root) { return tightest(root, "memory", read_memory); }

}  // namespace faltung
