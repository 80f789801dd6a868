// Orders and merges the loops of a nest, and cuts them into boxes.
#include "graph/steps/nest.hpp"

#include "core/merge_axes.hpp"
#include "core/text.hpp"

namespace faltung::graph {

Nest::Nest(const Dims& shape, std::initializer_list<const Dims*> strides) {
  const Order order = Slot{{}, {}, shape, **strides.begin()}.order();
  loops_.reserve(std::max(shape.size(), 2));
  for (int at = shape.size() - 1; at >= 0; --at) {
    const auto number = static_cast<int>(order[at]);
    if (shape[number] == 1) continue;
    Loop& loop = loops_.emplace_back(Loop{{shape[number]}});
    std::ranges::transform(strides, loop.strides.begin(),
                           [&](const Dims* given) { return (*given)[number]; });
  }
  loops_.resize(merge_axes<&Axis::strides>(loops_.data(), static_cast<int>(loops_.size())));
  if (loops_.size() < 2) loops_.resize(2);
}

void Nest::cut(Index weight, std::size_t favoured) {
  constexpr Index run = 64;  // So many elements are whole vectors, and whole cache lines.

  // A box has enough work to be worth a task. Within these bounds, a nest is cut into about
  // `wanted_boxes`, so that the threads finish together.
  constexpr Index least_work = 4096;
  constexpr Index most_work = 32768;
  constexpr Index wanted_boxes = 64;

  Index total = weight;
  for (const Loop& loop : loops_) total *= loop.size;
  Index room = std::max<Index>(1, std::clamp(total / wanted_boxes, least_work, most_work) / weight);
  if (favoured > 0) {
    loops_[favoured].blocks = Blocks(loops_[favoured].size, run, run);
    room = std::max(run, room / loops_[favoured].blocks.size);
  }
  for (std::size_t at = 0; at < loops_.size(); ++at) {
    Loop& loop = loops_[at];
    if (at == 0 || at != favoured) {
      loop.blocks = Blocks(loop.size, room, at == 0 && loop.strides[0] == 1 ? run : 1);
      room = std::max<Index>(1, room / loop.blocks.size);
    }
    boxes_ *= loop.blocks.count;
  }
}

std::size_t Nest::contiguous_axis(std::size_t operand) const {
  const auto found =
      std::ranges::find(loops_, 1, [&](const Loop& loop) { return loop.strides[operand]; });
  return found == loops_.end() ? 0 : found - loops_.begin();
}

bool Nest::moves_alike(std::size_t a, std::size_t b) const {
  return std::ranges::all_of(loops_,
                             [&](const Loop& loop) { return loop.strides[a] == loop.strides[b]; });
}

std::string Nest::sizes() const {
  std::vector<Index> all;
  for (std::size_t at = loops_.size(); at-- > 0;) {
    if (at == 0 || loops_[at].size > 1) all.push_back(loops_[at].size);
  }
  return join(all, "x");
}

}  // namespace faltung::graph
