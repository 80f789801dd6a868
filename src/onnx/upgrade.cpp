// Rewrites the nodes of earlier opsets in today's terms. Where an attribute has only become an
// operand, as Squeeze's axes have, the operator itself takes both.
#include "onnx/rewrite.hpp"

namespace faltung::onnx {
namespace {

void old_clip(Rewrite& r) { r.node.inputs = {r.operand(0), r.number("min"), r.number("max")}; }
void old_pad(Rewrite& r) { r.node.inputs = {r.operand(0), r.list("pads"), r.number("value")}; }

void old_slice(Rewrite& r) {
  r.node.inputs = {r.operand(0), r.list("starts"), r.list("ends"), r.list("axes")};
}

void old_top_k(Rewrite& r) {
  r.node.inputs = {r.operand(0), r.constant(Tensor::of({r.take<Index>("k").value_or(-1)}))};
}

void old_resize(Rewrite& r) {
  const std::optional<Tensor> scales = r.take<Tensor>("scales");
  const std::string mode = r.take<std::string>("mode").value_or("nearest");
  r.node.op = "Resize";
  r.node.inputs = {r.operand(0), "", scales ? r.constant(*scales) : r.operand(1)};
  r.node.attributes["mode"] = Attribute(mode == "bilinear" ? "linear" : mode);
  r.node.attributes["coordinate_transformation_mode"] = Attribute("asymmetric");
  r.node.attributes["nearest_mode"] = Attribute("ceil_if_shrinking");
}

/// It took all axes from `axis` on as one, and so did Hardmax.
void old_softmax(Rewrite& r) {
  r.node.attributes.try_emplace("axis", Attribute(Index{1}));
  r.node.attributes["flattens"] = Attribute(Index{1});
}

void old_hardmax(Rewrite& r) {
  const Index axis = r.take<Index>("axis").value_or(1);
  if (axis == -1) return;
  const std::string rows = r.add("Flatten", {r.operand(0)}, {{"axis", axis}});
  r.become("Reshape", {r.add(r.node.op, {rows}, r.node.attributes), r.add("Shape", {r.operand(0)})},
           {{"allowzero", Index{1}}});
}

/// Without `spatial`, the statistics had a value for each element of an image.
void old_batch_norm(Rewrite& r) {
  if (r.take<Index>("spatial").value_or(1) != 0 || r.node.outputs.size() != 1) return;
  const std::string epsilon = r.like_input(r.take<double>("epsilon").value_or(1e-5));
  const std::string deviation = r.add("Sqrt", {r.add("Add", {r.operand(4), epsilon})});
  r.become("MulAdd", {r.add("Sub", {r.operand(0), r.operand(3)}),
                      r.add("Div", {r.operand(1), deviation}), r.operand(2)});
}

/// Its mask had the input's type.
void old_dropout(Rewrite& r) {
  if (r.node.outputs.size() != 2 || r.node.outputs[1].empty()) return;
  r.add("Expand", {r.like_input(1), r.add("Shape", {r.operand(0)})});
  r.name_last(std::exchange(r.node.outputs[1], ""));
}

void old_dft(Rewrite& r) {
  const Tensor axis = Tensor::of({r.take<Index>("axis").value_or(1)});
  r.node.inputs = {r.operand(0), r.operand(1), r.constant(axis)};
}

void old_roi_align(Rewrite& r) {
  r.node.attributes.try_emplace("coordinate_transformation_mode", Attribute("output_half_pixel"));
}

void old_hamming_window(Rewrite& r) {
  r.node.attributes["alpha"] = Attribute(25.0 / 46);
  r.node.attributes["beta"] = Attribute(21.0 / 46);
}

/// All of its operands had a batch axis. So it is a Scan along that axis, with today's as its body.
void old_scan(Rewrite& r) {
  StoredNode& outer = r.node;
  if (outer.inputs.empty() || !outer.inputs[0].empty()) {
    outer.attributes["sequence_lens"] = Attribute(Index{1});  // The refusal then names that.
    return;
  }
  outer.inputs.erase(outer.inputs.begin());
  if (const auto directions = r.take<Integers>("directions"))
    outer.attributes["scan_input_directions"] = Attribute(*directions);
  const auto body = std::make_shared<StoredGraph>();
  StoredNode& inner = body->nodes.emplace_back(StoredNode{.op = "Scan", .name = outer.label()});
  const auto declare = [&](std::vector<StoredPort>& ports) {
    StoredPort& port = ports.emplace_back();
    port.has_type = false;
    return port.name = concat(r.fresh_name(), '#', body->inputs.size() + body->outputs.size());
  };
  while (inner.inputs.size() < outer.inputs.size()) inner.inputs.push_back(declare(body->inputs));
  while (inner.outputs.size() < outer.outputs.size())
    inner.outputs.push_back(declare(body->outputs));
  inner.attributes = std::exchange(outer.attributes,
                                   {{"body", body}, {"num_scan_inputs", std::ssize(outer.inputs)}});
}

struct Change {
  std::string_view op;
  Index since;  ///< A node of an earlier opset is rewritten.
  void (*rewrite)(Rewrite&);
};

constexpr auto changes = std::to_array<Change>({
    {"BatchNormalization", 9, old_batch_norm},
    {"Scan", 9, old_scan},
    {"Dropout", 10, old_dropout},
    {"Slice", 10, old_slice},
    {"TopK", 10, old_top_k},
    {"Clip", 11, old_clip},
    {"Pad", 11, old_pad},
    {"Resize", 11, old_resize},
    {"Softmax", 13, old_softmax},
    {"LogSoftmax", 13, old_softmax},
    {"Hardmax", 13, old_hardmax},
    {"RoiAlign", 16, old_roi_align},
    {"DFT", 20, old_dft},
    {"HammingWindow", 29, old_hamming_window},
    {"Upsample", newest_opset + 1, old_resize},
    {"Scatter", newest_opset + 1, [](Rewrite& r) { r.node.op = "ScatterElements"; }},
});

}  // namespace

void upgrade_nodes(StoredGraph& graph) {
  std::vector<StoredNode> added;
  for (StoredNode& node : graph.nodes) {
    for_each_body(node, upgrade_nodes);
    Rewrite rewrite(node, added);
    spell_out_quantized(rewrite);
    const auto* change = std::ranges::find(changes, node.op, &Change::op);
    if (change == changes.end() || !node.domain.empty() || node.opset >= change->since) continue;
    change->rewrite(rewrite);
  }
  std::ranges::move(added, std::back_inserter(graph.nodes));
}

}  // namespace faltung::onnx
