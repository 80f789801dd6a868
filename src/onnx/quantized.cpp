// Spells out the operators that take and give quantized tensors. Those that multiply become a layer
// on integers, and the others their real operator between DequantizeLinear and QuantizeLinear. The
// graph's passes then treat them as they treat a file in that form.
#include "core/types.hpp"
#include "onnx/rewrite.hpp"

namespace faltung::onnx {
namespace {

/// Dequantizes an operand with the scale and the zero point that follow it.
std::string real_operand(Rewrite& r, std::size_t at) {
  return r.add("DequantizeLinear", {r.operand(at), r.operand(at + 1), r.operand(at + 2)});
}

/// Makes the node quantize `reals`, with the scale at this operand and the zero point after it. A
/// zero point that is left out is 0, in the type of the operand `like`.
void quantize_result(Rewrite& r, const std::string& reals, std::size_t scale,
                     std::size_t like = 0) {
  std::string zero = r.operand(scale + 1);
  if (zero.empty()) zero = r.add("CastLike", {r.constant(Tensor::scalar(0)), r.operand(like)});
  r.become("QuantizeLinear", {reals, r.operand(scale), zero});
}

/// Returns the name of the operator without its prefix.
std::string real_operator(const Rewrite& r) { return r.node.op.substr(sizeof "QLinear" - 1); }

std::string scaled(Rewrite& r, const std::string& sums, const std::string& scale) {
  const Index float_code = facts_of(DType::float32).onnx_code;
  return r.add("Mul", {r.add("Cast", {sums}, {{"to", float_code}}), scale});
}

/// Returns the scale of a product, from those of its factors. A vector on the left is for the rows,
/// and one number counts as having no axes.
std::string product_scale(Rewrite& r, const std::string& left, const std::string& right) {
  const auto integer = [&](Index value) { return r.constant(Tensor::of({value})); };
  const auto shaped = [&](const std::string& scale, Index least_rank) {
    const std::string shape = r.add("Shape", {scale});
    const std::string rank = r.add("Max", {r.add("Shape", {shape}), integer(least_rank)});
    const std::string is_one = r.add("Equal", {r.add("Size", {scale}), integer(1)});
    const std::string sizes = r.add("Concat", {shape, integer(1)}, {{"axis", Index{0}}});
    const std::string end = r.add("Where", {is_one, integer(0), rank});
    return r.add("Reshape", {scale, r.add("Slice", {sizes, integer(0), end})},
                 {{"allowzero", Index{1}}});
  };
  return r.add("Mul", {shaped(left, 2), shaped(right, 1)});
}

/// An operator may have channels_last=1 only after ONNX Runtime has optimized the file for itself.
/// That attribute then stays, and the refusal names it.
void require_channels_first(Rewrite& r) {
  const Index channels_last = r.take<Index>("channels_last").value_or(0);
  if (channels_last != 0) r.node.attributes["channels_last"] = Attribute(channels_last);
}

void convolution(Rewrite& r) {
  require_channels_first(r);
  const std::string sums =
      r.add("ConvInteger", {r.operand(0), r.operand(3), r.operand(2), r.operand(5), r.operand(8)},
            r.node.attributes);
  quantize_result(r, r.add("DequantizeLinear", {sums, r.add("Mul", {r.operand(1), r.operand(4)})}),
                  6);
}

void product(Rewrite& r) {
  const std::string sums =
      r.add("MatMulInteger", {r.operand(0), r.operand(3), r.operand(2), r.operand(5)});
  quantize_result(r, scaled(r, sums, product_scale(r, r.operand(1), r.operand(4))), 6);
}

void general_product(Rewrite& r) {
  const auto factor = [&](std::size_t at, const std::string& key) {
    return r.take<Index>(key).value_or(0) != 0 ? r.add("Transpose", {r.operand(at)})
                                               : r.operand(at);
  };
  const std::string sums = r.add("MatMulInteger", {factor(0, "transA"), factor(3, "transB"),
                                                   r.operand(2), r.operand(5), r.operand(6)});
  const std::string alpha = r.constant(Tensor::scalar(r.take<double>("alpha").value_or(1)));
  const std::string reals =
      scaled(r, sums, product_scale(r, r.add("Mul", {alpha, r.operand(1)}), r.operand(4)));
  r.operand(7).empty() ? r.become("Identity", {reals}) : quantize_result(r, reals, 7);
}

void real_product(Rewrite& r, const Names& factors, const std::string& scale,
                  const std::string& bias) {
  const std::string reals = scaled(r, r.add("MatMulInteger", factors), scale);
  bias.empty() ? r.become("Identity", {reals}) : r.become("Add", {reals, bias});
}

void product_to_reals(Rewrite& r) {
  real_product(r, {r.operand(0), r.operand(1), r.operand(4), r.operand(5)},
               product_scale(r, r.operand(2), r.operand(3)), r.operand(6));
}

void dynamic_product(Rewrite& r) {
  const Names a = r.add_many("DynamicQuantizeLinear", 3, {r.operand(0)});
  real_product(r, {a[0], r.operand(1), a[2], r.operand(3)}, r.add("Mul", {a[1], r.operand(2)}),
               r.operand(4));
}

/// The weights are stored transposed. They are dequantized once, and the input is not quantized.
void dynamic_lstm(Rewrite& r) {
  const auto weight = [&](std::size_t at, std::size_t scale) {
    const auto by_direction = [&](std::size_t operand) {
      return r.add("Reshape", {r.operand(operand), r.constant(Tensor::of({0, -1, 1}))});
    };
    const auto real = [&](const std::string& name) {
      return r.add("CastLike", {name, r.operand(scale)});
    };
    const std::string turned = r.add("Transpose", {r.operand(at)}, {{"perm", Integers{0, 2, 1}}});
    return r.add(
        "Mul", {r.add("Sub", {real(turned), real(by_direction(scale + 1))}), by_direction(scale)});
  };
  Names operands = r.node.inputs;
  operands.resize(8);
  operands[1] = weight(1, 8);
  operands[2] = weight(2, 10);
  r.become("LSTM", std::move(operands), r.node.attributes);
}

void unary(Rewrite& r) {
  require_channels_first(r);
  if (r.take<Index>("opset").value_or(13) < 13) r.node.attributes["flattens"] = Attribute(Index{1});
  quantize_result(r, r.add(real_operator(r), {real_operand(r, 0)}, r.node.attributes), 3);
}

void binary(Rewrite& r) {
  quantize_result(r, r.add(real_operator(r), {real_operand(r, 0), real_operand(r, 3)}), 6);
}

void selection(Rewrite& r) {
  quantize_result(r, r.add("Where", {r.operand(0), real_operand(r, 1), real_operand(r, 4)}), 7, 1);
}

void concatenation(Rewrite& r) {
  Names parts;
  for (std::size_t at = 2; at < r.node.inputs.size(); at += 3) parts.push_back(real_operand(r, at));
  quantize_result(r, r.add("Concat", std::move(parts), r.node.attributes), 0, 2);
}

void same_as_onnx(Rewrite& r) { r.node.domain.clear(); }

struct Spelling {
  std::string_view op;
  void (*rewrite)(Rewrite&);
  bool is_standard = false;  ///< The operator is in ONNX's own domain too.
};

constexpr auto spellings = std::to_array<Spelling>({
    {"QLinearConv", convolution, true},
    {"QLinearMatMul", product, true},
    {"QGemm", general_product},
    {"MatMulIntegerToFloat", product_to_reals},
    {"DynamicQuantizeMatMul", dynamic_product},
    {"DynamicQuantizeLSTM", dynamic_lstm},
    {"QLinearAdd", binary},
    {"QLinearMul", binary},
    {"QLinearAveragePool", unary},
    {"QLinearGlobalAveragePool", unary},
    {"QLinearLeakyRelu", unary},
    {"QLinearReduceMean", unary},
    {"QLinearSigmoid", unary},
    {"QLinearSoftmax", unary},
    {"QLinearWhere", selection},
    {"QLinearConcat", concatenation},
    {"QuantizeLinear", same_as_onnx},
    {"DequantizeLinear", same_as_onnx},
});

}  // namespace

void spell_out_quantized(Rewrite& r) {
  const auto* spelling = std::ranges::find(spellings, r.node.op, &Spelling::op);
  if (spelling == spellings.end()) return;
  if (r.node.domain == "com.microsoft" || (r.node.domain.empty() && spelling->is_standard))
    spelling->rewrite(r);
}

}  // namespace faltung::onnx
