// The passes, in the order in which they run. Those that change weights run once, when a graph is
// compiled. The others know all shapes, and run for each new shape of the inputs.
#pragma once

#include "graph/emitter.hpp"
#include "graph/network.hpp"

namespace faltung::graph {

/// Gives the inputs with the ports' names their shapes; see Model::with_shapes().
void redeclare_inputs(Network& network, std::span<const Port> ports);

/// Lets all readers of equal constants read the same one.
void merge_constants(Network& network);

/// Computes the nodes whose operands are all constant. It may leave quantized weights as they are.
void fold_constants(Network& network, bool dequantizes);

/// Drops Identity and Dropout and, once `shapes` are known, whatever else changes nothing.
void drop_identities(Network& network, bool shapes);

/// Gives a zero point of 0 to each QuantizeLinear and DequantizeLinear of bytes that has none,
/// since the later passes take the type from that.
void spell_out_zero_points(Network& network);

/// Turns int8 into uint8, or the reverse, where a tensor is only quantized and dequantized.
void choose_signedness(Network& network);

/// Lets layers and other nodes take the bytes that a DequantizeLinear would have converted for
/// them.
void keep_bytes(Network& network);

/// Takes a constant zero point off each constant weight of integers.
void centre_weights(Network& network);

/// Finds SiLU, hard swish and GELU where an exporter has spelled them out.
void find_activations(Network& network);

/// Turns MatMul and Gemm into Linear where their right factor is a constant matrix.
void find_linear_layers(Network& network);

/// Folds batch norms, and constant factors and terms, into the weights and biases before them. It
/// leaves those that could change a result's kind, or would need a copy of a shared weight.
void fold_batch_norms(Network& network);

/// Gives each layer with a constant weight its Prepared. Where a donor has an equal weight, the two
/// networks share it and its packed forms. All of them must have their weights; see with_weights().
void prepare_weights(Network& network, std::span<const Network> donors = {});

/// Returns the network with the elements of the weights that were left to its layers.
Network with_weights(Network network);

/// Throws ValueError for the faults that show whatever the sizes are, and gives each convolution
/// with a constant weight its window.
void check_early(Network& network);

/// A network as a series of parts, which pass their results on in numbered registers. The inputs
/// are in the first ones.
struct Staging {
  struct Read {
    int number = absent;
    bool is_last = false;  ///< The register is emptied then, which frees its tensor.
  };
  struct Part {
    std::variant<Network, Node> work;  ///< It is a stage's network, or an eager node.
    std::vector<Read> operands{};
    std::vector<int> results{};
  };

  std::vector<Part> parts;
  bool is_whole = false;  ///< The only part is then the network itself, and there is no register.
  int registers = 0;
  std::vector<std::pair<int, Tensor>> constants{};  ///< These registers start with a tensor.
  std::vector<Read> outputs{};
};

/// Cuts the network wherever a shape depends on elements that have to be computed first.
Staging cut_stages(const Network& network);

/// If all sizes of the inputs are fixed, throws ValueError for the faults that show with those.
/// No shape may depend on the elements of an input.
void check_fixed_sizes(Network network);

/// Given the inputs' types and shapes, sets those of all tensors, and folds what is then constant.
/// Returns the size of all results, temporaries and tables.
std::size_t infer_shapes(Network& network);

/// Finds the layer norms that an exporter has spelled out.
void find_norms(Network& network);

/// Finds attention where it is spelled out as two products around a softmax.
void find_attention(Network& network);

/// Fuses scales, residuals, activations and the rounding to bytes into the layers on integers. If
/// it `keeps_windows`, a transposed layer gets no residual, since its outputs are cropped
/// afterwards.
void fuse_quantized(Network& network, bool keeps_windows = false);

/// Fuses padding, residuals, activations and pooling into the convolutions and products. If it
/// `keeps_windows`, it leaves padding and pooling as they are.
void fuse_nodes(Network& network, bool keeps_windows = false);

/// The part of a concatenation into which a tensor can be written directly, which saves its copy.
struct Placement {
  int whole = absent;  ///< This is the concatenation's value, if the tensor lies in one.
  int axis = 0;
  Index start = 0;
};
/// Returns a placement for each tensor.
std::vector<Placement> place_concatenations(Network& network);

/// Gives each tensor its strides, and turns the nodes into steps.
Program lay_out(const Network& network, std::span<const Tensor> inputs,
                std::span<const Placement> placements);

/// Lets buffers that are never needed together share memory.
void plan_arena(Program& program);

/// Returns the result of one operator on constants.
Tensor evaluate(std::string_view op, const std::vector<Tensor>& operands,
                Attributes attributes = {});

/// Returns the tensor as a vector with one value for each of a layer's outputs. Returns nothing if
/// it is null, has another type, or varies along any axis but `axis` of `rank`.
std::optional<Tensor> per_output_vector(const Tensor* tensor, DType type, int rank, int axis,
                                        Index outputs);

}  // namespace faltung::graph
