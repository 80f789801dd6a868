// A Flow is what lies behind a Stream. It checks the chunks, wires the circuit for their shapes,
// and finds memory for the results.
#pragma once

#include <atomic>

#include "faltung/stream.hpp"
#include "streams/state.hpp"

namespace faltung::streams {

class Flow {
 public:
  /// `likely` are inputs that the model takes, or else the declared ones are tried. The flow is
  /// wired for those, so that it can refuse a node and tell its delay before it sees a chunk.
  Flow(std::shared_ptr<const Model> model, int axis, std::vector<Tensor> likely = {});
  Flow(const Flow& other);
  Flow& operator=(const Flow&) = delete;

  static Flow& of(const Stream& stream) { return stream.flow(); }
  static Stream as_stream(std::unique_ptr<Flow> flow) { return Stream(std::move(flow)); }

  std::span<const Tensor> push(std::span<const Tensor> chunks);
  std::span<const Tensor> flush();

  /// These do the same, but their results have memory of their own.
  std::vector<Tensor> push_apart(std::span<const Tensor> chunks);
  std::vector<Tensor> flush_apart();

  void reset();
  void reserve(std::span<const Tensor> largest);
  Index delay() const { return state().circuit().delay; }
  std::string explain() const;
  Accuracy accuracy() const { return request_.resources.accuracy; }

  /// The saved form is empty at the start of a signal. Otherwise it is an empty chunk of each
  /// input, and then what State saves. It holds for any CPU, but only for this accuracy.
  std::vector<Tensor> save() const;
  void restore(std::span<const Tensor> saved);

 private:
  class Turn;

  const Network& network() const;
  State& state() const;
  int time_axis_of(std::size_t input, int rank) const;
  std::vector<Tensor> declared_inputs(Index free_size) const;
  void wire_for(std::span<const Tensor> chunks);

  /// Returns the chunks' length, once the circuit suits them. Throws if they do not suit the model,
  /// or the signal so far.
  Index admit(std::span<const Tensor> chunks, bool has_elements);

  /// An empty list of chunks ends the signal. The results are lent unless they are to be `apart`.
  void advance(std::span<const Tensor> chunks, Index frames, std::span<Tensor> results, bool apart);

  std::shared_ptr<const Model> model_;
  int axis_;
  Request request_;
  std::unique_ptr<State> state_;
  std::vector<Index> lengths_;
  std::vector<Tensor> results_;
  std::vector<graph::Scratch> lent_;
  bool is_broken_ = false;  ///< A call has failed halfway.
  mutable std::atomic<bool> is_busy_ = false;
};

}  // namespace faltung::streams
