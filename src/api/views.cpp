// Checks the caller's views, and copies, adds or blends whole arrays outside any plan.
#include "api/views.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "api/enumerations.hpp"
#include "core/text.hpp"
#include "kernels/cell_set.hpp"
#include "kernels/select.hpp"
#include "runtime/gpu.hpp"

namespace faltung {
namespace {

/// Returns the addresses of the view's first byte and of the one past its last. They are equal if
/// the view is empty.
std::pair<std::uintptr_t, std::uintptr_t> bounds(const View& view) {
  auto low = reinterpret_cast<std::uintptr_t>(view.data);
  std::uintptr_t high = low + size_of(view.dtype);
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 0) return {};
    const Index reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

void check_alignment(std::string_view name, const View& view) {
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0)
    fail(name, " is not aligned to its elements of ", size_of(view.dtype), " bytes");
}

/// Calls one of the Copies on whole arrays.
template <class Operation, class... More>
void apply(Operation Copies::*operation, DType stored, const View& from, const MutableView& to,
           const More&... more) {
  std::array<CopyAxis, max_rank> axes;
  for (int axis = 0; axis < from.shape.size(); ++axis) {
    axes[axis] = {from.shape[axis], from.strides[axis], to.strides[axis]};
  }
  const Copies& copies = copies_for(*available_kernels().front(), stored);
  (copies.*operation)(from.data, to.data, axes.data(), from.shape.size(), more...);
}

void copy_bytes(const View& from, const MutableView& to, int axis = 0, Index source = 0,
                Index target = 0) {
  const auto along = [&](int at) {
    return at < from.shape.size() ? CopyAxis{from.shape[at], from.strides[at], to.strides[at]}
                                  : CopyAxis{};
  };
  if (axis + 2 < from.shape.size()) {
    const auto [size, from_step, to_step] = along(axis);
    for (Index at = 0; at < size; ++at)
      copy_bytes(from, to, axis + 1, source + at * from_step, target + at * to_step);
  } else if (along(axis).size > 0 && along(axis + 1).size > 0) {
    available_kernels().front()->cells->copy_bytes(
        static_cast<const std::byte*>(from.data) + source,
        static_cast<std::byte*>(to.data) + target, along(axis), along(axis + 1), 0);
  }
}

/// Returns zeros of this type and shape, which all lie at one address.
View zeros(DType dtype, const Dims& shape) {
  static constexpr std::array<std::byte, 8> zero alignas(8){};
  Dims still;
  while (still.size() < shape.size()) still.push_back(0);
  return {static_cast<const void*>(zero.data()), dtype, shape, still};
}

template <class Operation, class From>
void apply_on_gpu(Operation GpuLibrary::*operation, const From& from, const MutableView& to) {
  const SelectedGpu selected(to.location);
  if (count_elements("the array", to.shape) > 0)
    (gpu_library().*operation)(from, to, current_stream());
}

}  // namespace

Index count_elements(std::string_view name, const Dims& shape) {
  Index count = 1;
  bool empty = false;
  for (const Index size : shape) {
    if (size < 0) fail(name, " has the shape ", shape, "; no size may be negative");
    empty = empty || size == 0;
    if (__builtin_mul_overflow(count, std::max<Index>(size, 1), &count) || count > most_elements) {
      fail(name, " has the shape ", shape, ", which is too large: at most 2^56 elements fit");
    }
  }
  return empty ? 0 : count;
}

void check_strides(std::string_view name, const Dims& shape, const Dims& strides) {
  if (strides.size() != shape.size()) {
    fail(name, " has the shape ", shape, " and the strides ", strides,
         "; it needs one stride for each axis");
  }
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto size = static_cast<double>(std::max<Index>(shape[axis], 1));
    if (size * std::abs(static_cast<double>(strides[axis])) > static_cast<double>(most_elements)) {
      fail(name, " has the shape ", shape, " and the strides ", strides,
           ", which are too large: an axis can span at most 2^56 elements");
    }
  }
}

