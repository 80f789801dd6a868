// The table that turns steps into calls of the kernels: one overload of run() for each operation.
#pragma once

#include <stdexcept>
#include <tuple>

#include "api/execute.hpp"
#include "graph/steps/step.hpp"
#include "kernels/select.hpp"
#include "kernels/signal_set.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace faltung::graph {

/// Scratch that its owner keeps from one run to the next, so that a repeated run allocates nothing.
class Scratch {
 public:
  /// Returns so many bytes. Their contents last until the next call.
  std::span<std::byte> take(std::size_t bytes) {
    if (bytes > size_) memory_ = allocate_once(bytes, "scratch");
    size_ = std::max(size_, bytes);
    return {static_cast<std::byte*>(memory_.get()), bytes};
  }

  std::size_t size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

/// What one step works with: the addresses of its places, and the run's kernels and threads.
struct StepCall {
  void* output;
  std::array<const void*, most_step_inputs> inputs;
  const KernelSet& kernels;
  int threads;
  const Context& context;
  CallSite* site;           ///< A planned step remembers its plan here. It may be null.
  Scratch* kept = nullptr;  ///< Without it, each step allocates its scratch.

  /// Returns scratch, which `holder` may have to keep alive.
  std::span<std::byte> scratch(std::size_t bytes, std::optional<Workspace>& holder) const {
    return kept != nullptr ? kept->take(bytes)
                           : holder.emplace(bytes, std::numeric_limits<std::size_t>::max()).bytes();
  }

  template <class T>
  const SignalKernels<T>& signals() const {
    const SignalSet& set = *kernels.operators->signals;
    return std::get<const SignalKernels<T>&>(std::tie(set.f32, set.f64, set.i64));
  }

  template <class T>
  const OperatorKernels<T>& operators() const {
    if constexpr (std::same_as<T, float>) {
      return kernels.operators->f32;
    } else {
      return kernels.operators->f64;
    }
  }

  template <class T>
  const T* input(int number) const {
    return static_cast<const T*>(inputs[number]);
  }

  template <class T>
  const Kernels<T>& kernels_of() const {
    return entry_for<Kernels<T>>(kernels.kernels, type_of<T>());
  }

  template <class T>
  const MicroKernel<T>& micro_kernel() const {
    return entry_for<MicroKernel<T>>(*kernels.micro_kernels[0], type_of<T>());
  }

  /// Returns the number of threads that so many multiply-adds, or the like, pay for.
  int team_for(double work) const {
    constexpr double least_work_each = 1 << 15;
    return static_cast<int>(std::clamp<double>(work / least_work_each, 1, threads));
  }

  /// Runs the tasks, for each thread of which `division` may ask for scratch. A task must not
  /// throw.
  void for_each_task(Division division, LoopBody body) const {
    division.threads = static_cast<int>(std::clamp<Index>(division.tasks, 1, division.threads));
    division.scratch_bytes = round_up(static_cast<Index>(division.scratch_bytes), 64);
    std::optional<Workspace> holder;
    Context own = context;
    own.workspace = scratch(division.threads * division.scratch_bytes, holder);
    parallel_for(own, division, body);
  }

  /// Calls body(offsets, axes) for each box of the nest, on the threads.
  template <class Body>
  void for_each_box(const Nest& nest, const Body& body) const {
    constexpr Index least_boxes_each = 2;  // Fewer would not pay for waking a thread.
    const auto team =
        static_cast<int>(std::clamp<Index>(nest.boxes() / least_boxes_each, 1, threads));
    parallel_for(context, {nest.boxes(), team},
                 [&](Index box, const Worker&) { nest.visit_box(box, body); });
  }

