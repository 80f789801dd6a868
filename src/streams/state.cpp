// Moves frames through a circuit.
#include "streams/state.hpp"

#include "runtime/host_threads.hpp"

namespace faltung::streams {
namespace {

/// Returns the longest slice that keeps the tracks in the cache, and is still worth a pass over the
/// weights.
Index longest_slice(const Circuit& circuit) {
  constexpr Index track_bytes = 1 << 20;
  constexpr Index most_frames = 1 << 14;
  Index widest = 1;
  for (const Track& track : circuit.tracks)
    widest = std::max(widest, track.rate * track.frames.bytes);
  return circuit.period *
         std::max<Index>(1, std::min(track_bytes / widest, most_frames / circuit.period));
}

/// Returns the part of a tensor along one axis, without its owner.
Tensor part_of(const Tensor& whole, int axis, Index first, Index count) {
  Tensor part;
  part.type = whole.type;
  part.shape = whole.shape;
  part.strides = whole.strides;
  part.shape[axis] = count;
  if (whole.data != nullptr) {
    part.data = static_cast<const std::byte*>(whole.data) +
                first * whole.strides[axis] * size_of(whole.type);
  }
  return part;
}

}  // namespace

/// The passage of one slice through the stages.
class State::Slice {
 public:
  /// The slice is the `frames` of the chunks, or the signal's end if there are none.
  Slice(State& state, std::span<const Tensor> chunks, Range frames, std::span<const Tensor> outputs)
      : state_(state),
        circuit_(*state.circuit_),
        resources_(state.request_.resources),
        chunks_(chunks),
        frames_(frames),
        outputs_(outputs),
        pipeline_(circuit_, frames.size, resources_.threads) {}

  void run() {
    if (pipeline_.segments() == 1) {
      run_wave(0, 0, resources_.threads);
    } else {
      pipeline_.run(current_executor(), [&](int segment, int wave) { run_wave(segment, wave, 1); });
    }
    state_.position_ += frames_.size;
    std::swap(state_.counts_, state_.desks_[0].after);
  }

 private:
  bool ends() const { return chunks_.empty(); }

  void run_wave(int segment, int wave, int threads) const {
    const Context context = {.workspace = {},
                             .executor = threads > 1 ? &current_executor() : nullptr,
                             .flush_subnormals = resources_.accuracy == Accuracy::fast};
    Desk& desk = state_.desks_[segment];
    count(desk, wave);
    for (std::size_t at = 0; segment == 0 && at < circuit_.inputs.size(); ++at) {
      if (circuit_.inputs[at] != absent) take_input(at, wave, desk);
    }
    const Range stages = pipeline_.stages_of(segment);
    if (segment > 0) fetch(stages, desk);
    for (Index number = stages.first; number < stages.end(); ++number) {
      for (const int track : circuit_.stages[number].writes) {
        if (wave == 0) make_room(track, desk);
      }
      run_stage(number, desk, threads, context);
    }
    for (std::size_t at = 0; segment + 1 == pipeline_.segments() && at < outputs_.size(); ++at)
      give_output(at, desk);
  }

  void count(Desk& desk, int wave) const {
    std::swap(desk.before, desk.after);
    circuit_.count(state_.position_ + pipeline_.frames_of(wave).end(), ends(), desk.after);
    if (wave > 0) return;
    desk.before = state_.counts_;
    desk.knows_oldest = false;
    if (pipeline_.waves() > 1) circuit_.count(state_.position_ + frames_.size, false, desk.last);
  }

  /// Prefetches the new frames that other threads have written for these stages. A kernel would
  /// wait for them one after the other.
  void fetch(Range stages, const Desk& desk) const {
    if (stages.size == 0) return;
    const int first_own = circuit_.stages[stages.first].writes[0];
    for (const Stage& stage : std::span(circuit_.stages).subspan(stages.first, stages.size)) {
      for (const Read& read : stage.reads) {
        const int track = read.signal.track;
        if (track >= first_own) continue;
        const TrackStore& store = state_.stores_[track];
        const std::byte* const end = store.frame(desk.after.tracks[track].ready);
        for (auto* line = store.frame(desk.before.tracks[track].ready); line < end; line += 64)
          __builtin_prefetch(line);
      }
    }
  }

