// Implements the C interface's models, their outputs and their profiles.
#include "c/border.hpp"
#include "c/call.hpp"
#include "c/objects.hpp"
#include "faltung/load.hpp"

using namespace faltung;
using namespace faltung::c;

struct faltung_outputs {
  std::vector<Tensor> tensors;
};

struct faltung_profile {
  std::vector<StepProfile> steps;
};

namespace {

static_assert(FALTUNG_ANY == any_size);

template <class Owner, class Entry>
std::int32_t count_of(const Owner* owner, std::vector<Entry> Owner::*list) {
  return owner != nullptr ? static_cast<std::int32_t>((owner->*list).size()) : 0;
}

/// Returns the entry with this number, or null if there is none.
template <class Owner, class Entry>
const Entry* entry_of(const Owner* owner, std::vector<Entry> Owner::*list, std::int32_t number) {
  return number >= 0 && number < count_of(owner, list) ? &(owner->*list)[number] : nullptr;
}

const char* name_of_port(const Port* port) {
  return port != nullptr ? port->name.c_str() : nullptr;
}

const char* text_of_step(const faltung_profile* profile, std::int32_t number,
                         std::string StepProfile::*field) {
  const StepProfile* step = entry_of(profile, &faltung_profile::steps, number);
  return step != nullptr ? (step->*field).c_str() : nullptr;
}

double number_of_step(const faltung_profile* profile, std::int32_t number,
                      double StepProfile::*field) {
  const StepProfile* step = entry_of(profile, &faltung_profile::steps, number);
  return step != nullptr ? step->*field : 0;
}

void declare(const Port& port, faltung_array* declared) {
  const Dims shape = port.shape.value_or(Dims{});
  // Nothing has checked the sizes that a file declares for an output.
  double count = 1;
  for (const Index size : shape) count *= static_cast<double>(std::max<Index>(size, 1));
  const bool is_fixed =
      port.shape && std::ranges::count(shape, any_size) == 0 && count <= max_tensor_bytes;
  describe(declared, port.type, shape, is_fixed ? dense_strides(shape) : shape);
  if (!is_fixed) declared->strides[0] = INT64_MIN;
  if (!port.has_type) declared->dtype = FALTUNG_ANY;
  if (!port.shape) declared->rank = FALTUNG_ANY;
}

std::vector<Tensor> to_tensors(const faltung_model& model, const faltung_array* const* inputs,
                               std::int32_t count) {
  std::vector<Tensor> tensors;
  read_inputs(model.inputs, inputs, count, tensors);
  return tensors;
}

}  // namespace

faltung_status faltung_model_load(const char* path, faltung_model** model) {
  return guarded([&] {
    faltung_model*& result = required("model", model);
    result = new faltung_model(load(&required("path", path)));
  });
}

faltung_status faltung_model_load_bytes(const void* bytes, std::size_t size,
                                        faltung_model** model) {
  return guarded([&] {
    faltung_model*& result = required("model", model);
    result = new faltung_model(
        load(std::span(&required("bytes", static_cast<const std::byte*>(bytes)), size)));
  });
}

void faltung_model_destroy(faltung_model* model) { delete model; }

std::int32_t faltung_model_input_count(const faltung_model* model) {
  return count_of(model, &faltung_model::inputs);
}

std::int32_t faltung_model_output_count(const faltung_model* model) {
  return count_of(model, &faltung_model::outputs);
}

const char* faltung_model_input_name(const faltung_model* model, std::int32_t number) {
  return name_of_port(entry_of(model, &faltung_model::inputs, number));
}

const char* faltung_model_output_name(const faltung_model* model, std::int32_t number) {
  return name_of_port(entry_of(model, &faltung_model::outputs, number));
}

faltung_status faltung_model_input(const faltung_model* model, std::int32_t number,
                                   faltung_array* declared) {
  return guarded(
      [&] { declare(numbered(required("model", model).inputs, "input", number), declared); });
}

faltung_status faltung_model_output(const faltung_model* model, std::int32_t number,
                                    faltung_array* declared) {
  return guarded(
      [&] { declare(numbered(required("model", model).outputs, "output", number), declared); });
}

faltung_status faltung_model_with_shape(const faltung_model* model, const char* name,
                                        std::int32_t rank, const std::int64_t* shape,
                                        faltung_model** reshaped) {
  return guarded([&] {
    faltung_model*& result = required("reshaped", reshaped);
    if (rank < 0 || rank > max_rank)
      fail("the rank is ", rank, "; it must be from 0 to ", max_rank);
    Dims sizes;
    while (sizes.size() < rank) sizes.push_back((&required("shape", shape))[sizes.size()]);
    result = new faltung_model(
        required("model", model).model.with_shapes({{&required("name", name), sizes}}));
  });
}

faltung_status faltung_model_run(const faltung_model* model, const faltung_array* const* inputs,
                                 std::int32_t count, const faltung_call* call,
                                 faltung_outputs** outputs) {
  return guarded([&] {
    faltung_outputs*& result = required("outputs", outputs);
    const std::vector<Tensor> tensors = to_tensors(required("model", model), inputs, count);
    const Call running(call);
    result = new faltung_outputs{model->model(tensors)};
  });
}

faltung_status faltung_outputs_get(const faltung_outputs* outputs, std::int32_t number,
                                   faltung_array* array) {
  return guarded([&] { view_output(required("outputs", outputs).tensors, number, array); });
}

void faltung_outputs_destroy(faltung_outputs* outputs) { delete outputs; }

faltung_status faltung_model_profile(const faltung_model* model, const faltung_array* const* inputs,
                                     std::int32_t count, const faltung_call* call,
                                     faltung_profile** profile) {
  return guarded([&] {
    faltung_profile*& result = required("profile", profile);
    const std::vector<Tensor> tensors = to_tensors(required("model", model), inputs, count);
    const Call running(call);
    result = new faltung_profile{model->model.profile(tensors).steps};
  });
}

void faltung_profile_destroy(faltung_profile* profile) { delete profile; }

std::int32_t faltung_profile_step_count(const faltung_profile* profile) {
  return count_of(profile, &faltung_profile::steps);
}

const char* faltung_step_name(const faltung_profile* profile, std::int32_t number) {
  return text_of_step(profile, number, &StepProfile::name);
}

const char* faltung_step_operators(const faltung_profile* profile, std::int32_t number) {
  return text_of_step(profile, number, &StepProfile::operators);
}

const char* faltung_step_algorithm(const faltung_profile* profile, std::int32_t number) {
  return text_of_step(profile, number, &StepProfile::algorithm);
}

const char* faltung_step_problem(const faltung_profile* profile, std::int32_t number) {
  return text_of_step(profile, number, &StepProfile::problem);
}

double faltung_step_flops(const faltung_profile* profile, std::int32_t number) {
  return number_of_step(profile, number, &StepProfile::flops);
}

double faltung_step_seconds(const faltung_profile* profile, std::int32_t number) {
  return number_of_step(profile, number, &StepProfile::seconds);
}