  /// Calls body(offsets, rows, columns) for each plane of the nest, on the threads.
  template <class Body>
  void for_each_plane(const Nest& nest, const Body& body) const {
    for_each_box(nest, [&](const Nest::Offsets& offsets, std::span<const Nest::Axis> box) {
      Nest::visit_planes(offsets, box, body);
    });
  }
};

void run(const CopyStep& step, const StepCall& call);
void run(const GatherStep& step, const StepCall& call);
void run(const ScatterStep& step, const StepCall& call);
void run(const MapStep& step, const StepCall& call);
void run(const ExactMapStep& step, const StepCall& call);
void run(const RotateStep& step, const StepCall& call);
void run(const ReduceStep& step, const StepCall& call);
void run(const ArgExtremeStep& step, const StepCall& call);
void run(const TopStep& step, const StepCall& call);
void run(const CumulateStep& step, const StepCall& call);
void run(const RandomStep& step, const StepCall& call);
void run(const NormalizeStep& step, const StepCall& call);
void run(const ResampleStep& step, const StepCall& call);
void run(const ResampleTwiceStep& step, const StepCall& call);
void run(const SampleStep& step, const StepCall& call);
void run(const RegionStep& step, const StepCall& call);
void run(const FourierStep& step, const StepCall& call);
void run(const AttentionStep& step, const StepCall& call);
void run(const RecurrenceStep& step, const StepCall& call);
void run(const QuantizeStep& step, const StepCall& call);
void run(const RangeStep& step, const StepCall& call);
void run(const CheckBiasStep& step, const StepCall& call);
void run(const LookUpStep& step, const StepCall& call);

/// Returns the kernel that copies between these types. A 16-bit floating-point type goes only with
/// itself or with float32.
Copy copier(const KernelSet& set, DType to, DType from);

/// Runs a ResampleStep of bytes, which only selects among them.
void select_bytes(const ResampleStep& step, const StepCall& call);

/// Reads a zero point of uint8 or int8. One that is left out is 0.
inline int zero_point_at(const void* address, DType type) {
  if (address == nullptr) return 0;
  const int byte = *static_cast<const std::uint8_t*>(address);
  return type == DType::int8 ? (byte ^ 0x80) - 0x80 : byte;
}

/// Returns the operands of a planned step, which point to the `quantization` that this fills in.
template <class Problem>
Operands operands_of(const PlannedStep<Problem>& step, const StepCall& call,
                     Quantization& quantization) {
  const auto& [input, weight, bias, residual, scale, shift, zero, unused] = call.inputs;
  quantization = step.quantization;
  quantization.shift = static_cast<const float*>(shift);
  quantization.input_zero = zero_point_at(zero, step.problem.types.input);
  return {.input = input,
          .weight = weight,
          .bias = bias,
          .residual = residual,
          .output = call.output,
          .scale = scale,
          .quantization = &quantization};
}

template <class Problem>
void run(const PlannedStep<Problem>& step, const StepCall& call) {
  Quantization quantization;
  execute(step.problem, operands_of(step, call, quantization), step.layer.get(), {}, call.site);
}

inline void run_step(const Operation& operation, const StepCall& call) {
  std::visit([&](const auto& step) { run(step, call); }, operation);
}

/// Calls visit(T{}), where T is float or double. The operators refuse other types for such steps.
template <class Visit>
void with_real(DType type, const Visit& visit) {
  with_float_type(type, [&]<class T>(T real) {
    if constexpr (std::is_floating_point_v<T>) return visit(real);
    throw std::logic_error("a step of 16 bits has reached a kernel of 32 or 64");
  });
}

/// Does the same for a type of which C++ has numbers, which leaves out the halves. A bool is read
/// as a byte.
template <class Visit>
void with_number(DType type, const Visit& visit) {
  with_type(type == DType::boolean ? DType::uint8 : type, [&]<class T>(T number) {
    if constexpr (std::is_arithmetic_v<T> && !std::same_as<T, bool>) return visit(number);
    throw std::logic_error("a step of 16 bits has reached a loop that cannot widen them");
  });
}

}  // namespace faltung::graph
