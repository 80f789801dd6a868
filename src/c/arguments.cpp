// Converts the structs of the C interface to the C++ interface's views, options and parameters.
#include "c/arguments.hpp"

#include "api/views.hpp"
#include "core/names.hpp"

namespace faltung::c {
namespace {

static_assert(int{FALTUNG_MAX_RANK} == max_rank);
static_assert(FALTUNG_BFLOAT16 == static_cast<int>(DType::bfloat16));
static_assert(FALTUNG_BOOL == static_cast<int>(DType::boolean));
static_assert(FALTUNG_PAD_CIRCULAR == static_cast<int>(PaddingMode::circular));
static_assert(int{FALTUNG_TANH} == int{Activation::tanh});

template <class Enum>
Enum to_enum(std::string_view owner, std::string_view field, std::int64_t value, Enum last) {
  if (value < 0 || value > static_cast<std::int64_t>(last)) {
    fail(owner, "'s ", field, " is ", value,
         "; it must be one of faltung.h's constants, from 0 to ", static_cast<int>(last));
  }
  return static_cast<Enum>(value);
}

Dims to_dims(const std::int64_t* values, int count) {
  Dims dims;
  for (int axis = 0; axis < count; ++axis) dims.push_back(values[axis]);
  return dims;
}

template <class Params, class Given>
void read_post_ops(const Given& given, Params& params) {
  if (given.bias != nullptr) params.bias = View(to_view("bias", given.bias));
  params.activation = {to_enum("params", "activation", given.activation, Activation::tanh),
                       given.slope};
}

}  // namespace

MutableView to_shaped_view(std::string_view name, const faltung_array* array) {
  const auto given = read_struct<faltung_array>(name, &required(name, array), FALTUNG_ARRAY_INIT);
  if (given.rank < 0 || given.rank > max_rank)
    fail(name, " has the rank ", given.rank, "; it must be from 0 to ", max_rank);
  return {given.data, to_enum(name, "dtype", given.dtype, DType::boolean),
          to_dims(given.shape, given.rank), to_dims(given.strides, given.rank)};
}

MutableView to_view(std::string_view name, const faltung_array* array) {
  const MutableView view = to_shaped_view(name, array);
  if (!view.strides.empty() && view.strides[0] == INT64_MIN)
    fail(name, " has no strides; set them, or call faltung_set_dense_strides");
  return view;
}

Options to_options(const faltung_options* options) {
  const auto given = read_struct<faltung_options>("options", options, FALTUNG_OPTIONS_INIT);
  if (given.workspace_limit < -1)
    fail("workspace_limit is ", given.workspace_limit, "; it must be a number of bytes, or -1");
  if (given.tune < -1 || given.tune > 1) fail("tune is ", given.tune, "; it must be 0, 1 or -1");
  Options read;
  if (given.threads != 0) read.threads = given.threads;
  if (given.tune >= 0) read.tune = given.tune == 1;
  if (given.workspace_limit >= 0) read.workspace_limit = given.workspace_limit;
  if (given.tune_seconds != 0) read.tune_seconds = given.tune_seconds;
  if (given.accuracy != nullptr) read.accuracy = parse_accuracy(given.accuracy);
  if (given.algorithm != nullptr) read.algorithm = given.algorithm;
  if (given.isa != nullptr) read.isa = given.isa;
  return read;
}

ConvParams to_params(const faltung_conv_params* params, const View& weight) {
  const auto given = read_struct<faltung_conv_params>("params", params, FALTUNG_CONV_PARAMS_INIT);
  // A weight of another rank is refused later, with a message about its shape.
  const int rank = std::clamp(weight.shape.size() - 2, 1, spatial_axes);
  const auto each = [&](const std::int64_t* values) { return PerAxis(to_dims(values, rank)); };
  ConvParams read = {
      .stride = each(given.stride),
      .padding = Padding::sides(each(given.padding_low), each(given.padding_high)),
      .dilation = each(given.dilation),
      .groups = given.groups,
      .padding_mode = to_enum("params", "padding_mode", given.padding_mode, PaddingMode::circular),
      .transposed = given.transposed != 0,
      .output_padding = each(given.output_padding)};
  read_post_ops(given, read);
  if (std::any_of(given.pool_kernel, given.pool_kernel + rank,
                  [](Index size) { return size != 0; })) {
    PerAxis stride = each(given.pool_stride);
    for (int axis = 0; axis < rank; ++axis) {
      if (stride.values[axis] == 0) stride.values[axis] = given.pool_kernel[axis];
    }
    read.pool = MaxPool{each(given.pool_kernel), stride, each(given.pool_padding),
                        given.pool_ceil_mode != 0};
  }
  return read;
}

MatmulParams to_params(const faltung_matmul_params* params) {
  MatmulParams read;
  read_post_ops(read_struct<faltung_matmul_params>("params", params, FALTUNG_MATMUL_PARAMS_INIT),
                read);
  return read;
}

void describe(faltung_array* array, DType dtype, const Dims& shape, const Dims& strides) {
  read_struct<faltung_array>("out", &required("out", array), FALTUNG_ARRAY_INIT);
  array->dtype = static_cast<std::int32_t>(dtype);
  array->rank = shape.size();
  std::copy(shape.begin(), shape.end(), array->shape);
  std::copy(strides.begin(), strides.end(), array->strides);
}

}  // namespace faltung::c
