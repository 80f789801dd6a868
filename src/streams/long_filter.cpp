// Runs a partitioned convolution; partitions.hpp has the picture. A *line* is one channel of one
// image.
//
// Each output is checked as a transform's is: it is suspect if it is too small for the bound on its
// error, and its terms are then added until their sizes are enough, or the plain sum is complete.
#include <bit>

#include "core/text.hpp"
#include "kernels/check_set.hpp"
#include "streams/partitions.hpp"
#include "streams/sharing.hpp"

namespace faltung::streams {
namespace {

/// Numbers that are aligned for the kernels, and are copied with their owner.
template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t alignment{64};

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), alignment));
  }
  void deallocate(T* block, std::size_t /*count*/) { ::operator delete(block, alignment); }
  bool operator==(const AlignedAllocator&) const = default;
};
using Numbers = std::vector<double, AlignedAllocator<double>>;

class LongFilter final : public Cloneable<LongFilter> {
 public:
  LongFilter(const Filtering& f, std::shared_ptr<const Partitions> partitions,
             const Resources& resources)
      : parts_(std::move(partitions)),
        kernels_(&resources.kernels->operators->signals->f64),
        checks_(resources.kernels->kernels.f64.checks),
        type_(f.output.type),
        tolerance_(resources.accuracy == Accuracy::fast ? 0
                   : type_ == DType::float32            ? 1e-4
                                                        : 1e-11),
        inputs_(f.output.shape[0] * f.input.frames.shape[1]),
        outputs_(f.output.shape[0] * f.output.shape[1]),
        channels_(f.output.shape[1]),
        group_inputs_(f.input.frames.shape[1] / f.groups),
        group_outputs_(channels_ / f.groups),
        ring_(round_up(f.taps + 4 * largest(), largest())),
        history_(inputs_ * ring_),
        energies_(inputs_ * ring_ / unit),
        recent_(inputs_ * recent_size),
        tile_(2 * largest()) {
    for (const Partitions::Level& level : parts_->levels) {
      levels_.push_back({Numbers(inputs_ * level.count * 2 * level.size),
                         Numbers(inputs_ * level.count), Numbers(2 * level.size),
                         Numbers(2 * outputs_ * level.size), Numbers(2 * outputs_)});
    }
  }

  std::string describe() const override {
    std::string text = concat("partitioned fft: ", Partitions::head_taps, " taps directly");
    for (const auto& level : parts_->levels) text += concat(", ", level.count, " x ", level.size);
    return text;
  }

  void run(const Work& work) override {
    parallel_for(work.context, {}, [&](Index, const Worker&) {
      graph::with_real(type_, [&]<class T>(T) {
        process(reinterpret_cast<const T*>(work.inputs[0].data),
                reinterpret_cast<T*>(work.outputs[0].data), work.steps);
      });
    });
  }

  void reset() override {
    now_ = 0;
    last_fraction_ = -parts_->taps;
    for (Numbers* numbers : {&energies_, &recent_}) std::ranges::fill(*numbers, 0);
    // Of the time before the start, only one block is ever read.
    for (Index line = 1; line <= inputs_; ++line)
      std::fill_n(&history_[line * ring_ - largest()], largest(), 0);
    for (LevelState& level : levels_) {
      // A spectrum whose norm is 0 is never read.
      for (Numbers* numbers : {&level.norms, &level.sum, &level.results, &level.bounds})
        std::ranges::fill(*numbers, 0);
      level.jobs_done = 0;
      level.bound = 0;
    }
  }

  /// The state is the latest inputs, from which all else follows.
  std::optional<Tensor> save() const override {
    const Index first = oldest_saved(now_);
    const Array saved(DType::float64, {now_ - first, inputs_});
    double* to = saved.values<double>().data();
    for (Index time = first; time < now_; ++time) {
      for (Index line = 0; line < inputs_; ++line) *to++ = history_[line * ring_ + time % ring_];
    }
    return saved;
  }

  void restore(const Tensor& state, Index steps) override {
    reset();
    now_ = oldest_saved(steps);
    if (state.shape != Dims{steps - now_, inputs_})
      fail("a long kernel's history has another size");
    parallel_for({}, {}, [&](Index, const Worker&) {
      process<double>(static_cast<const double*>(state.data), nullptr, state.shape[0]);
    });
  }

 private:
  static constexpr Index unit = Partitions::first_size;
  static constexpr Index recent_size = Partitions::head_taps + unit;

  /// The levels do a share of their work after every so many steps.
  static constexpr Index tick = 32;

  struct LevelState {
    Numbers spectra;  ///< Each input line has a ring of its latest spectra,
    Numbers norms;    ///< and of their sequences' norms.
    Numbers sum;      ///< The products for one output line gather here,
    Numbers results;  ///< which has a block that is being read, and one that is being formed.
    Numbers bounds;   ///< Each such block has a bound on its errors.
    double bound = 0;
    Index jobs_done = 0;
  };

