// The objects of the C interface that several files work with.
#pragma once

#include <variant>

#include "c/arguments.hpp"
#include "faltung/graph.hpp"

struct faltung_layer {
  std::variant<faltung::Conv, faltung::Linear> kind;
};

struct faltung_model {
  explicit faltung_model(const faltung::Model& loaded)
      : model(loaded), inputs(model.inputs()), outputs(model.declared_outputs()) {}

  faltung::Model model;
  std::vector<faltung::Port> inputs;
  std::vector<faltung::Port> outputs;
};

namespace faltung::c {

template <class List>
const auto& numbered(const List& list, std::string_view kind, std::int32_t number) {
  if (number < 0 || number >= std::ssize(list))
    fail("there is no ", kind, ' ', number, " among ", list.size());
  return list[number];
}

/// Reads an array for each of the ports into `tensors`. That allocates nothing the second time.
inline void read_inputs(std::span<const Port> ports, const faltung_array* const* inputs,
                        std::int32_t count, std::vector<Tensor>& tensors) {
  if (count != std::ssize(ports))
    fail("the model takes ", counted(ports.size(), "input"), ", not ", count);
  tensors.clear();
  for (const Port& port : ports) {
    const faltung_array* array = (&required("inputs", inputs))[tensors.size()];
    tensors.emplace_back(View(to_view(port.name, array)));
  }
}

/// Makes `array` a view of one of the dense outputs.
inline void view_output(std::span<const Tensor> outputs, std::int32_t number,
                        faltung_array* array) {
  const Tensor& tensor = numbered(outputs, "output", number);
  describe(array, tensor.type, tensor.shape, dense_strides(tensor.shape));
  array->data = const_cast<void*>(tensor.data);
}

}  // namespace faltung::c
