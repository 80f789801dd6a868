// Brings the tiles of a box to the interpreter, and takes its results away.
#include "training/tiles.hpp"

#include <cstdlib>
#include <numeric>

#include "core/merge_axes.hpp"

namespace faltung::training {
namespace {

template <class T>
class TileRun {
 public:
  TileRun(const Sweep& sweep, const Box& box, T* registers, double* slab, LocalOperand local)
      : sweep_(sweep),
        loop_(sweep.loop),
        kernels_(sweep.call.kernels_of<T>()),
        registers_(registers),
        slab_(slab) {
    merge(box, local);
    cut();
    for (int number = 0; number < sweep.operands; ++number) choose_access(number, local);
    for (int slot = sweep.operands; slot < sweep.registers; ++slot)
      slots_[slot] = {register_for(slot), 0};
  }

  void run() {
    descend(rank_ - 1, start_);
    fold();
  }

 private:
  static constexpr Index strip = strip_bytes / sizeof(T);

  struct Axis {
    Index size;
    PerOperand strides;
  };

  /// How a tile gets at an operand.
  struct Access {
    std::byte* data = nullptr;
    DType type = DType::float32;
    bool is_mask = false;
    bool is_dense = true;    ///< The tile's elements are one run of the array.
    bool is_direct = false;  ///< They are also of the loop's type, so they need no register.
    bool is_uniform = true;  ///< The whole tile has one value, so one strip will do.

    Index ahead = 0;  ///< The elements that are prefetched lie so far past those that are read.

    /// An input's register holds so many elements from this offset on.
    Index held_count = 0;
    Index held_offset = 0;
  };

  void merge(const Box& box, LocalOperand local) {
    Index dense = 1;
    for (int at = 0; at < box.rank; dense *= box.axes[at++].size) {
      Axis& axis = axes_[rank_] = {box.axes[at].size, {}};
      for (int number = 0; number < sweep_.operands && at < sweep_.axes.size(); ++number) {
        const bool is_local = number == local.number;
        axis.strides[number] =
            is_local ? dense : sweep_.operand(number).strides[static_cast<int>(sweep_.axes[at])];
        start_[number] += is_local ? 0 : box.axes[at].first * axis.strides[number];
      }
      if (axis.size > 1) ++rank_;
    }
    rank_ = merge_axes<&Axis::strides>(axes_.data(), rank_);
    if (rank_ == 0) axes_[rank_++] = {1, {}};
  }

  /// A tile spans the axes below `last_` wholly, and a block of that one.
  void cut() {
    while (last_ + 1 < rank_ && 2 * inner_ * axes_[last_].size <= sweep_.tile)
      inner_ *= axes_[last_++].size;
    // Whole strips are the fastest, and whole cache lines at least keep the next tile aligned.
    const Index room = sweep_.tile / inner_;
    Index unit = 1;
    for (const Index length : {strip / 16, strip / 4, strip}) {
      if (const Index needed = length / std::gcd(length, inner_); needed <= room) unit = needed;
    }
    step_ = std::min(room / unit * unit, axes_[last_].size);
  }

  void choose_access(int number, LocalOperand local) {
    const bool is_local = number == local.number;
    const Operand operand = is_local ? Operand{local.data, dtype_of<T>} : sweep_.operand(number);
    Access& access = accesses_[number];
    access = {static_cast<std::byte*>(operand.data), operand.type, operand.is_mask};
    for (Index at = 0, dense = 1; at <= last_; dense *= axes_[at++].size) {
      access.is_dense &= axes_[at].strides[number] == dense;
      access.is_uniform &= axes_[at].strides[number] == 0;
    }
    access.is_direct = access.is_dense && operand.type == dtype_of<T>;
    constexpr Index page = 4096 / sizeof(T);
    const bool jumps = step_ == axes_[last_].size && last_ + 1 < rank_;
    access.ahead = jumps ? axes_[last_ + 1].strides[number] : page;
    Index moves = -1;
    if (access.is_uniform && number < loop_.inputs()) {
      moves = 0;
    } else if (access.is_uniform && kind_of(number) != Output::elements) {
      moves = strip - 1;
      wraps_ = true;
    }
    slots_[number] = {register_for(number), moves};
  }

