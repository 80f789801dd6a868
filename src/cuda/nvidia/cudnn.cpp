// cuDNN's engines for a convolution. Listing asks only the heuristics; an execution plan, which may
// load kernels, is made only for an engine that is built.
#include "cuda/nvidia/cudnn.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <mutex>
#include <utility>

#include "core/text.hpp"
#include "cuda/nvidia/conv_graph.hpp"
#include "cuda/nvidia/handles.hpp"
#include "cuda/nvidia/process.hpp"

namespace faltung::cuda {
namespace {

/// No engine has as many notes or knobs as these.
constexpr std::int64_t most_notes = 32;
constexpr std::int64_t most_knobs = 16;

/// cuDNN suggests up to 40 engines, and takes 0.1 ms over each at every new size. So for 16-bit
/// types only this many are fetched, which is more than tuning tries.
constexpr std::int64_t most_suggestions = 16;

/// Returns whether a call succeeded. It throws if the fault lies with the installation rather than
/// the problem, since going on to slower solvers would only hide that.
bool accepted(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
      status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED) {
    check(status, doing);
  }
  return status == CUDNN_STATUS_SUCCESS;
}

class ExecutionPlan {
 public:
  ExecutionPlan(Descriptor plan, const Epilogue& epilogue, int gpu)
      : plan_(std::move(plan)), epilogue_(epilogue), gpu_(gpu) {}

  void launch(const Operands& operands, void* workspace, GpuStream stream) {
    cudnnHandle_t handle = cudnn_handle(gpu_);
    check(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "setting a stream");
    const Descriptor memory = bind_operands(epilogue_, operands, workspace);
    const std::scoped_lock lock(mutex_);  // Not every engine's plan is safe for two threads.
    const cudnnStatus_t status = cudnnBackendExecute(handle, plan_.get(), memory.get());
    const int category = CUDNN_STATUS_CATEGORY(status);
    if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM)
      fail<LaunchRefused>("cuDNN refused a launch: ", cudnnGetErrorString(status));
    check(status, "launching a convolution");
  }

 private:
  Descriptor plan_;
  Epilogue epilogue_;
  int gpu_;
  std::mutex mutex_;
};

/// Builds one engine's execution plan when it is called.
struct EngineBuilder {
  Descriptor config;
  Epilogue epilogue;
  std::size_t workspace_bytes;
  Target target;

  Launcher operator()() const {
    const RelaxedCapture relaxed;
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (target.properties) {
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.properties);
    } else {
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn_handle(target.index));
      keep_spare_cudnn_handle(target.index);
    }
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    if (!accepted(plan.try_finalize(), "building a plan")) return {};
    const auto needed = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (!needed || std::cmp_greater(*needed, workspace_bytes)) return {};
    static std::once_flag watching;
    std::call_once(watching, watch_for_exit);
    return [built = std::make_shared<ExecutionPlan>(plan, epilogue, target.index)](
               const Operands& operands, void* workspace, GpuStream stream) {
      built->launch(operands, workspace, stream);
    };
  }
};

/// Returns an engine's name as cuDNN's logs and its front end spell it: "eng28_k2=1_k3=0".
std::string name_of(std::int64_t index, const Descriptor& config) {
  std::vector<std::pair<int, std::int64_t>> settings;
  for (const Descriptor& knob : config.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, most_knobs)) {
    const auto type = knob.values<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                                          CUDNN_TYPE_KNOB_TYPE, 1);
    const auto value = knob.number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
    if (!type.empty() && value) settings.emplace_back(type[0], *value);
  }
  std::ranges::sort(settings);
  std::string name = concat("eng", index);
  for (const auto& [type, value] : settings) name += concat("_k", type, '=', value);
  return name;
}