  Index largest() const { return parts_->levels.back().size; }
  Index oldest_saved(Index now) const {
    return round_up(std::max<Index>(now - ring_, 0), largest());
  }
  Index input_line(Index output, Index member) const {
    return output / group_outputs_ * group_inputs_ + member;
  }
  Index filter_of(Index output, Index member) const {
    return output % channels_ * group_inputs_ + member;
  }

  /// Without `to`, it only takes the inputs in.
  template <class T>
  void process(const T* from, T* to, Index steps) {
    for (Index done = 0; done < steps;) {
      // All outputs within a unit depend only on work that was due before it.
      const Index count = std::min(steps - done, unit - now_ % unit);
      for (Index line = 0; line < inputs_; ++line) take(from + done * inputs_ + line, line, count);
      for (Index line = 0; to != nullptr && line < outputs_; ++line)
        give(to + done * outputs_ + line, line, count);
      done += count;
      const Index before = std::exchange(now_, now_ + count);
      for (std::size_t level = 0; before / tick != now_ / tick && level < levels_.size(); ++level)
        catch_up(parts_->levels[level], levels_[level]);
      for (Index line = 0; now_ % unit == 0 && line < inputs_; ++line)
        std::copy_n(&recent_[line * recent_size + unit], Partitions::head_taps,
                    &recent_[line * recent_size]);
    }
  }

  template <class T>
  void take(const T* from, Index line, Index count) {
    double* const ring = &history_[line * ring_ + now_ % ring_];
    double* const recent = &recent_[line * recent_size + Partitions::head_taps + now_ % unit];
    double& total = energies_[(line * ring_ + now_ % ring_) / unit];
    double energy = now_ % unit == 0 ? 0 : total;
    for (Index at = 0; at < count; ++at) {
      const double x = ring[at] = recent[at] = from[at * inputs_];
      energy += Partitions::energy_of(x);
      if (parts_->are_integers && x != std::floor(x))
        last_fraction_ = std::max(last_fraction_, now_ + at);
    }
    total = energy;
  }

  template <class T>
  void give(T* to, Index line, Index count) const {
    alignas(64) std::array<double, unit> sums;
    alignas(64) std::array<double, unit> part;
    std::fill_n(sums.begin(), count, 0);
    const auto add = [&](const double* terms) {
      for (Index at = 0; at < count; ++at) sums[at] += terms[at];
    };
    for (Index member = 0; member < group_inputs_; ++member) {
      kernels_->filter_line(parts_->heads[filter_of(line, member)].list(),
                            &recent_[input_line(line, member) * recent_size + now_ % unit + 1],
                            part.data(), count);
      add(part.data());
    }
    double bound = 0;
    for (std::size_t number = 0; number < levels_.size(); ++number) {
      const Index size = parts_->levels[number].size;
      const Index block = now_ / size % 2 * outputs_ + line;
      add(&levels_[number].results[block * size + now_ % size]);
      bound += levels_[number].bounds[block];
    }
    // The other half of the tolerance is left to the rounding of the result.
    const double required = tolerance_ > 0 ? 2 * bound / tolerance_ : 0;
    const bool is_whole = parts_->are_integers && now_ - last_fraction_ >= parts_->taps;
    const bool is_finite = std::isfinite(bound);
    for (Index at = 0; at < count; ++at) {
      double sum = sums[at];
      if (is_whole && bound < 0.5) {
        sum = std::nearbyint(sum) + 0.0;
      } else if (is_whole || !is_finite) {
        sum = plain_sum(line, now_ + at);
      } else if (Subtotal terms;
                 std::abs(sum) < required && add_terms(line, now_ + at, required, false, terms)) {
        sum = terms.sum;
      }
      to[at * outputs_] = static_cast<T>(sum);
    }
  }

  /// A term that is not finite decides the sum, and such terms are quickly found.
  double plain_sum(Index line, Index time) const {
    Subtotal terms;
    add_terms(line, time, NAN, true, terms);
    if (!std::isfinite(terms.sum)) return terms.sum;
    add_terms(line, time, NAN, false, terms = {});
    return terms.sum;
  }

  /// Adds an output's terms, the newest first, and returns false once their sizes are `enough`. It
  /// may take only the runs of taps near an input that is not finite.
  bool add_terms(Index line, Index time, double enough, bool only_infinite, Subtotal& terms) const {
    const Index taps = std::min(parts_->taps, time + 1);
    const Index runs = ceil_div(parts_->taps, unit);
    for (Index member = 0; member < group_inputs_; ++member) {
      const double* const ring = &history_[input_line(line, member) * ring_];
      const double* const energies = &energies_[input_line(line, member) * ring_ / unit];
      const Index filter = filter_of(line, member);
      // A piece lies within one unit of the ring, and so within two runs of the taps.
      for (Index age = 0, end = time % ring_ + 1; age < taps;) {
        const Index count = std::min((end - 1) % unit + 1, taps - age);
        const double energy = energies[(end - 1) / unit];
        const auto is_gap = [&](Index tap) { return parts_->gaps[filter * runs + tap / unit]; };
        if (!std::isfinite(energy) ||
            !(only_infinite || energy == 0 || (is_gap(age) && is_gap(age + count - 1)))) {
          TermBox box = {
              ring + end - count, &parts_->weights[filter * parts_->taps + age + count - 1], {}};
          box.axes[TermBox::rank - 1] = {count, 1, -1};
          if (!checks_->add_terms(box, enough, terms)) return false;
        }
        age += count;
        end = end > count ? end - count : ring_;
      }
    }
    return true;
  }

