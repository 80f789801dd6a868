// Binds the options, and what the library tells about the machine and about a call.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "api/environment.hpp"
#include "api/settings.hpp"
#include "bindings.hpp"
#include "core/names.hpp"
#include "faltung/faltung.hpp"
#include "runtime/host_threads.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

nb::dict describe_machine() {
  const Info found = info();
  const Options options = current_options();
  nb::dict fields;
  fields["version"] = found.version;
  fields["cpu"] = found.cpu;
  fields["isa"] = found.isa;
  fields["available_isas"] = nb::tuple(nb::cast(found.available_isas));
  fields["l1_bytes"] = found.l1_bytes;
  fields["l2_bytes"] = found.l2_bytes;
  fields["l3_bytes"] = found.l3_bytes;
  fields["cores"] = found.cores;
  fields["machine_cores"] = found.machine_cores;
  fields["cores_source"] = found.cores_source;
  fields["threads"] = found.threads;
  fields["threads_source"] = found.threads_source;
  fields["accuracy"] = name_of(*options.accuracy);
  fields["workspace_limit"] = options.workspace_limit;
  fields["algorithm"] = options.algorithm;
  fields["tune"] = options.tune;
  fields["tune_seconds"] = options.tune_seconds;
  fields["tuning_file"] = nb::steal(PyUnicode_DecodeFSDefault(found.tuning_file.c_str()));
  fields["prepared_bytes"] = found.prepared_bytes;
  fields["pooled_bytes"] = found.pooled_bytes;
  fields["pool_limit"] = found.pool_limit;
  return fields;
}

nb::tuple describe_gpus() {
  const std::vector<Gpu> found = without_gil(gpus);
  return tuple_of(std::ssize(found), [&](int at) {
    const Gpu& gpu = found[at];
    return nb::make_tuple(gpu.index, gpu.name, gpu.architecture, gpu.libraries, gpu.memory_bytes,
                          gpu.shared_bytes, gpu.multiprocessors, gpu.bandwidth, gpu.gflops);
  });
}

template <class Value>
std::optional<Value> given(const nb::dict& options, const char* name) {
  return options.contains(name) ? std::optional(nb::cast<Value>(options[name])) : std::nullopt;
}

Options to_options(const nb::dict& named) {
  Options options = {.threads = given<int>(named, "threads"),
                     .algorithm = given<std::string>(named, "algorithm"),
                     .isa = given<std::string>(named, "isa"),
                     .tune = given<bool>(named, "tune"),
                     .tune_seconds = given<double>(named, "tune_seconds")};
  if (const auto name = given<std::string>(named, "accuracy"))
    options.accuracy = parse_accuracy(*name);
  if (const auto size = given<std::string>(named, "workspace_limit"))
    options.workspace_limit = parse_bytes(*size);
  return options;
}

/// Returns the options as to_options() reads them. The threads are left out, as they may be the
/// host's, and so is the default workspace limit, which depends on the device.
nb::dict describe_options() {
  const Options options = current_options();
  nb::dict named;
  if (current_settings().accuracy_is_set) named["accuracy"] = name_of(*options.accuracy);
  if (current_settings().limit_is_set)
    named["workspace_limit"] = std::to_string(*options.workspace_limit);
  named["algorithm"] = *options.algorithm;
  named["isa"] = *options.isa;
  named["tune"] = *options.tune;
  named["tune_seconds"] = *options.tune_seconds;
  return named;
}

/// Replaces all of this thread's scoped options at once. Python's scopes may end in any order and
/// on any thread, so the package keeps track of them itself.
void set_thread_options(const Options& options) {
  thread_local std::optional<ScopedOptions> scope;
  static_cast<void>(ScopedOptions(options));  // It throws before the present ones are lost.
  scope.emplace(options);
}

}  // namespace

nb::dict to_dict(const Explanation& explanation) {
  nb::dict fields;
  fields["problem"] = explanation.problem;
  fields["algorithm"] = explanation.algorithm;
  fields["basis"] = explanation.basis;
  fields["packed_bytes"] = explanation.packed_bytes;
  fields["details"] = explanation.details;
  fields["device"] = explanation.device;
  fields["isa"] = explanation.isa;
  fields["threads"] = explanation.threads;
  fields["workspace_bytes"] = explanation.workspace_bytes;
  fields["candidates"] = tuple_of(std::ssize(explanation.candidates), [&](int at) {
    const Candidate& one = explanation.candidates[at];
    return nb::make_tuple(one.algorithm, one.refused, one.cost, one.workspace_bytes);
  });
  fields["text"] = to_string(explanation);
  return fields;
}

void bind_reports(nb::module_& module) {
  module.def("configure", [](const nb::dict& named) { configure(to_options(named)); });
  module.def("set_thread_options",
             [](const nb::dict& named) { set_thread_options(to_options(named)); });
  module.def("current_options", describe_options);
  module.def("get_num_threads", get_num_threads);
  module.def("set_host_threads", set_host_threads);
  module.def("adopt_openmp", [](std::uintptr_t parallel, std::uintptr_t thread_number) {
    adopt_openmp(std::bit_cast<OpenMP>(std::array{parallel, thread_number}));
  });
  module.def("forget_configured_threads", forget_configured_threads);
  module.def("info", describe_machine);
  module.def("gpus", describe_gpus);
  module.def("release_memory", release_memory);
  module.def("measure_peak", [](std::string_view dtype, double seconds) {
    const DType type = dtype == "float64" ? DType::float64 : DType::float32;
    return without_gil([&] { return measure_peak(type, seconds); });
  });
  module.def("measure_bandwidth", [](double seconds) {
    return without_gil([&] { return measure_bandwidth(seconds); });
  });
}

}  // namespace faltung::python