  /// A track's writer does this before its first wave, when none of its readers has begun.
  void make_room(int track, Desk& desk) const {
    TrackStore& store = state_.stores_[track];
    const Index ready = (pipeline_.waves() > 1 ? desk.last : desk.after).tracks[track].ready;
    const Range padding = {ready, ends() ? circuit_.tracks[track].after : 0};
    if (!store.reaches(padding.end())) {
      if (!std::exchange(desk.knows_oldest, true)) circuit_.find_oldest(desk.before, desk.oldest);
      store.slide_to(held_of(track, desk.before, desk.oldest));
    }
    if (padding.size > 0) store.clear(padding);
  }

  void take_input(std::size_t input, int wave, Desk& desk) const {
    const int track = circuit_.inputs[input];
    if (wave == 0) make_room(track, desk);
    if (ends()) return;
    const Frames& layout = circuit_.tracks[track].frames;
    const Range part = pipeline_.frames_of(wave);
    copy_tensor(*resources_.kernels,
                part_of(chunks_[input], layout.axis, frames_.first + part.first, part.size),
                layout.view(state_.stores_[track].frame(state_.position_ + part.first), part.size));
  }

  void run_stage(Index number, Desk& desk, int threads, const Context& context) const {
    const Stage& stage = circuit_.stages[number];
    const Counts& after = desk.after;
    const Index first = desk.before.steps[number];
    if (after.steps[number] == first) return;
    Cursor* cursor = desk.cursors.data();
    for (const Read& read : stage.reads)
      *cursor++ = {state_.stores_[read.signal.track].frame(read.start_of(first))};
    for (const int track : stage.writes)
      *cursor++ = {state_.stores_[track].frame(first * stage.yield)};
    try {
      state_.processors_[number]->run(
          {first, after.steps[number] - first, after.tracks[stage.reads[0].signal.track].length,
           std::span(desk.cursors).first(stage.reads.size()),
           std::span(desk.cursors).subspan(stage.reads.size(), stage.writes.size() + 1),
           *resources_.kernels, threads, context, desk.scratches});
    } catch (const graph::BadElement& error) {
      fail(stage.name, ": ", error.what());
    }
  }

  void give_output(std::size_t number, const Desk& desk) const {
    const Signal& output = circuit_.outputs[number];
    const Frames& layout = circuit_.tracks[output.track].frames;
    const Index first = output.count(desk.before.tracks).ready;
    const Index count = output.count(desk.after.tracks).ready - first;
    if (count == 0) return;
    copy_tensor(
        *resources_.kernels,
        layout.view(state_.stores_[output.track].frame(first - output.before), count),
        part_of(outputs_[number], layout.axis, first - state_.first_outputs_[number], count));
  }

