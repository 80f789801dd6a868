// Polyphase resampling. The filter repeats after a *period* of P outputs and Q inputs. A task deals
// its inputs out to Q rows, with a column for each period:
//
//     x0 x1 x2 x3 x4 x5 ...   ->   x0 x3 ...
//                                  x1 x4 ...
//                                  x2 x5 ...
//
// Each of the P phases of the output is then a filter along those rows, and no zero is multiplied.
// Where lines are short or strided, a column holds several lines side by side.
#include <numeric>

#include "api/views.hpp"
#include "core/text.hpp"
#include "filters/extended.hpp"
#include "filters/taps.hpp"
#include "runtime/cpu.hpp"

namespace faltung::filters {
namespace {

template <class T>
class Polyphase {
 public:
  Polyphase(const Resampler& how, const Tensor& input, const MutableView& output)
      : how_(how),
        output_(output),
        kernels_(runner_.step.signals<T>()),
        boundaries_(input.shape.size(), how.boundary),
        source_(kernels_, input, boundaries_, static_cast<T>(how.fill)),
        taps_(how.taps.shape[0]),
        length_(output.shape[how.axis]),
        phases_(std::min(length_, how.up / std::gcd(how.up, how.down))),
        step_(how.down / std::gcd(how.up, how.down)),
        first_(floor_div(how.start - taps_ + how.up, how.up)),
        reach_(std::max<Index>(newest_input(phases_ - 1) - first_, 0)),
        rows_(std::min(step_, reach_ + 1)) {
    cut(input);
    for (Index phase = 0; phase < phases_; ++phase) filters_.push_back(filter_of(phase));
  }

  void run() const {
    Dims sizes = graph::ones(axes_.size());
    if (beside_ >= 0) sizes[beside_] = lines_;
    sizes[how_.axis] = inputs_for(blocks_[how_.axis].size);
    const PatchLayout layout(axes_, sizes);
    const Index dealt = round_up(layout.size, kernels_.lanes);
    const Index sums = dealt + rows_ * pitch_;
    Index tasks = 1;
    for (const Blocks& blocks : blocks_) tasks *= blocks.count;
    const double work = real(count_elements("the result", output_.shape)) *
                        (2 + real(taps_) / real(how_.up * kernels_.lanes));
    runner_.for_each_task(
        {tasks, runner_.step.team_for(work), (sums + phases_ * pitch_) * sizeof(T)},
        [&](Index task, const Worker& worker) {
          Box box{};
          for (const Index axis : axes_) box[axis] = blocks_[axis].take(task);
          T* const scratch = reinterpret_cast<T*>(worker.scratch);
          const Range periods = box[how_.axis];
          Box window = box;
          window[how_.axis] = {first_ + periods.first * step_, inputs_for(periods.size)};
          source_.gather(window, layout, scratch);
          const Index lines = beside_ >= 0 ? box[beside_].size : 1;
          if (lines < lines_) std::fill_n(scratch + dealt, rows_ * pitch_, T{0});
          const auto loops =
              std::to_array<CopyAxis>({{lines, 1, 1},
                                       {columns_for(periods.size), step_ * lines_, lines_},
                                       {rows_, lines_, pitch_}});
          kernels_.conversions.widen[static_cast<int>(graph::type_of<T>())](
              scratch, scratch + dealt, loops.data(), loops.size());
          for (Index phase = 0; phase < phases_; ++phase) {
            kernels_.filter_line(filters_[phase].list(), scratch + dealt,
                                 scratch + sums + phase * pitch_, periods.size * lines_);
          }
          interleave(box, lines, scratch + sums);
        });
  }

 private:
  Index newest_input(Index phase) const {
    return floor_div(phase * how_.down + how_.start, how_.up);
  }
  Index columns_for(Index periods) const { return periods + reach_ / step_; }
  Index inputs_for(Index periods) const { return (columns_for(periods) - 1) * step_ + rows_; }