  /// Does the jobs that are due by now. In the time of one block, a level transforms each input
  /// line's last block, and then forms each output line's next one from products and a transform.
  void catch_up(const Partitions::Level& level, LevelState& state) {
    // A transform takes as long as so many products.
    constexpr Index transform_cost = 5;
    const Index block = (now_ - 1) / level.size;
    const Index elapsed = now_ - block * level.size;
    const Index products = group_inputs_ * level.count;
    const Index total = (inputs_ + outputs_) * transform_cost + outputs_ * products;
    for (Index& job = state.jobs_done; job < inputs_ + outputs_ * (products + 1); ++job) {
      const Index line = job < inputs_ ? job : (job - inputs_) / (products + 1);
      const Index term = job < inputs_ ? 0 : (job - inputs_) % (products + 1);
      const Index spent = job + (transform_cost - 1) * (job < inputs_ ? job : inputs_ + line);
      if (spent * level.size >= total * elapsed) return;
      if (job < inputs_) {
        transform_input(level, state, line, block - 1);
      } else if (term < products) {
        add_product(level, state, line, term, block - 1);
      } else {
        transform_output(level, state, (block + 1) % 2 * outputs_ + line);
      }
    }
    if (elapsed == level.size) state.jobs_done = 0;
  }

  void transform_input(const Partitions::Level& level, LevelState& state, Index line, Index block) {
    if (block < 0) return;
    const auto start_of = [&](Index which) {
      return line * ring_ + (which * level.size + ring_) % ring_;
    };
    double energy = 0;
    for (Index at = 0; at < level.size / unit; ++at)
      energy += energies_[start_of(block - 1) / unit + at] + energies_[start_of(block) / unit + at];
    const Index slot = line * level.count + block % level.count;
    state.norms[slot] = std::sqrt(energy);
    if (energy == 0) return;
    level.forward(&history_[start_of(block - 1)], &history_[start_of(block)], tile_.data(),
                  &state.spectra[slot * 2 * level.size]);
  }

  void add_product(const Partitions::Level& level, LevelState& state, Index line, Index term,
                   Index newest) const {
    const Index member = term / level.count;
    const Index age = term % level.count;
    if (age > newest) return;
    const Index slot = input_line(line, member) * level.count + (newest - age) % level.count;
    const Index partition = filter_of(line, member) * level.count + age;
    const double size = state.norms[slot] * level.norms[partition];
    if (size == 0) return;
    state.bound += size;
    level.add_product(&state.spectra[slot * 2 * level.size],
                      &level.spectra.values<double>()[partition * 2 * level.size],
                      state.sum.data());
  }

  void transform_output(const Partitions::Level& level, LevelState& state, Index block) {
    // Each stage of the three transforms adds a rounding of at most the norms' product.
    const double roundings = 4 * std::bit_width<std::uint64_t>(level.size) * 0x1p-53;
    double* const result = &state.results[block * level.size];
    if (state.bound == 0) {
      std::fill_n(result, level.size, 0);
    } else {
      level.backward(state.sum.data(), tile_.data(), result);
      std::ranges::fill(state.sum, 0);
    }
    state.bounds[block] = roundings * std::exchange(state.bound, 0);
  }

  std::shared_ptr<const Partitions> parts_;
  const SignalKernels<double>* kernels_;
  const CheckKernels<double>* checks_;
  DType type_;
  double tolerance_;  ///< It is 0 if the outputs are not to be checked.
  Index inputs_;
  Index outputs_;
  Index channels_;
  Index group_inputs_;
  Index group_outputs_;
  Index ring_;
  Numbers history_;   ///< Each input line has a ring of its inputs,
  Numbers energies_;  ///< the energy of each unit of that ring,
  Numbers recent_;    ///< and the inputs that the head meets, in one piece.
  Numbers tile_;
  std::vector<LevelState> levels_;
  Index now_ = 0;
  Index last_fraction_ = -parts_->taps;  ///< The last input that was no integer came at this step.
};

}  // namespace

ProcessorPtr by_partitions(const Filtering& filtering, const Request& request) {
  const KernelSet& kernels = *request.resources.kernels;
  auto partitions = shared_form<Partitions>(filtering.layer, concat("partitions ", kernels.name),
                                            filtering, kernels);
  if (!partitions->are_finite) return nullptr;
  return std::make_unique<LongFilter>(filtering, std::move(partitions), request.resources);
}

}  // namespace faltung::streams
