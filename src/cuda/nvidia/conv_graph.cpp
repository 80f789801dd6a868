// Describes a convolution and its post-ops to cuDNN, as a graph of backend operations.
#include "cuda/nvidia/conv_graph.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace faltung::cuda {
namespace {

using Numbers = std::vector<std::int64_t>;

/// The ids of the tensors. Those that only pass from one operation to the next, which cuDNN calls
/// virtual, count up from first_virtual.
enum Id : std::int64_t { input_id = 1, weight_id, output_id, bias_id, residual_id, first_virtual };

/// cuDNN's names for the parts of a pass's operation. x, w and y are as in Pass::forward.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, convolution, alpha, beta;
};

/// The entries are in the order of enum Pass.
constexpr std::array<PassNames, 3> pass_names = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

cudnnDataType_t data_type(DType dtype) {
  return with_float_type(dtype, []<class T>(T) {
    if (std::same_as<T, Float16>) return CUDNN_DATA_HALF;
    if (std::same_as<T, BFloat16>) return CUDNN_DATA_BFLOAT16;
    return std::same_as<T, float> ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
  });
}

/// Returns the `leading` numbers, followed by one field of each spatial axis.
Numbers along_axes(const DenseConv& conv, Index Window::*field, Numbers leading = {}) {
  for (int axis = spatial_axes - spatial_rank(conv); axis < spatial_axes; ++axis)
    leading.push_back(conv.axes[axis].*field);
  return leading;
}

/// cuDNN tells layouts apart by their strides, so an axis of size 1 has the one that it would have
/// if it were longer.
Numbers dense_strides(const Numbers& shape, bool channels_last) {
  Numbers strides(shape.size());
  std::int64_t step = channels_last ? shape[1] : 1;
  for (std::size_t axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  strides[1] = channels_last ? 1 : step;
  strides[0] = channels_last ? step : step * shape[1];
  return strides;
}

/// The sums stay in float32 from one operation to the next.
Descriptor tensor(const DenseConv& conv, std::int64_t id, const Numbers& shape) {
  const bool is_virtual = id >= first_virtual;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           is_virtual ? CUDNN_DATA_FLOAT : data_type(conv.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, dense_strides(shape, conv.channels_last))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, conv.alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .finalize();
}

/// cuDNN infers the groups from the channels of x and w.
Descriptor convolution(const DenseConv& conv, const Descriptor& x, const Descriptor& w,
                       const Descriptor& y) {
  Descriptor geometry(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, spatial_rank(conv))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, along_axes(conv, &Window::pad))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, along_axes(conv, &Window::pad))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along_axes(conv, &Window::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_axes(conv, &Window::stride))
      .finalize();
  const PassNames& names = pass_names[static_cast<int>(conv.pass)];
  return Descriptor(names.operation)
      .set(names.x, x)
      .set(names.w, w)
      .set(names.y, y)
      .set(names.convolution, geometry)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
}

Descriptor pointwise(cudnnPointwiseMode_t mode) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
}

/// addition() and relu() return operations whose input and result the caller must still set.
Descriptor addition(const Descriptor& term) {
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise(CUDNN_POINTWISE_ADD).finalize())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, term);
}

Descriptor relu() {
  Descriptor function = pointwise(CUDNN_POINTWISE_RELU_FWD);
  function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
               CUDNN_PROPAGATE_NAN);
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
}

/// Returns the post-ops in the order that cuDNN's precompiled engines match: the residual comes
/// before the bias.
std::vector<Descriptor> fused_post_ops(const DenseConv& conv, const Numbers& result) {
  std::vector<Descriptor> post_ops;
  if (conv.epilogue.residual) post_ops.push_back(addition(tensor(conv, residual_id, result)));
  if (conv.epilogue.bias != BiasKind::none) {
    Numbers shape(result.size(), 1);
    shape[1] = result[1];
    post_ops.push_back(addition(tensor(conv, bias_id, shape)));
  }
  if (conv.epilogue.activation.kind == Activation::relu) post_ops.push_back(relu());
  return post_ops;
}

/// Only these patterns have fast precompiled engines. For others, cuDNN 9.19 takes a tenth of a
/// second to list engines that then take a second to compile, for each new size.
bool can_fuse(const DenseConv& conv) {
  if (conv.epilogue == Epilogue{}) return true;
  const Activation::Kind kind = conv.epilogue.activation.kind;
  return conv.pass == Pass::forward && conv.epilogue.bias == BiasKind::vector &&
         (kind == Activation::none || kind == Activation::relu);
}

bool has_int_sizes(const DenseConv& conv) {
  constexpr Index most = std::numeric_limits<int>::max();
  const auto fits = [](Index size) { return size >= 1 && size <= most; };
  return fits(conv.batch) && fits(conv.groups * conv.in_channels) &&
         fits(conv.groups * conv.out_channels) &&
         std::ranges::all_of(conv.axes, [&](const Window& axis) {
           return axis.pad >= 0 && fits(axis.input) && fits(axis.input + 2 * axis.pad) &&
                  fits(axis.output) && fits(axis.stride) && fits(axis.dilation);
         });
}

}  // namespace

int spatial_rank(const DenseConv& conv) {
  const Window& depth = conv.axes[0];
  return depth.input == 1 && depth.kernel == 1 && depth.pad == 0 ? 2 : 3;
}

std::vector<Descriptor> conv_operations(const DenseConv& conv) {
  if (conv.dtype == DType::float64 || !can_fuse(conv) || !has_int_sizes(conv)) return {};
  const Index filters = conv.groups * conv.out_channels;
  const Numbers x = along_axes(conv, &Window::input, {conv.batch, conv.groups * conv.in_channels});
  const Numbers w = along_axes(conv, &Window::kernel, {filters, conv.in_channels});
  const Numbers y = along_axes(conv, &Window::output, {conv.batch, filters});

  std::vector<Descriptor> operations;
  if (conv.pass == Pass::input_gradient) {
    operations = {convolution(conv, tensor(conv, output_id, x), tensor(conv, weight_id, w),
                              tensor(conv, input_id, y))};
  } else if (conv.pass == Pass::weight_gradient) {
    operations = {convolution(conv, tensor(conv, input_id, x), tensor(conv, output_id, w),
                              tensor(conv, weight_id, y))};
  } else {
    std::vector<Descriptor> post_ops = fused_post_ops(conv, y);
    const auto result_after = [&](std::int64_t done) {
      return tensor(conv, done == std::ssize(post_ops) ? output_id : first_virtual + done, y);
    };
    Descriptor result = result_after(0);
    operations = {convolution(conv, tensor(conv, input_id, x), tensor(conv, weight_id, w), result)};
    for (Descriptor& post_op : post_ops) {
      post_op.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, result);
      result = result_after(std::ssize(operations));
      operations.push_back(post_op.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
    }
  }
  for (const Descriptor& operation : operations) {
    if (operation.try_finalize() != CUDNN_STATUS_SUCCESS) return {};
  }
  return operations;
}

Descriptor bind_operands(const Epilogue& epilogue, const Operands& operands, void* workspace) {
  std::array<std::int64_t, 5> ids = {input_id, weight_id, output_id};
  std::array<const void*, 5> pointers = {operands.input, operands.weight, operands.output};
  std::size_t count = 3;
  const auto add = [&](Id id, const void* pointer) {
    ids[count] = id;
    pointers[count++] = pointer;
  };
  if (epilogue.bias != BiasKind::none) add(bias_id, operands.bias);
  if (epilogue.residual) add(residual_id, operands.residual);
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers.data())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
}

}  // namespace faltung::cuda