void check_view(std::string_view name, const View& view, std::string_view leader_name,
                const View& leader) {
  const DType dtype = leader.dtype;
  check_dtype(name, view.dtype);
  check_enumerator(view.location.device, device_names, name, "'s device");
  if (view.location != leader.location) {
    fail(leader_name, " is on ", to_string(leader.location), " but ", name, " is on ",
         to_string(view.location), "; all must be on one device");
  }
  if (view.dtype != dtype) {
    fail<TypeError>(leader_name, " is ", name_of(dtype), " but ", name, " is ", name_of(view.dtype),
                    "; cast ", name, " to ", name_of(dtype), ", or ", leader_name, " to ",
                    name_of(view.dtype));
  }
  if (dtype == DType::float64 && view.location.is_gpu()) {
    fail<TypeError>(name, " is float64; on a GPU it must be float32, float16 or bfloat16");
  }
  check_form(name, view);
}

void check_form(std::string_view name, const View& view) {
  count_elements(name, view.shape);
  check_strides(name, view.shape, view.strides);
  if (view.location.is_gpu()) check_alignment(name, view);
}

void check_operand(std::string_view name, const View& view, DType Types::*role,
                   std::string_view leader_name, const View& leader) {
  if (!is_byte(leader.dtype)) {
    if (&view == &leader && !view.location.is_gpu())
      check_dtype(name, view.dtype, role == &Types::input ? ", uint8, int8" : ", int8");
    if (role == &Types::weight && view.dtype == DType::int8 && !view.location.is_gpu()) {
      fail<TypeError>(leader_name, " is ", name_of(leader.dtype), " but ", name, " is int8; cast ",
                      name, " to ", name_of(leader.dtype), ", or quantize ", leader_name,
                      " to uint8 or int8");
    }
    return check_view(name, view, leader_name, leader);
  }
  check_enumerator(view.location.device, device_names, name, "'s device");
  if (view.location.is_gpu()) {
    fail<TypeError>(leader_name, " is ", name_of(leader.dtype), " and ", name, " is on ",
                    to_string(view.location), "; only the CPU takes integers");
  }
  if (size_of(view.dtype) == 0) check_dtype(name, view.dtype);
  if (const DType wanted = Types::all(leader.dtype).*role; view.dtype != wanted) {
    fail<TypeError>(
        &view == &leader ? "" : concat(leader_name, " is ", name_of(leader.dtype), " but "), name,
        " is ", name_of(view.dtype), "; in a call on integers it must be ", name_of(wanted),
        ". Otherwise cast all arrays to float32");
  }
  check_form(name, view);
}

void check_out(const MutableView& out, const Dims& shape) {
  if (out.shape != shape) fail("out has the shape ", out.shape, "; the result has ", shape);
  if (count_elements("out", shape) == 0) return;
  check_alignment("out", out);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index stride = std::abs(out.strides[axis]);
    Index inner_reach = 0;
    for (int other = 0; other < shape.size(); ++other) {
      const Index step = std::abs(out.strides[other]);
      if (other != axis && step <= stride) inner_reach += (shape[other] - 1) * step;
    }
    if (shape[axis] > 1 && stride <= inner_reach) {
      fail("out has the shape ", shape, " and the strides ", out.strides,
           ", so its elements may share memory; each needs its own");
    }
  }
}

Dims broadcast_strides(std::string_view name, const View& view, const Dims& shape) {
  const int missing = shape.size() - view.shape.size();
  bool fits = missing >= 0;
  Dims strides;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    const Index size = axis < missing ? 1 : view.shape[axis - missing];
    fits = size == 1 || size == shape[axis];
    strides.push_back(size == 1 ? 0 : view.strides[axis - missing]);
  }
  if (!fits) fail(name, " has the shape ", view.shape, ", which does not broadcast to ", shape);
  return strides;
}

