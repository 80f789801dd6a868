// Binds streams. Their results are new arrays, since Python keeps them as long as it likes.
#include <nanobind/stl/string.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "streams/flow.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

using streams::Flow;

nb::list to_list(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(to_numpy(tensor));
  return arrays;
}

nb::list push(const Stream& stream, const nb::list& arrays) {
  const std::vector<Tensor> chunks = tensors_of(arrays);
  return to_list(without_gil([&] { return Flow::of(stream).push_apart(chunks); }));
}

/// Takes the one chunk of a stream with one output, if it is an array that needs no conversion.
/// Otherwise it returns None.
nb::object push_plain(const Stream& stream, nb::handle array) {
  if (!is_usable(array)) return nb::none();
  const MutableView view = view_of(array);
  if (view.location.is_gpu()) return nb::none();
  const Tensor chunk = View(view);
  return to_numpy(without_gil([&] { return Flow::of(stream).push_apart({&chunk, 1}); })[0]);
}

}  // namespace

void bind_streams(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def("push", push)
      .def("push_plain", push_plain, nb::arg().none())
      .def("flush",
           [](const Stream& stream) {
             return to_list(without_gil([&] { return Flow::of(stream).flush_apart(); }));
           })
      .def("reset", &Stream::reset)
      .def("delay", &Stream::delay)
      .def("explain", &Stream::explain)
      .def("copy", [](const Stream& stream) { return stream; })
      .def("accuracy",
           [](const Stream& stream) { return std::string(name_of(Flow::of(stream).accuracy())); })
      .def("save", [](const Stream& stream) { return to_list(Flow::of(stream).save()); })
      .def("restore", [](const Stream& stream, const nb::list& arrays) {
        Flow::of(stream).restore(tensors_of(arrays));
      });
}

}  // namespace faltung::python
