// Checks and simple operations on the caller's arrays. A parameter `name` is the name of the
// argument, for messages. The `leader` is the argument whose type and device the others must match.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "core/problem.hpp"

namespace faltung {

/// No array has more elements than this, so sizes in bytes and sums of a few sizes cannot overflow.
inline constexpr Index most_elements = Index{1} << 56;

/// Throws ValueError if a size is negative or their product is above most_elements.
Index count_elements(std::string_view name, const Dims& shape);

/// Throws ValueError unless each axis has a stride, and spans at most most_elements.
void check_strides(std::string_view name, const Dims& shape, const Dims& strides);

/// Throws unless the view is well formed, and has the type and location of `leader`. The CPU reads
/// elements at any address, as checkpoints leave them; a GPU needs them aligned.
void check_view(std::string_view name, const View& view, std::string_view leader_name,
                const View& leader);

/// Does what check_view() does, but checks neither the type nor that the locations agree.
void check_form(std::string_view name, const View& view);

/// Does what check_view() does for a convolution or a product, whose leader may also be uint8 or
/// int8. The view must then have the type that Types::all() gives its `role`.
void check_operand(std::string_view name, const View& view, DType Types::*role,
                   std::string_view leader_name, const View& leader);

/// Throws ValueError unless `out` has this shape, is aligned, and no two of its elements share
/// memory.
void check_out(const MutableView& out, const Dims& shape);

/// Returns the strides that broadcast the view to `shape`. Throws ValueError if there are none.
Dims broadcast_strides(std::string_view name, const View& view, const Dims& shape);

/// Returns an epilogue with this bias and scale. Throws unless they suit `count` outputs, which the
/// message calls `outputs`.
Epilogue check_bias_and_scale(const Bias& bias, const Scale& scale, std::string_view leader_name,
                              const View& leader, Index count, std::string_view outputs);

/// Returns whether the blend differs from the default. If it does, this throws ValueError unless
/// there is an `out` on the CPU.
bool check_blend(const Blend& blend, const std::optional<MutableView>& out);

/// Returns whether the two views' ranges of addresses meet.
bool may_overlap(const View& a, const View& b);

/// Returns whether a result can be formed in `out` while these operands are read. Null operands are
/// skipped.
bool is_apart(const View& out, std::initializer_list<const View*> operands);

/// Copies between views that have one shape and location, and do not overlap. If their types
/// differ, they must be on the CPU, and one must have the type of the other's sums.
void copy_elements(const View& from, const MutableView& to);

/// Adds `from` to `to`. They must have one type, shape and location, and must not overlap, but `to`
/// may have strides of 0.
void add_elements(const View& from, const MutableView& to);

/// Sets to = alpha * from + beta * to, on the CPU. `from` has the type of the sums.
void blend_elements(const View& from, const MutableView& to, const Blend& blend);

/// Sets to = beta * to, on the CPU. It does not read `to` if beta is 0.
void scale_elements(const MutableView& to, double beta);

void clear_elements(const MutableView& to);

/// Returns an array without axes that holds 1, of the type and in the location of `like`.
Array one_like(const View& like);

/// Returns strides without gaps, which keep the order that the view's axes have in memory.
Dims dense_strides_like(const View& view);

/// Throws ValueError if the view has elements but no address.
void check_pointer(std::string_view name, const View& view);

}  // namespace faltung