/// Copies cuDNN's notes on an engine into its flags. Returns false for an engine that needs its
/// operands rearranged.
bool read_notes(const Descriptor& source, Engine& engine) {
  for (const auto note : source.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, most_notes)) {
    const auto is_one_of = [note](std::initializer_list<cudnnBackendNumericalNote_t> notes) {
      return std::ranges::find(notes, note) != notes.end();
    };
    engine.tensor_cores |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    engine.imprecise |= is_one_of({CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                   CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION});
    engine.transforms |=
        is_one_of({CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                   CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6,
                   CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13});
    engine.varies |= note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    engine.keeps_nan |= note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  }
  for (const auto note : source.values<cudnnBackendBehaviorNote_t>(
           CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, most_notes)) {
    if (note == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) engine.compiles = true;
    if (note == CUDNN_BEHAVIOR_NOTE_REQUIRES_FILTER_INT8x32_REORDER ||
        note == CUDNN_BEHAVIOR_NOTE_REQUIRES_BIAS_INT8x32_REORDER) {
      return false;
    }
  }
  return true;
}

std::optional<Engine> engine_of(const Descriptor& config, const DenseConv& conv,
                                const Target& target) {
  const auto source = config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (source.empty()) return {};
  const auto index = source[0].number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (!index || is_faulty(conv, *index, cudnnGetVersion(), target.architecture)) return {};
  const auto bytes = config.number(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
  if (!bytes || *bytes < 0) return {};
  Engine engine = {.name = name_of(*index, config),
                   .workspace_bytes = static_cast<std::size_t>(*bytes)};
  // The generic fused engine ends many lists of suggestions, and is the only one that promises to
  // keep NaN. If it counted as fast, it would displace a good engine plus a kernel of ours.
  engine.last_resort = conv.epilogue != Epilogue{} && *index == 0;
  if (!read_notes(source[0], engine)) return {};
  engine.build = EngineBuilder{config, conv.epilogue, engine.workspace_bytes, target};
  return engine;
}

/// Appends the first `most` engines that a heuristic mode suggests, unless they are already listed.
void add_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode, std::int64_t most,
                 const DenseConv& conv, const Target& target, std::vector<Engine>& engines) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (target.properties) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.properties);
  if (!accepted(heuristics.try_finalize(), "listing engines")) return;
  most = std::min(most, heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS));
  for (const Descriptor& config :
       heuristics.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most)) {
    std::optional<Engine> engine = engine_of(config, conv, target);
    if (!engine || std::ranges::count(engines, engine->name, &Engine::name) > 0) continue;
    if (mode == CUDNN_HEUR_MODE_FALLBACK) engine->last_resort = true;
    engines.push_back(std::move(*engine));
  }
}

/// Returns whether the engine is usable under every workspace limit and every accuracy.
bool is_always_usable(const Engine& engine) {
  return engine.workspace_bytes == 0 && !engine.tensor_cores && !engine.imprecise &&
         !engine.transforms && !engine.varies && !engine.compiles;
}

}  // namespace

std::vector<Engine> cudnn_engines(const DenseConv& conv, const Target& target) {
  const std::vector<Descriptor> operations = conv_operations(conv);
  if (operations.empty()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  if (!target.properties)
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn_handle(target.index));
  if (!accepted(graph.try_finalize(), "checking a graph")) return {};

  constexpr std::int64_t all = std::numeric_limits<std::int64_t>::max();
  std::vector<Engine> engines;
  // The engines that do true float32 come last, so that type needs the whole list.
  const std::int64_t wanted = conv.dtype == DType::float32 ? all : most_suggestions;
  add_engines(graph, CUDNN_HEUR_MODE_A, wanted, conv, target, engines);
  // The fallbacks end with one that compiles, which takes cuDNN some 8 ms to check. So they are
  // fetched only as far as need be.
  for (const std::int64_t most : {std::int64_t{2}, std::int64_t{3}, all}) {
    add_engines(graph, CUDNN_HEUR_MODE_FALLBACK, most, conv, target, engines);
    if (std::ranges::any_of(engines, is_always_usable)) break;
  }
  std::stable_partition(engines.begin(), engines.end(), std::not_fn(&Engine::last_resort));
  static std::once_flag watching;
  std::call_once(watching, watch_for_exit);
  return engines;
}

std::vector<Engine> vendor_engines(const DenseConv& conv, const Gpu& gpu) {
  const RelaxedCapture relaxed;
  return cudnn_engines(conv, {.index = gpu.index, .architecture = gpu.architecture});
}

}  // namespace faltung::cuda
