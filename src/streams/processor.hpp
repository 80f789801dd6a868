// A processor does the arithmetic of one stage of a stream, on frames that lie ready in memory.
#pragma once

#include <functional>

#include "graph/emitter.hpp"
#include "graph/network.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::streams {

using graph::Slot;

/// The layout of a signal in a stream. Time is outermost, so any run of frames is contiguous, and
/// the channels of a convolution are innermost.
struct Frames {
  DType type = DType::float32;
  int axis = 0;
  Dims shape;  ///< Its size along the axis is 1.
  Dims strides;
  Index bytes = 0;  ///< This is the size of one frame.

  Frames(DType element, const Dims& sizes, int time);

  Dims shape_of(Index frames) const {
    Dims sizes = shape;
    sizes[axis] = frames;
    return sizes;
  }

  Tensor view(const void* first, Index frames) const {
    Tensor tensor(first, type, shape_of(frames));
    tensor.strides = strides;
    return tensor;
  }
};

/// Copies between tensors of one shape and type. It allocates nothing.
void copy_tensor(const KernelSet& kernels, const Tensor& from, const Tensor& to);

/// Step j of a stage reads `span` frames from frame j * hop on.
struct Stride {
  Index span = 1;
  Index hop = 1;

  Index frames_for(Index steps) const { return (steps - 1) * hop + span; }
  Index steps_in(Index frames) const {
    return frames < span ? 0 : hop == 1 ? frames - span + 1 : (frames - span) / hop + 1;
  }
};

/// The frames of an operand or a result, and how a step moves over them.
struct End {
  Frames frames;
  Stride stride;
};

/// The memory that the stages of one stream use in turn.
struct Scratches {
  graph::Scratch arena;
  graph::Scratch steps;
};

/// Where the first of some steps reads or writes one End.
struct Cursor {
  std::byte* data = nullptr;
};

/// A run of steps. The processor may move the cursors.
struct Work {
  Index first;
  Index steps;
  Index length;  ///< The first operand has so many frames if the signal ends now.
  std::span<Cursor> inputs;
  std::span<Cursor> outputs;  ///< The last is a spare one.
  const KernelSet& kernels;
  int threads;
  const Context& context;
  Scratches& scratches;
};

/// To move a byte takes about as long as so many multiply-adds.
inline constexpr double work_of_a_byte = 1;

/// Each stream has processors of its own, which share all that never changes.
class Processor {
 public:
  virtual ~Processor() = default;
  virtual std::unique_ptr<Processor> clone() const = 0;
  virtual std::string describe() const = 0;

  /// A processor is *uniform* if it never throws, and its bits do not depend on how the steps are
  /// cut into runs. Such a one returns the work of a step, in multiply-adds or their equal.
  virtual std::optional<double> uniform_work() const { return std::nullopt; }

  /// Gets ready for runs of about so many steps. Longer ones must work too.
  virtual void prepare(Index /*steps*/, Scratches& /*scratches*/) {}

  /// Allocates nothing, and takes no lock.
  virtual void run(const Work& work) = 0;

  // A processor with a state of its own has these. It saves a tensor that does not depend on the
  // CPU, and restores it after so many steps.
  virtual void reset() {}
  virtual std::optional<Tensor> save() const { return std::nullopt; }
  virtual void restore(const Tensor& /*state*/, Index /*steps*/) {}
};

using ProcessorPtr = std::unique_ptr<Processor>;

template <class Self>
class Cloneable : public Processor {
 public:
  ProcessorPtr clone() const final {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }

 private:
  Cloneable() = default;
  friend Self;
};

/// The slots of one run of steps. A recurrent layer reads its state and then writes it.
struct Block {
  graph::Emitter& emitter;
  Index steps;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  Slot state;
};

/// Describes a stage as the steps of a program.
struct Recipe {
  std::vector<End> inputs;
  std::vector<End> outputs;
  std::function<void(Block&)> emit;
  std::optional<Tensor> initial_state{};

  /// If it is given, each result is multiplied by gain(step, the first operand's length).
  std::function<double(Index, Index)> gain{};
};

/// Runs any recipe, as programs for 1, 2, 4, ... steps.
ProcessorPtr by_programs(Recipe recipe, const Request& request);

/// What a convolution along a single axis is made of. The tensors are vectors, or have no data.
struct Filtering {
  End input;
  Frames output;
  std::optional<Frames> residual;
  Index taps;
  Index dilation;
  Index groups;
  std::shared_ptr<Prepared> layer;
  Tensor bias;
  Tensor scale;
  Activation activation;
  bool adds_last = false;  ///< The residual is added after the activation, and not before.
};

/// Runs a convolution as a product of its frames, where they lie. Returns null for one that is too
/// thin for that, or has groups.
ProcessorPtr by_product(const Filtering& filtering, const Request& request);

/// Runs a long kernel, with no stride, dilation or output stage, by partitioned FFT convolution.
/// Each step reads only its newest frame. Returns null if a weight is not finite.
ProcessorPtr by_partitions(const Filtering& filtering, const Request& request);

/// How a signal is extended beyond its ends.
struct Extension {
  enum class Mode : std::uint8_t { given, edge, reflect };

  Frames frames;
  Mode mode = Mode::given;
  /// Only the lengths of these count, unless the frames are given. Without axes, neither is there.
  Tensor head{};
  Tensor tail{};
};

/// Copies frames, and extends them.
ProcessorPtr by_copying(Extension extension);

}  // namespace faltung::streams