  void descend(int axis, PerOperand at) {
    const Axis& along = axes_[axis];
    const Index step = axis == last_ ? step_ : 1;
    for (Index done = 0; done < along.size; done += step) {
      axis == last_ ? run_tile(at, std::min(step, along.size - done)) : descend(axis - 1, at);
      for (int number = 0; number < sweep_.operands; ++number)
        at[number] += step * along.strides[number];
    }
  }

  T* register_for(int slot) const { return registers_ + slot * sweep_.register_stride; }
  Output::Kind kind_of(int number) const { return loop_.outputs()[number - loop_.inputs()].kind; }

  /// `length` is the tile's size along the last axis that it spans.
  void run_tile(const PerOperand& at, Index length) {
    const int inputs = loop_.inputs();
    if (const int reduced = sweep_.first_reduced; reduced >= 0) {
      if (wraps_ || at[reduced] != summed_offset_ || length != summed_length_) fold();
      summed_offset_ = at[reduced];
      summed_length_ = length;
    }
    std::array<const T*, most_operands> streams;
    int stream_count = 0;
    for (int number = 0; number < sweep_.operands; ++number) {
      if (number >= inputs && kind_of(number) != Output::elements) {
        if (rounds_ == 0) std::fill_n(register_for(number), wraps_ ? strip : inner_ * length, T{0});
      } else if (accesses_[number].is_direct) {
        slots_[number].data = reinterpret_cast<T*>(accesses_[number].data) + at[number];
        streams[stream_count++] = slots_[number].data + accesses_[number].ahead;
      } else if (number < inputs) {
        read(number, at[number], length);
      }
    }
    const std::vector<StripStep>& steps = loop_.program().steps;
    kernels_.run_strips(
        {.steps = steps.data(),
         .end = steps.data() + steps.size(),
         .slots = slots_.data(),
         .count = inner_ * length,
         .streams = streams.data(),
         .stream_count = stream_count,
         .quarters_each = static_cast<int>(ceil_div(4 * stream_count, std::ssize(steps))),
         .round = rounds_++,
         .map = sweep_.call.step.template operators<T>().map});
    for (int number = inputs; number < sweep_.operands; ++number) {
      if (kind_of(number) == Output::elements && !accesses_[number].is_direct)
        write(number, at[number], length);
    }
  }

  /// Calls body(offset, step, position, count) for each run of the tile's elements in an operand.
  /// `position` is the run's place in a register.
  template <class Body>
  void for_each_run(int number, Index offset, Index length, const Body& body) const {
    if (accesses_[number].is_dense) return body(offset, 1, 0, inner_ * length);
    Index position = 0;
    const auto visit = [&](const auto& self, int axis, Index start) -> void {
      const Index size = axis == last_ ? length : axes_[axis].size;
      const Index stride = axes_[axis].strides[number];
      if (axis == 0) return body(start, stride, std::exchange(position, position + size), size);
      for (Index at = 0; at < size; ++at) self(self, axis - 1, start + at * stride);
    };
    visit(visit, last_, offset);
  }

  /// Returns the axes of a copy from an operand to a register.
  std::array<CopyAxis, max_rank> copy_axes(int number, Index length) const {
    std::array<CopyAxis, max_rank> axes;
    for (Index at = 0, dense = 1; at <= last_; dense *= axes_[at++].size)
      axes[at] = {at == last_ ? length : axes_[at].size, axes_[at].strides[number], dense};
    return axes;
  }

  void read(int number, Index offset, Index length) {
    Access& access = accesses_[number];
    if (access.held_offset == offset && access.held_count >= length) return;
    access.held_offset = offset;
    access.held_count = length;
    T* const to = register_for(number);
    if (access.type != DType::boolean) {
      auto axes = copy_axes(number, length);
      if (access.is_uniform) axes[0] = {std::min(strip, inner_ * length), 0, 1};
      return copies_for(sweep_.call.step.kernels, access.type)
          .read(access.data + offset * size_of(access.type), to, axes.data(),
                access.is_uniform ? 1 : last_ + 1);
    }
    const auto* from = reinterpret_cast<const std::uint8_t*>(access.data);
    for_each_run(number, offset, length, [&](Index first, Index step, Index position, Index count) {
      if (!access.is_mask) return kernels_.read_bytes(from + first, step, to + position, count);
      if (step == 1) return kernels_.read_bits(from, first, to + position, count);
      for (Index at = 0, bit = first; at < count; ++at, bit += step)
        to[position + at] = static_cast<T>(from[bit / 8] >> bit % 8 & 1);
    });
  }

