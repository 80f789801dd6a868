// Streams: a model or a layer that takes its signal in chunks, and keeps its own history.
//
//   Stream stream = model.stream();
//   stream.reserve(Tensor(nullptr, ElementType::float32, {1, 2, 480}));
//   const Tensor& y = stream(chunk)[0];  // This is all that an audio callback has to do.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "faltung/tensor.hpp"

namespace faltung {

namespace streams {
class Flow;
}  // namespace streams

/// Joined along their axis of time, the results of all chunks and of flush() equal one call on the
/// whole signal. A stream keeps the options under which it was made. One thread may use it at a
/// time. A copy has a state of its own, and shares the weights.
///
/// Results are dense, belong to the stream, and last until its next call. A call that is refused
/// for its arguments changes nothing.
class Stream {
 public:
  Stream(const Stream& other);
  Stream& operator=(const Stream& other);
  ~Stream();

  /// One that was moved from throws ValueError until it is assigned to.
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;

  /// Takes the next chunk of each input, of any length and with any strides. Returns the outputs
  /// that they complete, which may have the length 0.
  std::span<const Tensor> operator()(std::span<const Tensor> chunks);
  std::span<const Tensor> operator()(const Tensor& chunk) { return (*this)({&chunk, 1}); }

  /// Returns the remaining outputs, with the padding at the signal's end, and starts anew.
  std::span<const Tensor> flush();

  /// Drops the history, and starts anew.
  void reset();

  /// Declares the largest chunks. Only the inputs that have no axis of time need their elements.
  /// From then on, if the stream was made for one thread, neither a call with such chunks nor
  /// flush() nor reset() allocates or takes a lock.
  void reserve(std::span<const Tensor> largest);
  void reserve(const Tensor& largest) { reserve({&largest, 1}); }

  /// Returns by how many positions of the input an output may lag behind its own time.
  Index delay() const;

  /// Returns a line for each stage, with its window and its algorithm.
  std::string explain() const;

 private:
  friend class streams::Flow;
  explicit Stream(std::unique_ptr<streams::Flow> flow);

  streams::Flow& flow() const;

  std::unique_ptr<streams::Flow> flow_;
};

}  // namespace faltung
