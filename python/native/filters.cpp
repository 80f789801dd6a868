// Binds the filters behind faltung.signal and faltung.ndimage.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/views.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "core/text.hpp"
#include "filters/filter.hpp"
#include "graph/elements.hpp"
#include "params.hpp"
#include "runtime/memory.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

/// Returns the enumerator that has the name's position among `names`.
template <class Enum>
Enum named(nb::handle name, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, nb::cast<std::string_view>(name));
  if (found == names.end()) fail("the name must be one of ", join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

filters::Boundary to_boundary(nb::handle name) {
  return named<filters::Boundary>(name, {"constant", "reflect", "mirror", "nearest", "wrap"});
}

template <class How>
void apply_to(const How& how, nb::handle x, nb::handle out) {
  const Tensor input = tensor_of(x);
  const Tensor output = tensor_of(out);
  without_gil([&] {
    filters::apply(how, input,
                   {const_cast<void*>(output.data), output.type, output.shape, output.strides});
    return true;
  });
}

void filter(nb::handle x, nb::handle out, nb::handle passes, const Integers& starts,
            nb::handle boundaries, nb::handle fill, std::string_view sums) {
  filters::Filter how = {{}, Dims(starts), {}, {}, parse_element_type(sums)};
  for (const nb::handle pass : passes) {
    how.passes.push_back({tensor_of(pass[0]),
                          named<filters::Order>(pass[1], {"any", "sparse", "row-major", "line"}),
                          nb::cast<double>(pass[2])});
  }
  for (const nb::handle name : boundaries) how.boundaries.push_back(to_boundary(name));
  const Index whole = how.sums == DType::int64 ? nb::cast<Index>(fill) : 0;
  const auto number = nb::cast<double>(fill);
  how.fill = how.sums == DType::int64 ? Tensor(&whole, DType::int64, {})
                                      : Tensor(&number, DType::float64, {});
  apply_to(how, x, out);
}

void resample(nb::handle x, nb::handle out, nb::handle taps, int axis, Index up, Index down,
              Index start, nb::handle boundary, double fill, std::string_view sums) {
  apply_to(filters::Resampler{tensor_of(taps), axis, up, down, start, to_boundary(boundary), fill,
                              parse_element_type(sums)},
           x, out);
}

nb::object empty(const Integers& shape, std::string_view type) {
  Tensor array(nullptr, parse_element_type(type), Dims(shape));
  array.owner =
      allocate(count_elements("the result", array.shape) * size_of(array.type), "a result");
  array.data = array.owner.get();
  return to_numpy(array);
}

}  // namespace

void bind_filters(nb::module_& module) {
  module.def("empty", empty);
  module.def("filter", filter);
  module.def("resample", resample);
}

}  // namespace faltung::python