  void write(int number, Index offset, Index length) const {
    const Access& access = accesses_[number];
    const T* const from = register_for(number);
    if (access.type != DType::boolean) {
      void* const to = access.data + offset * size_of(access.type);
      auto axes = copy_axes(number, length);
      for (CopyAxis& axis : axes) std::swap(axis.from, axis.to);
      return copies_for(sweep_.call.step.kernels, access.type)
          .write(from, to, axes.data(), last_ + 1);
    }
    auto* to = reinterpret_cast<std::uint8_t*>(access.data);
    for_each_run(number, offset, length, [&](Index first, Index step, Index position, Index count) {
      if (!access.is_mask) return kernels_.write_bytes(from + position, to + first, step, count);
      if (step == 1) return kernels_.write_bits(from + position, to, first, count);
      for (Index at = 0; at < count; ++at)
        kernels_.write_bits(from + position + at, to, first + at * step, 1);
    });
  }

  /// Adds what the last tiles have summed to the box's slab.
  void fold() {
    const Index rounds = std::exchange(rounds_, 0);
    if (rounds == 0 || sweep_.first_reduced < 0) return;
    const Index n = sweep_.reduced_count;
    double* totals = slab_;
    for (int number = sweep_.first_reduced; number < sweep_.operands; ++number) {
      const Output::Kind kind = kind_of(number);
      if (totals_for(kind) == 0) continue;
      const auto fold_run = [&](Index first, Index step, Index position, Index count, Index terms) {
        const T* sums = register_for(number) + position;
        double* to = totals + first;
        if (count == 0 || terms == 0) return;
        if (kind == Output::sum) return kernels_.fold_sums(sums, count, to, step);
        kernels_.fold_moments(sums, sums + sweep_.register_stride, count, real(terms),
                              {to, to + n, to + 2 * n}, step);
      };
      if (wraps_) {
        const auto [laps, rest] = std::div(inner_ * summed_length_, strip);
        fold_run(summed_offset_, 0, 0, rest, laps + 1);
        fold_run(summed_offset_, 0, rest, strip - rest, laps);
      } else {
        for_each_run(number, summed_offset_, summed_length_,
                     [&](auto... run) { fold_run(run..., rounds); });
      }
      totals += totals_for(kind) * n;
    }
  }

  const Sweep& sweep_;
  const Loop& loop_;
  const TrainingKernels<T>& kernels_;
  T* registers_;
  double* slab_;

  // The box, with its axes merged where every operand allows it.
  std::array<Axis, max_rank> axes_;
  int rank_ = 0;
  PerOperand start_{};

  int last_ = 0;
  Index inner_ = 1;  ///< The number of a tile's elements for each position on its last axis.
  Index step_ = 1;   ///< The number of those positions.

  std::array<Access, most_operands> accesses_;
  std::array<typename StripRun<T>::Slot, most_operands + most_instructions> slots_;

  // The registers of the reduced outputs hold the sums of so many tiles, which share their totals.
  // If a whole tile goes into one total, they hold only that tile, wrapped around one strip.
  bool wraps_ = false;
  Index rounds_ = 0;
  Index summed_offset_ = 0;
  Index summed_length_ = 0;
};

}  // namespace

template <class T>
void run_tiles(const Sweep& sweep, const Box& box, T* registers, double* slab, LocalOperand local) {
  TileRun<T>(sweep, box, registers, slab, local).run();
}

template void run_tiles(const Sweep&, const Box&, float*, double*, LocalOperand);
template void run_tiles(const Sweep&, const Box&, double*, double*, LocalOperand);

}  // namespace faltung::training
