// Checks the chunks of a stream, and hands them to its state.
#include "streams/flow.hpp"

#include <cstring>

#include "api/settings.hpp"
#include "graph/operators/operator.hpp"
#include "graph/runner.hpp"
#include "runtime/host_memory.hpp"

namespace faltung::streams {
namespace {

bool has_same_bits(const std::byte* a, const Tensor& known, const std::byte* b, const Tensor& given,
                   int axis = 0) {
  const Index size = size_of(known.type);
  if (axis == known.shape.size()) return std::memcmp(a, b, size) == 0;
  for (Index at = 0; at < known.shape[axis]; ++at) {
    if (!has_same_bits(a + at * known.strides[axis] * size, known,
                       b + at * given.strides[axis] * size, given, axis + 1))
      return false;
  }
  return true;
}

bool suits(const Feed& feed, const Tensor& chunk) {
  const Tensor& known = feed.tensor;
  if (chunk.type != known.type || chunk.shape.size() != known.shape.size()) return false;
  for (int axis = 0; axis < known.shape.size(); ++axis) {
    if (axis != feed.axis && chunk.shape[axis] != known.shape[axis]) return false;
  }
  return feed.is_signal() || has_same_bits(static_cast<const std::byte*>(known.data), known,
                                           static_cast<const std::byte*>(chunk.data), chunk);
}

/// Returns the shape that an input's first convolution asks for, with free sizes, or nothing.
std::optional<Dims> shape_asked_of(const Network& network, int value) {
  for (const Node& node : network.nodes) {
    const Tensor* weight = network.constant(node.operand(1));
    if (!node.op->name.starts_with("Conv") || node.operands[0] != value || weight == nullptr ||
        weight->shape.size() < 3)
      continue;
    Dims shape(Integers(weight->shape.size(), any_size));
    shape[1] = node.op->name.starts_with("ConvTranspose")
                   ? weight->shape[0]
                   : weight->shape[1] * node.integer("group", 1);
    return shape;
  }
  return std::nullopt;
}

}  // namespace

/// Refuses a second thread rather than let it spoil the state. It never waits.
class Flow::Turn {
 public:
  explicit Turn(const Flow& flow) : is_busy_(flow.is_busy_) {
    if (is_busy_.exchange(true, std::memory_order_acquire))
      fail("another thread is using this stream; give each thread a stream of its own");
  }
  ~Turn() { is_busy_.store(false, std::memory_order_release); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  std::atomic<bool>& is_busy_;
};

Flow::Flow(std::shared_ptr<const Model> model, int axis, std::vector<Tensor> likely)
    : model_(std::move(model)),
      axis_(axis),
      request_(current_settings().request),
      lengths_(network().outputs.size()),
      results_(lengths_.size()),
      lent_(lengths_.size()) {
  if (!likely.empty()) {
    wire_for(likely);
    return;
  }
  check_operators(network());
  // A free size is tried as 1, as suits a batch, and then as large enough for a few windows.
  const std::vector<Tensor> small = declared_inputs(1);
  const std::vector<Tensor> large = declared_inputs(64);
  const bool is_certain = std::ranges::equal(small, large, {}, &Tensor::shape, &Tensor::shape) &&
                          std::ranges::all_of(network().inputs, &Port::has_type);
  for (const std::vector<Tensor>* inputs : {&small, &large}) {
    try {
      if (!state_ && !inputs->empty()) wire_for(*inputs);
    } catch (const Unshaped&) {
      if (is_certain) throw;
    }
  }
}

Flow::Flow(const Flow& other)
    : model_(other.model_),
      axis_(other.axis_),
      request_(other.request_),
      lengths_(other.lengths_.size()),
      results_(lengths_.size()),
      lent_(lengths_.size()) {
  const Turn turn(other);
  if (other.state_) state_ = std::make_unique<State>(*other.state_);
  is_broken_ = other.is_broken_;
  for (std::size_t at = 0; at < lent_.size(); ++at) lent_[at].take(other.lent_[at].size());
}

const Network& Flow::network() const { return graph::Runner::of(*model_).network(); }

State& Flow::state() const {
  if (!state_)
    fail("the model does not declare enough of its inputs' shapes; give it a chunk first");
  return *state_;
}

int Flow::time_axis_of(std::size_t input, int rank) const {
  const int axis = axis_ < 0 ? axis_ + rank : axis_;
  const std::optional<Dims>& declared = network().inputs[input].shape;
  return axis >= 0 && axis < rank && (!declared || (*declared)[axis] == any_size) ? axis : absent;
}

std::vector<Tensor> Flow::declared_inputs(Index free_size) const {
  std::vector<Tensor> inputs;
  for (const Network::Input& input : network().inputs) {
    const std::optional<Dims> asked = shape_asked_of(network(), input.value);
    if (!input.shape && !asked) return {};
    Dims shape = input.shape ? *input.shape : *asked;
    const int time = time_axis_of(inputs.size(), shape.size());
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != any_size) continue;
      shape[axis] = axis == time || axis == 0                             ? 1
                    : axis == 1 && asked && asked->size() == shape.size() ? (*asked)[1]
                                                                          : free_size;
    }
    Tensor& zeros = inputs.emplace_back(Tensor::scalar(0, input.type));
    zeros.shape = shape;
    zeros.strides = Dims(Integers(shape.size()));
  }
  return inputs;
}

