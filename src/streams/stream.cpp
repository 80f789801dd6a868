// Implements the public Stream, and makes one from a model.
#include "faltung/stream.hpp"

#include "streams/flow.hpp"

namespace faltung {

using streams::Flow;

Stream::Stream(std::unique_ptr<Flow> flow) : flow_(std::move(flow)) {}
Stream::Stream(const Stream& other) : flow_(std::make_unique<Flow>(other.flow())) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

Stream& Stream::operator=(const Stream& other) {
  if (this != &other) *this = Stream(other);
  return *this;
}

Flow& Stream::flow() const {
  if (!flow_) fail("this Stream was moved from; assign another to it before it is used");
  return *flow_;
}

std::span<const Tensor> Stream::operator()(std::span<const Tensor> chunks) {
  return flow().push(chunks);
}

std::span<const Tensor> Stream::flush() { return flow().flush(); }
void Stream::reset() { flow().reset(); }
void Stream::reserve(std::span<const Tensor> largest) { flow().reserve(largest); }
Index Stream::delay() const { return flow().delay(); }
std::string Stream::explain() const { return flow().explain(); }

Stream Model::stream(int axis) const {
  return Flow::as_stream(std::make_unique<Flow>(std::make_shared<Model>(*this), axis));
}

}  // namespace faltung