  /// Sets the blocks of the tasks, in which the resampled axis counts periods.
  void cut(const Tensor& input) {
    constexpr Index full_row = 256;  // So many outputs fill the largest tile of the kernel.
    const Index periods = ceil_div(length_, phases_);
    const Dims order = axes_from_innermost(input.shape, input.strides);
    const bool is_innermost = order[0] == how_.axis;
    if (order.size() > 1) {
      beside_ = static_cast<int>(order[is_innermost ? 1 : 0]);
      axes_.push_back(beside_);
      lines_ = std::min(output_.shape[beside_], std::max(ceil_div(full_row, periods),
                                                         is_innermost ? 1 : 2 * kernels_.lanes));
    }
    axes_.push_back(how_.axis);
    for (const Index axis : order) {
      if (axis != how_.axis && axis != beside_) axes_.push_back(axis);
      blocks_[axis] = Blocks(output_.shape[static_cast<int>(axis)], axis == beside_ ? lines_ : 1);
    }
    const auto room = static_cast<Index>(cpu().l2_bytes / 4 / sizeof(T));
    const Index least = ceil_div(2 * step_ + phases_ > room / 64 ? kernels_.lanes : 128, lines_);
    const Index most = std::max({room / ((2 * step_ + phases_) * lines_), least, reach_ / step_});
    blocks_[how_.axis] = Blocks(periods, most, least);
    pitch_ = columns_for(blocks_[how_.axis].size) * lines_;
    if (pitch_ >= kernels_.lanes) pitch_ = (ceil_div(pitch_, kernels_.lanes) | 1) * kernels_.lanes;
  }

  TapColumns<T> filter_of(Index phase) const {
    const Index newest = newest_input(phase);
    const auto* weights = static_cast<const double*>(how_.taps.data);
    std::vector<Tap<T>> taps;
    for (Index tap = phase * how_.down + how_.start - newest * how_.up, at = newest - first_;
         tap < taps_; tap += how_.up, --at)
      taps.push_back({at % step_ * pitch_ + at / step_ * lines_, static_cast<T>(weights[tap])});
    std::ranges::sort(taps, {}, &Tap<T>::offset);
    return TapColumns<T>::of_line(std::move(taps), kernels_);
  }

  /// Writes the whole periods, and then the part of one with which the output may end.
  void interleave(Box box, Index lines, const T* sums) const {
    const Range periods = box[how_.axis];
    const Index stride = output_.strides[how_.axis];
    const Index count = std::min(periods.size * phases_, length_ - periods.first * phases_);
    const auto write = [&](Range part, Index phases) {
      if (part.size * phases == 0) return;
      box[how_.axis].first = (periods.first + part.first) * phases_;
      const auto loops =
          std::to_array<CopyAxis>({{lines, 1, beside_ >= 0 ? output_.strides[beside_] : 0},
                                   {part.size, lines_, phases_ * stride},
                                   {phases, pitch_, stride}});
      kernels_.conversions.narrow[static_cast<int>(output_.dtype)](
          sums + part.first * lines_,
          static_cast<std::byte*>(output_.data) +
              offset_of(box, output_.strides) * size_of(output_.dtype),
          loops.data(), loops.size());
    };
    write({0, count / phases_}, phases_);
    write({count / phases_, 1}, count % phases_);
  }

  const Resampler& how_;
  const MutableView& output_;
  graph::StepRunner runner_;
  const SignalKernels<T>& kernels_;
  std::vector<Boundary> boundaries_;
  Extended<T> source_;
  Index taps_;
  Index length_;
  Index phases_;
  Index step_;   ///< A period has so many inputs.
  Index first_;  ///< The first output reads no input before this one,
  Index reach_;  ///< and the first period none that lies more than so many past it.
  Index rows_;
  int beside_ = -1;  ///< The lines of one task lie side by side along this axis.
  Index lines_ = 1;
  Index pitch_ = 0;
  Dims axes_;
  std::array<Blocks, max_rank> blocks_;
  std::vector<TapColumns<T>> filters_;
};

}  // namespace

void apply(const Resampler& resampler, const Tensor& input, const MutableView& output) {
  const Tensor& taps = resampler.taps;
  const int rank = input.shape.size();
  if (is_half(input.type) || is_half(output.dtype) || taps.type != DType::float64 ||
      (resampler.sums != DType::float32 && resampler.sums != DType::float64))
    fail<TypeError>("a resampler does not take these types");
  if (taps.shape.size() != 1 || taps.shape[0] == 0 || !graph::is_dense(taps))
    fail("a resampler needs a dense vector of taps");
  for (int axis = 0; axis < rank; ++axis) {
    if (output.shape.size() != rank || resampler.axis < 0 || resampler.axis >= rank ||
        (axis != resampler.axis && output.shape[axis] != input.shape[axis]))
      fail("a resampler's arrays may differ only along its axis");
  }
  constexpr Index largest_factor = Index{1} << 31;
  if (std::min(resampler.up, resampler.down) < 1 ||
      std::max(resampler.up, resampler.down) > largest_factor || rank == 0)
    fail("up and down must be from 1 to ", largest_factor, ", and the input needs an axis");
  if (count_elements("the result", output.shape) == 0) return;
  check_extensible(input, std::vector(rank, resampler.boundary));
  if (resampler.sums == DType::float32) return Polyphase<float>(resampler, input, output).run();
  Polyphase<double>(resampler, input, output).run();
}

}  // namespace faltung::filters
