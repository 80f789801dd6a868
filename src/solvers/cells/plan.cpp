// The search for a blocking, and the loop over the tasks, for all solvers on cells.
#include "solvers/cells/plan.hpp"

#include "core/text.hpp"

namespace faltung {
namespace {

constexpr Index cell_bytes = sizeof(Cell);

Index packed_bytes(Index columns, Index bytes_of_column, Index lanes) {
  return round_up(round_up(columns, lanes) * bytes_of_column, 64);
}

/// A blocking whose tasks count as one for each box, so that balance_tasks() shares out the boxes.
struct WholeBoxes : CellBlocking {
  Index tasks() const { return repeats * boxes.count(); }
  double task_cycles() const { return cycles * real(columns.count); }
};

CellBlocking shared_out(const CellBlocking& alone, const CellLimits& limits, const ThreadTeam& team,
                        const Machine& machine, const CellBlocker& block) {
  const auto duration = [&](const auto& blocking) {
    return team.duration(blocking.tasks(), blocking.task_cycles(), blocking.scratch_bytes());
  };
  CellBlocking any =
      balance_tasks(alone, limits, {&CellLimits::pixels, &CellLimits::columns}, team, machine,
                    [&](const CellLimits& given) { return block(machine, given); });
  if (!alone.by_pixels) return any;
  const WholeBoxes by_pixels =
      balance_tasks(WholeBoxes{alone}, limits, {&CellLimits::pixels}, team, machine,
                    [&](const CellLimits& given) { return WholeBoxes{block(machine, given)}; });
  // Dividing by pixels may seem a little slower and still win: with any other division, a thread
  // fetches its input from another core's cache.
  constexpr double tolerated = 1.15;
  if (duration(by_pixels) < tolerated * duration(any) + Machine::least_shared_cycles)
    return static_cast<const CellBlocking&>(by_pixels);
  any.by_pixels = false;
  return any;
}

}  // namespace

CellBlocking::CellBlocking(const CellLayer& layer, const Machine& machine, const Boxes& its_boxes,
                           const Blocks& its_columns, Index bytes_of_column)
    : boxes(its_boxes),
      columns(its_columns),
      repeats(layer.repeats()),
      column_bytes(bytes_of_column),
      block_bytes(packed_bytes(columns.size, column_bytes, machine.lanes)),
      matrix_bytes(packed_bytes(columns.total, column_bytes, machine.lanes)),
      packs(!layer.p.prepared) {
  // A byte from another core's cache takes as long as so many bytes of the weights.
  constexpr double handed_cost = 4;
  by_pixels = !packs && block_bytes * columns.count <= machine.l2 / 2 * cell_bytes &&
              real(matrix_bytes) < handed_cost * real(pixels_in(layer.pixels())) *
                                       real(layer.channels() + columns.total);
}

void CellBlocking::estimate(const CellLayer& layer, const Machine& machine, double whole,
                            double packing) {
  double fullness = columns.fractional_count() / real(columns.count);
  for (int axis = 0; axis < pixel_axes; ++axis)
    fullness *= boxes[axis].fractional_count() / real(boxes[axis].count);
  // A thread fetches a block once, if that stays in L2 from box to box.
  const Index block = block_bytes / cell_bytes;
  const Index users = block <= machine.l2 / 2 ? ceil_div(boxes.count(), 2) : 1;
  cycles = machine.rates.task + fullness * whole;
  if (packs) {
    cycles += packing * real(columns.size) / real(ceil_div(boxes.count(), 2));
  } else {
    cycles = machine.roofline_cycles(cycles, block / users,
                                     layer.matrices() * columns.count * block, boxes.count());
  }
}

Bid bid_on_cells(const CellLayer& layer, const Resources& resources, CellLimits limits,
                 const CellBlocker& block, const CellBuilder& build) {
  const Machine machine(resources, layer.p);
  const auto blocking_for = [&](const CellLimits& given) { return block(machine, given); };
  const Index room = std::min(machine.l2 / 4, machine.workspace / 2) * cell_bytes;
  const Index least_pixels = std::min(limits.pixels, machine.mr);
  CellBlocking alone = blocking_for(limits);
  const auto shrink = [&](Index& limit, Index least, const auto& too_large) {
    while (limit > least && too_large()) {
      limit = std::max(least, limit * 2 / 3);
      alone = blocking_for(limits);
    }
  };
  shrink(limits.columns, 1, [&] {
    return alone.block_bytes > (alone.packs ? room : machine.l2 / 2 * cell_bytes) &&
           (alone.packs || alone.boxes.count() > 1);
  });
  shrink(limits.pixels, least_pixels, [&] { return alone.own_bytes - alone.fixed_bytes > room; });
  shrink(limits.pixels, 1, [&] { return alone.scratch() > machine.workspace; });

  const double cycles = alone.cycles * real(alone.tasks());
  const auto plan = [=] {
    const ThreadTeam team(resources, cycles);
    const CellBlocking best = shared_out(alone, limits, team, machine, block);
    return build(best, team.divide(best.tasks(), best.scratch_bytes()).threads);
  };
  return {machine.cost_in_tasks(cycles, alone.tasks()),
          static_cast<std::size_t>(alone.scratch_bytes()), plan};
}

CellPlan::CellPlan(const CellLayer& layer, const KernelSet& kernels, const CellBlocking& blocking,
                   int threads, const std::string& form)
    : layer_(layer), kernels_(kernels), set_(*kernels.cells), blocking_(blocking) {
  summary_.threads = threads;
  summary_.workspace_bytes = threads * blocking.scratch_bytes();
  if (blocking.packs) return;
  summary_.packing = {
      concat(form, ", ", layer.columns(), " in panels of ", set_.nr, " by ", set_.lanes),
      static_cast<std::size_t>(layer.matrices() * blocking_.matrix_bytes)};
}

void CellPlan::pack(const void* weight, void* packed) const {
  for (Index matrix = 0; matrix < layer_.matrices(); ++matrix) {
    pack_block((Source(weight, layer_.p.types.weight) + layer_.weight_of(matrix)).data,
               {0, layer_.columns()},
               static_cast<std::byte*>(packed) + matrix * blocking_.matrix_bytes);
  }
}

void CellPlan::unpack(const void* packed, void* weight) const {
  for (Index matrix = 0; matrix < layer_.matrices(); ++matrix) {
    unpack_block(static_cast<const std::byte*>(packed) + matrix * blocking_.matrix_bytes,
                 {0, layer_.columns()},
                 (Target(weight, layer_.p.types.weight) + layer_.weight_of(matrix)).data);
  }
}

void CellPlan::for_each_task(const Operands& operands, const Context& context,
                             FunctionRef<void(const Task&)> body) const {
  const CellBlocking& b = blocking_;
  const Division division = {b.tasks(), summary_.threads,
                             static_cast<std::size_t>(b.scratch_bytes())};
  parallel_for(context, division, [&](Index number, const Worker& worker) {
    Range columns = b.by_pixels ? b.columns.take(number) : Range{};
    const Box box = b.boxes.take(number);
    if (!b.by_pixels) columns = b.columns.take(number);
    const auto [offsets, matrix] = layer_.repeat(number);
    const Operands own = offset_by(operands, layer_.p.types, offsets);
    const Index block = matrix * blocking_.matrix_bytes + columns.first * b.column_bytes;
    const bool is_new = std::exchange(worker.holds, block) != block;
    std::byte* const packed_here = worker.scratch + b.own_bytes;
    if (b.packs && is_new) pack_block(own.weight, columns, packed_here);
    body({box, columns, own, offsets.channel,
          b.packs ? packed_here : static_cast<const std::byte*>(operands.packed) + block,
          is_new && !b.packs, worker.scratch, worker});
  });
}

std::string CellPlan::describe_tasks() const {
  return concat(blocking_.tasks(), " tasks of ", blocking_.boxes.pixels(), " x ",
                blocking_.columns.size, " sums");
}

}  // namespace faltung
