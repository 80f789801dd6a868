// Implements what the eager operators share: access to their operands, and memory for results.
#include "graph/operators/eager.hpp"

#include <cstring>

#include "api/settings.hpp"
#include "api/views.hpp"
#include "runtime/memory.hpp"

namespace faltung::graph {

std::vector<Item> EagerCall::compute() && {
  const std::size_t entries = run.profile != nullptr ? run.profile->steps.size() : 0;
  const double start = run.profile != nullptr ? run.elapsed() : 0;
  const auto context = [&](const std::exception& error) {
    return concat(node.label, " '", node.name, "': ", error.what());
  };
  try {
    run.spend(0);
    node.op->compute(*this);
    if (results.size() < node.results.size())
      fail("it gives ", counted(results.size(), "result"), ", not ", node.results.size());
  } catch (const ValueError& error) {
    throw ValueError(context(error));
  } catch (const TypeError& error) {
    throw TypeError(context(error));
  }
  // The branch of an If has made entries of its own.
  if (run.profile != nullptr && run.profile->steps.size() == entries) {
    StepProfile& entry = run.profile->steps.emplace_back();
    entry.name = node.name;
    entry.operators = node.label;
    if (const auto* first = std::get_if<Tensor>(results.data())) entry.shape = first->shape;
    entry.start = start;
    entry.seconds = run.elapsed() - start;
  }
  return std::move(results);
}

const Tensor& EagerCall::operator[](int operand) const {
  if (!has(operand)) fail("operand ", operand, " is missing");
  return tensor_in(operands[operand], "an operand");
}

Sequence& EagerCall::sequence(int operand) {
  auto* found = has(operand) ? std::get_if<Sequence>(&operands[operand]) : nullptr;
  if (found == nullptr) fail("operand ", operand, " must be a sequence");
  return *found;
}

double EagerCall::real(int operand) const {
  if (count_elements("an operand", (*this)[operand].shape) != 1)
    fail("operand ", operand, " must be one number");
  return read<double>((*this)[operand])[0];
}

Index EagerCall::integer(int operand) const {
  if (count_elements("an operand", (*this)[operand].shape) != 1)
    fail("operand ", operand, " must be one number");
  return read<Index>((*this)[operand])[0];
}

Tensor EagerCall::as_dense(const Tensor& tensor, DType type) const {
  if (tensor.type == type && is_dense(tensor)) return tensor;
  run.spend(count_bytes(type, tensor.shape));
  return converted(tensor, type, run.allowance == nullptr);
}

Tensor EagerCall::apply(std::string_view op, const std::vector<Tensor>& tensors,
                        Attributes attributes) const {
  const std::vector<Operand> given(tensors.begin(), tensors.end());
  if (run.allowance != nullptr) {
    Emitter dry(Emitter::Mode::dry);
    expand(dry, op, given, attributes);
    run.spend(dry.temporary_bytes);
  }
  Emitter now(Emitter::Mode::eager, run.allowance == nullptr);
  return now.tensor(expand(now, op, given, std::move(attributes)));
}

void EagerCall::pace(Index work) {
  run.spend(static_cast<std::size_t>(work));
  if (!cancellation_) cancellation_.emplace(current_settings().request.interrupt_check);
  if (cancellation_->poll()) throw Interrupted();
}

Tensor EagerCall::zeros(DType type, const Dims& shape) const {
  const std::size_t bytes = count_bytes(type, shape);
  run.spend(bytes);
  const std::shared_ptr<void> memory = allocate(bytes, "a tensor");
  std::memset(memory.get(), 0, bytes);
  Tensor made(memory.get(), type, shape);
  made.owner = memory;
  return made;
}

}  // namespace faltung::graph