  State& state_;
  const Circuit& circuit_;
  const Resources& resources_;
  std::span<const Tensor> chunks_;
  Range frames_;
  std::span<const Tensor> outputs_;
  Pipeline pipeline_;
};

State::State(std::shared_ptr<const Circuit> circuit, const Request& request)
    : circuit_(std::move(circuit)), request_(request), first_outputs_(circuit_->outputs.size()) {
  for (const Stage& stage : circuit_->stages) processors_.push_back(stage.processor->clone());
  circuit_->count(0, false, counts_);
  prepare(1, *this);
}

State::State(const State& other)
    : circuit_(other.circuit_),
      request_(other.request_),
      position_(other.position_),
      counts_(other.counts_),
      first_outputs_(other.first_outputs_) {
  for (const ProcessorPtr& processor : other.processors_) processors_.push_back(processor->clone());
  prepare(other.slice_, other);
}

void State::prepare(Index slice, const State& from) {
  const Circuit& circuit = *circuit_;
  desks_.resize(circuit.is_uniform ? std::min(request_.resources.threads, Pipeline::most_segments)
                                   : 1);
  for (std::size_t number = 0; number < processors_.size(); ++number) {
    const Stage& stage = circuit.stages[number];
    const Index rate = circuit.tracks[stage.writes[0]].rate / stage.yield;
    for (Desk& desk : desks_) {
      // The spare ones keep the cursors of two threads out of one cache line.
      constexpr std::size_t spare = 16;
      desk.cursors.resize(
          std::max(desk.cursors.size(), stage.reads.size() + stage.writes.size() + spare));
      processors_[number]->prepare(ceil_div(rate * slice, circuit.period), desk.scratches);
    }
  }
  for (Desk& desk : desks_) {
    desk.before = desk.after = desk.last = counts_;
    circuit.find_oldest(counts_, desk.oldest);
  }
  std::vector<TrackStore> stores;
  for (std::size_t track = 0; track < circuit.tracks.size(); ++track) {
    stores.emplace_back(circuit.tracks[track], ceil_div(slice, circuit.period),
                        held_of(track, counts_, desks_[0].oldest),
                        position_ > 0 ? &from.stores_[track] : nullptr);
  }
  stores_ = std::move(stores);
  slice_ = slice;
}

void State::reserve(Index frames) {
  if (frames <= slice_) return;
  const Index slice = std::min(longest_slice(*circuit_), std::max(frames, slice_ + slice_ / 2));
  if (slice > slice_) prepare(slice, *this);
}

Index State::most_outputs(std::size_t output, Index frames) const {
  const Track& track = circuit_->tracks[circuit_->outputs[output].track];
  return track.backlog + track.rate * ceil_div(frames, circuit_->period);
}

void State::foresee(Index frames, bool ends, std::span<Index> lengths) {
  Counts& then = desks_[0].last;
  circuit_->count(position_ + frames, ends, then);
  if (ends && position_ > 0) circuit_->check_lengths(then);
  for (std::size_t at = 0; at < lengths.size(); ++at) {
    const Signal& output = circuit_->outputs[at];
    first_outputs_[at] = output.count(counts_.tracks).ready;
    lengths[at] = output.count(then.tracks).ready - first_outputs_[at];
  }
}

void State::advance(std::span<const Tensor> chunks, Index frames, std::span<const Tensor> outputs) {
  for (Index done = 0; done < frames; done += slice_)
    Slice(*this, chunks, {done, std::min(slice_, frames - done)}, outputs).run();
  if (!chunks.empty()) return;
  Slice(*this, {}, {}, outputs).run();
  reset();
}

void State::reset() {
  position_ = 0;
  circuit_->count(0, false, counts_);
  for (std::size_t number = 0; number < stores_.size(); ++number) {
    const Index before = circuit_->tracks[number].before;
    stores_[number].restart_at(-before);
    stores_[number].clear({-before, before});
  }
  for (const ProcessorPtr& processor : processors_) processor->reset();
}

std::string State::explain() const {
  std::string text;
  for (std::size_t number = 0; number < processors_.size(); ++number) {
    const Stage& stage = circuit_->stages[number];
    const Stride& stride = stage.reads[0].stride;
    text += concat(stage.name, ": a window of ", stride.span, " moves by ", stride.hop,
                   " and gives ", stage.yield, "; ", processors_[number]->describe(), '\n');
  }
  return text;
}

std::vector<Tensor> State::save() const {
  std::vector<Index> oldest;
  circuit_->find_oldest(counts_, oldest);
  std::vector<Tensor> saved = {Tensor::of({position_})};
  for (int track = 0; track < std::ssize(stores_); ++track) {
    const Frames& layout = circuit_->tracks[track].frames;
    const Range held = held_of(track, counts_, oldest);
    saved.push_back(
        graph::converted(layout.view(stores_[track].frame(held.first), held.size), layout.type));
  }
  for (const ProcessorPtr& processor : processors_) {
    if (std::optional<Tensor> state = processor->save()) saved.push_back(*std::move(state));
  }
  return saved;
}

void State::restore(std::span<const Tensor> saved) {
  const auto next = [&](DType type, const std::optional<Dims>& shape) {
    if (saved.empty() || saved[0].type != type || saved[0].shape != shape.value_or(saved[0].shape))
      fail("the saved state does not fit this stream");
    return graph::converted(std::exchange(saved, saved.subspan(1))[0], type);
  };
  position_ = next(DType::int64, Dims{1}).integers()[0];
  if (position_ < 0) fail("the saved state does not fit this stream");
  circuit_->count(position_, false, counts_);
  circuit_->find_oldest(counts_, desks_[0].oldest);
  for (int track = 0; track < std::ssize(stores_); ++track) {
    const Range frames = held_of(track, counts_, desks_[0].oldest);
    stores_[track].restart_at(frames.first);
    const Tensor held =
        circuit_->tracks[track].frames.view(stores_[track].frame(frames.first), frames.size);
    copy_tensor(*request_.resources.kernels, next(held.type, held.shape), held);
  }
  for (std::size_t number = 0; number < processors_.size(); ++number) {
    if (const std::optional<Tensor> like = processors_[number]->save())
      processors_[number]->restore(next(like->type, std::nullopt), counts_.steps[number]);
  }
}

}  // namespace faltung::streams
