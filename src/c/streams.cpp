// Implements the C interface's streams.
#include "c/border.hpp"
#include "c/objects.hpp"

using namespace faltung;
using namespace faltung::c;

struct faltung_stream {
  Stream stream;
  std::vector<Port> inputs;
  std::vector<Tensor> chunks = std::vector<Tensor>(inputs.size());
  std::span<const Tensor> outputs{};

  std::span<const Tensor> read(const faltung_array* const* arrays, std::int32_t count) {
    outputs = {};
    read_inputs(inputs, arrays, count, chunks);
    return chunks;
  }
};

faltung_status faltung_model_stream(const faltung_model* model, std::int32_t axis,
                                    const faltung_options* options, faltung_stream** stream) {
  return guarded([&] {
    faltung_stream*& result = required("stream", stream);
    const ScopedOptions scope(to_options(options));
    result = new faltung_stream{required("model", model).model.stream(axis), model->inputs};
  });
}

faltung_status faltung_layer_stream(const faltung_layer* layer, std::int32_t axis,
                                    const faltung_options* options, faltung_stream** stream) {
  return guarded([&] {
    faltung_stream*& result = required("stream", stream);
    const Conv* conv = std::get_if<Conv>(&required("layer", layer).kind);
    if (conv == nullptr)
      fail("a linear layer has no history, and so no stream; run it on each chunk");
    const ScopedOptions scope(to_options(options));
    result = new faltung_stream{conv->stream(axis), {{.name = "chunk", .shape = {}}}};
  });
}

faltung_status faltung_stream_copy(const faltung_stream* stream, faltung_stream** copy) {
  return guarded([&] {
    faltung_stream*& result = required("copy", copy);
    result = new faltung_stream{required("stream", stream).stream, stream->inputs};
  });
}

void faltung_stream_destroy(faltung_stream* stream) { delete stream; }

faltung_status faltung_stream_reserve(faltung_stream* stream, const faltung_array* const* largest,
                                      std::int32_t count) {
  return guarded([&] { required("stream", stream).stream.reserve(stream->read(largest, count)); });
}

faltung_status faltung_stream_run(faltung_stream* stream, const faltung_array* const* chunks,
                                  std::int32_t count) {
  return guarded([&] {
    faltung_stream& own = required("stream", stream);
    own.outputs = own.stream(own.read(chunks, count));
  });
}

faltung_status faltung_stream_flush(faltung_stream* stream) {
  return guarded([&] {
    faltung_stream& own = required("stream", stream);
    own.outputs = {};
    own.outputs = own.stream.flush();
  });
}

faltung_status faltung_stream_output(const faltung_stream* stream, std::int32_t number,
                                     faltung_array* array) {
  return guarded([&] { view_output(required("stream", stream).outputs, number, array); });
}

faltung_status faltung_stream_reset(faltung_stream* stream) {
  return guarded([&] { required("stream", stream).stream.reset(); });
}

faltung_status faltung_stream_delay(const faltung_stream* stream, std::int64_t* delay) {
  return guarded([&] { required("delay", delay) = required("stream", stream).stream.delay(); });
}
