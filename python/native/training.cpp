// Binds the fused loops and the other operations of a training step. Tensors arrive as DLPack
// capsules, and faltung._torch.compiler.training allocates the results.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "core/names.hpp"
#include "graph/steps/map_names.hpp"
#include "params.hpp"
#include "tensors.hpp"
#include "threads.hpp"
#include "training/loop.hpp"
#include "training/operations.hpp"

namespace faltung::python {
namespace {

using training::Loop;
using Word = std::string_view;

/// An instruction is its function, its activation, the type of its result, and its operands.
using InstructionFields = std::tuple<Word, Word, Word, std::array<int, 3>>;

void make_loop(Loop* self, bool is_double, nb::handle order, int inputs,
               const std::vector<InstructionFields>& instructions,
               const std::vector<std::tuple<int, Word>>& outputs) {
  std::vector<training::Instruction> program;
  for (const auto& [function, activation, type, operands] : instructions) {
    training::Instruction& added = program.emplace_back(
        training::Instruction{find_name<Map>("function", function, graph::map_names),
                              parse_activation(activation), operands});
    for (const DType half : {DType::float16, DType::bfloat16}) {
      if (type == name_of(half)) added.rounding = half;
    }
  }
  constexpr std::array<Word, 4> kinds = {"elements", "sum", "mean", "variance"};
  std::vector<training::Output> results;
  results.reserve(outputs.size());
  for (const auto& [value, kind] : outputs)
    results.push_back({value, find_name<training::Output::Kind>("kind", kind, kinds)});
  new (self) Loop(is_double ? DType::float64 : DType::float32, to_shape("order", order), inputs,
                  program, results);
}

/// Reads the operands of one run, and keeps their memory alive. An operand is a capsule, a number,
/// a mask's capsule with the order of its axes, or None for the one that a pool stands for.
class LoopArrays {
 public:
  LoopArrays(const Loop& loop, nb::handle shape, const nb::list& inputs, const nb::list& outputs)
      : type_(loop.type()) {
    arrays.shape = to_shape("shape", shape);
    arrays.inputs.reserve(inputs.size());
    arrays.outputs.reserve(outputs.size());
    held_.reserve(inputs.size() + outputs.size());
    for (const nb::handle input : inputs) arrays.inputs.push_back(read(input));
    for (const nb::handle output : outputs) arrays.outputs.push_back(read(output));
  }

  training::Arrays arrays;

 private:
  union Number {
    float single;
    double twice;
  };

  training::Operand read(nb::handle given) {
    if (nb::isinstance<nb::tuple>(given)) {
      const MutableView mask = hold(given[0]);
      const Index bits = graph::Slot{.place = {}, .shape = arrays.shape, .strides = {}}.count();
      if (mask.dtype != DType::uint8 || mask.shape != Dims{training::mask_bytes(bits)} ||
          mask.strides[0] != 1) {
        fail("a mask does not have a bit for each element of the shape ", arrays.shape);
      }
      return {mask.data, DType::boolean,
              graph::strides_in(to_shape("order", given[1]), arrays.shape), /*is_mask=*/true};
    }
    const MutableView view = PyCapsule_CheckExact(given.ptr()) ? hold(given) : number(given);
    const graph::Slot slot = {{}, view.dtype, view.shape, view.strides};
    return {view.data, view.dtype, slot.broadcast(arrays.shape).strides};
  }

  MutableView hold(nb::handle capsule) {
    return view_of(held_.emplace_back(nb::cast<Exported>(capsule, /*convert=*/false)));
  }

  MutableView number(nb::handle given) {
    const double value = given.is_none() ? 0 : nb::cast<double>(given);
    Number& held = numbers_.at(number_count_++);
    held = type_ == DType::float32 ? Number{.single = static_cast<float>(value)}
                                   : Number{.twice = value};
    return {&held, type_, {}, {}};
  }

  DType type_;
  std::vector<Exported> held_;
  std::array<Number, training::most_operands> numbers_{};
  std::size_t number_count_ = 0;
};

template <class Call>
void call_without_gil(const Call& call) {
  const GilReleased scope;
  call();
}

void run_loop(const Loop& loop, nb::handle shape, const nb::list& inputs, const nb::list& outputs) {
  const LoopArrays given(loop, shape, inputs, outputs);
  call_without_gil([&] { loop.run(given.arrays); });
}

template <auto Method>
void run_with_pool(const Loop& loop, nb::handle shape, const nb::list& inputs,
                   const nb::list& outputs, const std::vector<std::array<Index, 4>>& windows,
                   const Exported& values, const Exported& winners) {
  const LoopArrays given(loop, shape, inputs, outputs);
  training::Pool pool = {{}, view_of(values), view_of(winners)};
  for (const auto& [kernel, stride, padding, dilation] : windows)
    pool.axes.push_back({kernel, stride, padding, dilation});
  call_without_gil([&] { (loop.*Method)(given.arrays, pool); });
}

void draw_mask(const nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& mask,
               std::int64_t seed, double drop) {
  const std::span words(reinterpret_cast<std::uint32_t*>(mask.data()), mask.size() / 4);
  call_without_gil([&] { training::draw_mask(words, seed, drop); });
}

template <class T>
using Table = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// A matrix is its axis, and the three arrays of its compressed rows.
using Matrix = std::tuple<int, Table<Index>, Table<Index>, Table<double>>;

void resample_axes(const Exported& to, const Exported& from, const std::vector<Matrix>& matrices) {
  const auto copied = [](const auto& table) {
    return std::vector(table.data(), table.data() + table.size());
  };
  std::vector<graph::Taps> axes;
  axes.reserve(matrices.size());
  for (const auto& [axis, starts, sources, weights] : matrices)
    axes.push_back({axis, copied(starts), copied(sources), copied(weights)});
  call_without_gil([&] { training::resample(view_of(to), view_of(from), std::move(axes)); });
}

using AttentionFields =
    std::tuple<Exported, Exported, Exported, std::optional<Exported>, double, bool>;

training::Attention to_attention(const AttentionFields& fields) {
  const auto& [q, k, v, bias, scale, is_causal] = fields;
  return {view_of(q), view_of(k),
          view_of(v), bias ? std::optional<View>(view_of(*bias)) : std::nullopt,
          scale,      is_causal};
}

void attend(const Exported& to, const AttentionFields& attention) {
  call_without_gil([&] { training::attend(view_of(to), to_attention(attention)); });
}

void attention_gradients(const Exported& q, const Exported& k, const Exported& v,
                         const Exported& gradient, const AttentionFields& attention) {
  call_without_gil([&] {
    training::attention_gradients({view_of(q), view_of(k), view_of(v)}, view_of(gradient),
                                  to_attention(attention));
  });
}

}  // namespace

void bind_training(nb::module_& module) {
  module.attr("MOST_LOOP_OPERANDS") = training::most_operands;
  module.attr("MOST_LOOP_INSTRUCTIONS") = training::most_instructions;
  module.attr("MOST_POOL_TAPS") = training::Pool::most_taps;
  nb::class_<Loop>(module, "Loop")
      .def("__init__", make_loop)
      .def("run", run_loop)
      .def("run_and_pool", run_with_pool<&Loop::run_and_pool>)
      .def("unpool_and_run", run_with_pool<&Loop::unpool_and_run>);
  module.def("draw_mask", draw_mask);
  module.def("resample_axes", resample_axes);
  module.def("attend", attend);
  module.def("attention_gradients", attention_gradients);
}

}  // namespace faltung::python
