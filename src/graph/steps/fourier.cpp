// Runs discrete Fourier transforms, in float64, with a line in each lane. A length that is no power
// of two becomes a convolution with a chirp, which transforms of such a length compute (Bluestein):
//
//   X[k] = c[k] sum(x[j] c[j] conj(c[k - j])),  where c[j] = exp(-i pi j^2 / n).
#include <bit>
#include <complex>
#include <numbers>

#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {

using ComplexNumber = std::complex<double>;

struct FourierTables {
  explicit FourierTables(Index length);

  Columns<double> columns(Split<double> data, Index width) const {
    return {data, height, width, width, {root_re.data(), root_im.data()}};
  }

  Index height;  ///< The kernels' transforms have this length.
  std::vector<double> root_re;
  std::vector<double> root_im;
  Integers reversed;  ///< Without a chirp, frequency k comes out in the row reversed[k].
  std::vector<ComplexNumber> chirp;
  std::vector<ComplexNumber>
      filter;  ///< The spectrum of the chirp's conjugate, as the kernels order it.
};

FourierTables::FourierTables(Index length) {
  const bool is_direct = std::has_single_bit(static_cast<std::uint64_t>(length));
  height = static_cast<Index>(std::bit_ceil<std::uint64_t>(is_direct ? length : 2 * length - 1));
  for (Index j = 0; j < height / 2; ++j) {
    const ComplexNumber root = std::polar(1.0, -2 * std::numbers::pi * real(j) / real(height));
    root_re.push_back(root.real());
    root_im.push_back(root.imag());
  }
  if (is_direct) {
    reversed.resize(height);
    for (Index k = 1; k < height; ++k) reversed[k] = reversed[k / 2] / 2 + k % 2 * (height / 2);
    return;
  }
  // The baseline's kernels make the table, so that it does not depend on the options.
  const Kernels<double>& kernels = available_kernels().back()->kernels.f64;
  const Index lanes = kernels.lanes;
  std::vector<double> re(height * lanes);
  std::vector<double> im(re.size());
  for (Index j = 0; j < length; ++j) {
    chirp.push_back(std::polar(1.0, -std::numbers::pi * real(j * j % (2 * length)) / real(length)));
    for (const Index row : {j, (height - j) % height}) {
      re[row * lanes] = chirp[j].real() / real(height);
      im[row * lanes] = -chirp[j].imag() / real(height);
    }
  }
  kernels.transforms.forward(columns({re.data(), im.data()}, lanes));
  for (Index row = 0; row < height; ++row) filter.emplace_back(re[row * lanes], im[row * lanes]);
}

namespace {

/// Transforms one vector of lines. An inverse is the conjugate of the transform of the conjugates.
template <class T>
class FourierBlock {
 public:
  FourierBlock(const FourierStep& step, const Kernels<double>& kernels, std::byte* scratch)
      : step_(step),
        tables_(*step.tables),
        kernels_(kernels),
        lanes_(kernels.lanes),
        re_(reinterpret_cast<double*>(scratch)),
        im_(re_ + tables_.height * lanes_),
        sign_(step.transform == Transform::forward ? 1 : -1) {}

  void read(const T* from, Index lines) const {
    std::fill_n(re_, 2 * tables_.height * lanes_, 0.0);
    const bool mirrors = step_.transform == Transform::inverse_of_half;
    const Index parts = step_.from[2];
    const Index count = std::min(step_.from[1], mirrors ? step_.length / 2 + 1 : step_.length);
    for (Index line = 0; line < lines; ++line, from += step_.from[1] * parts) {
      for (Index j = 0; j < count; ++j) re_[j * lanes_ + line] = from[j * parts];
      for (Index j = 0; parts == 2 && j < count; ++j)
        im_[j * lanes_ + line] = sign_ * from[2 * j + 1];
    }
    for (Index j = 1; mirrors && j < count && 2 * j < step_.length; ++j) {
      std::copy_n(re_ + j * lanes_, lanes_, re_ + (step_.length - j) * lanes_);
      std::transform(im_ + j * lanes_, im_ + (j + 1) * lanes_, im_ + (step_.length - j) * lanes_,
                     std::negate());
    }
  }

  void transform() const {
    const Columns<double> columns = tables_.columns({re_, im_}, lanes_);
    multiply_rows(tables_.chirp);
    kernels_.transforms.forward(columns);
    if (tables_.chirp.empty()) return;
    multiply_rows(tables_.filter);
    kernels_.transforms.backward(columns);
    multiply_rows(tables_.chirp);
  }

  void write(T* to, Index lines) const {
    const double scale = step_.transform == Transform::forward ? 1 : 1 / real(step_.length);
    const Index parts = step_.to[2];
    for (Index k = 0; k < step_.to[1]; ++k) {
      const Index row = (tables_.chirp.empty() ? tables_.reversed[k] : k) * lanes_;
      // A rounding error in place of this 0 would turn a phase by a whole turn.
      const bool is_real = step_.from[2] == 1 && (k == 0 || 2 * k == step_.length);
      for (Index line = 0; line < lines; ++line) {
        T* number = to + (line * step_.to[1] + k) * parts;
        number[0] = static_cast<T>(re_[row + line] * scale);
        if (parts == 2) number[1] = is_real ? 0 : static_cast<T>(im_[row + line] * scale * sign_);
      }
    }
  }

 private:
  void multiply_rows(std::span<const ComplexNumber> factors) const {
    for (Index row = 0; row < std::ssize(factors); ++row) {
      const ComplexNumber z = factors[row];
      for (Index at = row * lanes_; at < (row + 1) * lanes_; ++at) {
        const double re = re_[at];
        re_[at] = re * z.real() - im_[at] * z.imag();
        im_[at] = re * z.imag() + im_[at] * z.real();
      }
    }
  }

  const FourierStep& step_;
  const FourierTables& tables_;
  const Kernels<double>& kernels_;
  Index lanes_;
  double* re_;
  double* im_;
  double sign_;
};

}  // namespace

void fourier(Emitter& emitter, const Slot& to, const Slot& from, Index length,
             Transform transform) {
  // The tables count as memory that the step takes.
  emitter.temporary_bytes += 16 * length * sizeof(ComplexNumber);
  if (emitter.skips(to)) return;
  const Slot source = arranged(emitter, from, to.type, plain_order(3));
  emitter.emit({to.place,
                {source.place},
                FourierStep{to.type, transform, length, from.shape, to.shape,
                            std::make_shared<FourierTables>(length)}});
}

void run(const FourierStep& step, const StepCall& call) {
  const Kernels<double>& kernels = call.kernels_of<double>();
  const Index height = step.tables->height;
  const Blocks lines(step.to[0], std::max(kernels.lanes, 8192 / height), kernels.lanes);
  const Division division = {lines.count, call.team_for(8 * real(height * lines.total)),
                             2 * height * kernels.lanes * sizeof(double)};
  with_real(step.type, [&]<class T>(T) {
    call.for_each_task(division, [&](Index task, const Worker& worker) {
      const FourierBlock<T> block(step, kernels, worker.scratch);
      for (Index first = lines[task].first; first < lines[task].end(); first += kernels.lanes) {
        const Index count = std::min(kernels.lanes, lines[task].end() - first);
        block.read(call.input<T>(0) + first * step.from[1] * step.from[2], count);
        block.transform();
        block.write(static_cast<T*>(call.output) + first * step.to[1] * step.to[2], count);
      }
    });
  });
}

}  // namespace faltung::graph
