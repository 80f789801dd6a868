// The limits that Linux control groups (v1 or v2) put on this process: the tightest among its own
// group's and its ancestors'. `root` is put before the paths under /proc and /sys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace faltung {

/// Returns the CPU quota in cores, rounded up, if there is one.
std::optional<std::int64_t> cgroup_cores(const std::string& root = "");

/// Returns the memory limit in bytes, if there is one.
std::optional<std::int64_t> cgroup_memory(const std::string& root = "");

}  // namespace faltung