void Flow::wire_for(std::span<const Tensor> chunks) {
  std::vector<Feed> feeds;
  for (const Tensor& chunk : chunks) {
    const int axis = time_axis_of(feeds.size(), chunk.shape.size());
    Feed& feed = feeds.emplace_back(Feed{Tensor(nullptr, chunk.type, chunk.shape), axis});
    if (feed.is_signal()) feed.tensor.shape[axis] = 0;
    if (!feed.is_signal()) feed.tensor = graph::converted(chunk, chunk.type);
  }
  if (std::ranges::none_of(feeds, &Feed::is_signal)) {
    fail("no input has a free axis ", axis_,
         ". If the network suits other lengths, declare that axis free; for an ONNX file, "
         "load(path, shapes=...) does that");
  }
  // The old state stays until the new one stands, since they share their packed weights.
  state_ = std::make_unique<State>(
      std::make_shared<Circuit>(wire(network(), std::move(feeds), request_)), request_);
}

Index Flow::admit(std::span<const Tensor> chunks, bool has_elements) {
  const std::vector<Network::Input>& inputs = network().inputs;
  if (chunks.size() != inputs.size())
    fail("the stream takes ", counted(inputs.size(), "input"), ", not ", chunks.size());
  std::optional<Index> frames;
  bool is_wired = state_ != nullptr;
  for (std::size_t at = 0; at < chunks.size(); ++at) {
    const Tensor& chunk = chunks[at];
    graph::check_declared(inputs[at], chunk);
    const int axis = time_axis_of(at, chunk.shape.size());
    if (has_elements || axis == absent) graph::check_tensor(inputs[at].name, chunk);
    if (axis != absent) {
      if (chunk.shape[axis] < 0 || chunk.shape[axis] != frames.value_or(chunk.shape[axis])) {
        fail("the chunk of '", inputs[at].name, "' has the length ", chunk.shape[axis],
             "; those of all inputs must have one length");
      }
      frames = chunk.shape[axis];
    }
    if (!state_ || suits(state_->circuit().feeds[at], chunk)) continue;
    is_wired = false;
    if (state_->position() == 0) continue;
    const Tensor& known = state_->circuit().feeds[at].tensor;
    if (axis == absent)
      fail("the input '", inputs[at].name,
           "' has no axis of time, so it must stay the same until "
           "flush() or reset()");
    fail("the chunk of '", inputs[at].name, "' is ", name_of(chunk.type), ' ', chunk.shape,
         "; until flush() or reset(), it must be ", name_of(known.type), ' ', known.shape,
         " but for its length");
  }
  if (!is_wired) wire_for(chunks);
  return frames.value_or(0);
}

void Flow::advance(std::span<const Tensor> chunks, Index frames, std::span<Tensor> results,
                   bool apart) {
  if (is_broken_) fail("an earlier call of this stream failed halfway; call reset()");
  State& now = state();
  const Circuit& circuit = now.circuit();
  now.reserve(frames);
  now.foresee(frames, chunks.empty(), lengths_);
  for (std::size_t at = 0; at < results_.size(); ++at) {
    const Frames& layout = circuit.tracks[circuit.outputs[at].track].frames;
    Tensor& result = results[at] = Tensor(nullptr, layout.type, layout.shape_of(lengths_[at]));
    const std::size_t bytes = graph::count_bytes(result.type, result.shape);
    if (apart) result.owner = allocate_result(bytes, "a tensor");
    result.data = result.owner ? result.owner.get() : lent_[at].take(bytes).data();
  }
  is_broken_ = true;
  now.advance(chunks, frames, results);
  is_broken_ = false;
}

std::span<const Tensor> Flow::push(std::span<const Tensor> chunks) {
  const Turn turn(*this);
  advance(chunks, admit(chunks, true), results_, false);
  return results_;
}

std::span<const Tensor> Flow::flush() {
  const Turn turn(*this);
  advance({}, 0, results_, false);
  return results_;
}

std::vector<Tensor> Flow::push_apart(std::span<const Tensor> chunks) {
  const Turn turn(*this);
  std::vector<Tensor> results(results_.size());
  advance(chunks, admit(chunks, true), results, true);
  return results;
}

std::vector<Tensor> Flow::flush_apart() {
  const Turn turn(*this);
  std::vector<Tensor> results(results_.size());
  advance({}, 0, results, true);
  return results;
}

void Flow::reset() {
  const Turn turn(*this);
  if (state_) state_->reset();
  is_broken_ = false;
}

void Flow::reserve(std::span<const Tensor> largest) {
  const Turn turn(*this);
  const Index frames = admit(largest, false);
  State& now = state();
  const Circuit& circuit = now.circuit();
  for (std::size_t at = 0; at < lent_.size(); ++at) {
    const Frames& layout = circuit.tracks[circuit.outputs[at].track].frames;
    const Dims shape =
        layout.shape_of(now.most_outputs(at, graph::bounded(frames, "the length", 0)));
    std::ranges::fill(lent_[at].take(graph::count_bytes(layout.type, shape)), std::byte{});
  }
  now.reserve(frames);
}

std::string Flow::explain() const {
  const Turn turn(*this);
  return state().explain();
}

std::vector<Tensor> Flow::save() const {
  const Turn turn(*this);
  if (is_broken_) fail("an earlier call of this stream failed halfway; call reset()");
  if (!state_ || state_->position() == 0) return {};
  std::vector<Tensor> saved;
  for (const Feed& feed : state_->circuit().feeds)
    saved.push_back(graph::converted(feed.tensor, feed.tensor.type));
  std::ranges::move(state_->save(), std::back_inserter(saved));
  return saved;
}

void Flow::restore(std::span<const Tensor> saved) {
  reset();
  const Turn turn(*this);
  if (saved.empty()) return;
  const std::size_t inputs = std::min(network().inputs.size(), saved.size());
  admit(saved.first(inputs), true);
  is_broken_ = true;
  state().restore(saved.subspan(inputs));
  is_broken_ = false;
}

}  // namespace faltung::streams