Epilogue check_bias_and_scale(const Bias& bias, const Scale& scale, std::string_view leader_name,
                              const View& leader, Index count, std::string_view outputs) {
  const auto kind_of = [&](std::string_view name, const Bias& given) {
    const View* view = std::get_if<View>(&given);
    const double* number = std::get_if<double>(&given);
    if (number != nullptr && is_byte(leader.dtype) && name == "bias" &&
        *number != std::rint(*number))
      fail("bias is ", *number, "; in a call on integers it must be a whole number");
    if (view == nullptr) return number != nullptr ? BiasKind::scalar : BiasKind::none;
    check_operand(name, *view, &Types::output, leader_name, leader);
    if (view->shape.empty() || view->shape == Dims{1}) return BiasKind::scalar;
    if (view->shape != Dims{count}) {
      fail(name, " has the shape ", view->shape, "; it must be one number, or ", Dims{count},
           " with one for each ", outputs);
    }
    return view->strides[0] == 0 ? BiasKind::scalar : BiasKind::vector;
  };
  const BiasKind of_scale = kind_of("scale", scale);
  if (of_scale != BiasKind::none && leader.location.is_gpu())
    fail(leader_name, " is on ", to_string(leader.location), "; only the CPU takes a scale");
  return {.bias = std::max(kind_of("bias", bias), of_scale), .scales = of_scale != BiasKind::none};
}

bool check_blend(const Blend& blend, const std::optional<MutableView>& out) {
  if (blend == Blend{}) return false;
  if (!out) fail("alpha or beta is set, but there is no out to blend the result into");
  if (out->location.is_gpu())
    fail("out is on ", to_string(out->location), "; only the CPU takes an alpha or a beta");
  return true;
}

bool may_overlap(const View& a, const View& b) {
  const auto [a_low, a_high] = bounds(a);
  const auto [b_low, b_high] = bounds(b);
  return a_low < b_high && b_low < a_high;
}

bool is_apart(const View& out, std::initializer_list<const View*> operands) {
  // Only an explanation gets this far without an address.
  return out.data == nullptr || std::ranges::none_of(operands, [&](const View* operand) {
           return operand != nullptr && may_overlap(out, *operand);
         });
}

void copy_elements(const View& from, const MutableView& to) {
  if (to.location.is_gpu()) return apply_on_gpu(&GpuLibrary::copy, from, to);
  if (is_byte(to.dtype)) return copy_bytes(from, to);
  if (to.dtype == DType::int32) return apply(&Copies::move, DType::float32, from, to);
  if (from.dtype == to.dtype) return apply(&Copies::move, to.dtype, from, to);
  if (is_half(from.dtype)) return apply(&Copies::read, from.dtype, from, to);
  apply(&Copies::write, to.dtype, from, to);
}

void add_elements(const View& from, const MutableView& to) {
  if (to.location.is_gpu()) return apply_on_gpu(&GpuLibrary::add, from, to);
  apply(&Copies::move_adding, to.dtype, from, to);
}

void blend_elements(const View& from, const MutableView& to, const Blend& blend) {
  apply(&Copies::write_blended, to.dtype, from, to, blend);
}

void scale_elements(const MutableView& to, double beta) {
  blend_elements(zeros(sum_type(to.dtype), to.shape), to, {.alpha = 0, .beta = beta});
}

void clear_elements(const MutableView& to) {
  if (to.location.is_gpu()) return apply_on_gpu(&GpuLibrary::fill, 0.F, to);
  copy_elements(zeros(to.dtype, to.shape), to);
}

Array one_like(const View& like) {
  Array one(like.dtype, {}, Dims{}, like.location);
  if (like.location.is_gpu()) {
    apply_on_gpu(&GpuLibrary::fill, 1.F, one.view());
  } else if (like.dtype == DType::float64) {
    one.values<double>()[0] = 1;
  } else {
    static constexpr float single = 1;
    copy_elements({&single, {}}, one);
  }
  return one;
}

Dims dense_strides_like(const View& view) {
  Dims strides = view.shape;
  for (int axis = 0; axis < strides.size(); ++axis) {
    strides[axis] = 1;
    for (int other = 0; other < strides.size(); ++other) {
      if (std::pair(std::abs(view.strides[other]), axis) <
          std::pair(std::abs(view.strides[axis]), other))
        strides[axis] *= std::max<Index>(view.shape[other], 1);
    }
  }
  return strides;
}

void check_pointer(std::string_view name, const View& view) {
  if (view.data == nullptr && count_elements(name, view.shape) > 0)
    fail(name, " has the shape ", view.shape, " but its pointer is null");
}

}  // namespace faltung
