// reference and reference-product: the definitions. They need no workspace, so some algorithm runs
// under any limit, and with their one launch they are also the fastest for the smallest problems.
#include "cuda/kernels/reference.hpp"

#include <cmath>
#include <memory>

#include "cuda/solvers/cost.hpp"
#include "cuda/solvers/offers.hpp"

namespace faltung::cuda {
namespace {

/// The kernels reach these fractions of the float32 peak. Each term of a convolution takes two
/// loads, and each term of a gradient also needs its indices computed.
constexpr double conv_efficiency = 0.02;
constexpr double gradient_efficiency = 0.005;
constexpr double product_efficiency = 0.08;

/// With few sums the GPU is idle, and the time is that of one thread, which waits for each load.
/// These latencies are in nanoseconds.
constexpr double term_latency = 100;
constexpr double tap_latency = 100;
constexpr double tile_latency = 700;

/// More threads share each sum of a gradient until every multiprocessor has so many.
constexpr double threads_to_fill = 2048;

class ReferenceConv final : public Plan {
 public:
  explicit ReferenceConv(const ConvProblem& p) : p_(p) {}

  std::string describe() const override { return "one thread for each element"; }

  void run(const Operands& operands, const Context& context) const override {
    launch_reference(p_, operands, context.stream);
  }

 private:
  ConvProblem p_;
};

class ReferenceGradient final : public Plan {
 public:
  ReferenceGradient(const ConvProblem& p, int lanes) : p_(p), lanes_(lanes) {}

  std::string describe() const override {
    return std::to_string(lanes_) + (lanes_ == 1 ? " thread" : " threads") + " for each weight";
  }

  void run(const Operands& operands, const Context& context) const override {
    launch_gradient_reference(p_, lanes_, operands, context.stream);
  }

 private:
  ConvProblem p_;
  int lanes_;
};

class ReferenceProduct final : public Plan {
 public:
  explicit ReferenceProduct(const MatmulProblem& p) : p_(p) {}

  std::string describe() const override {
    return "square tiles of " + std::to_string(product_tile) + " in shared memory";
  }

  void run(const Operands& operands, const Context& context) const override {
    launch_reference_product(p_, operands, context.stream);
  }

 private:
  MatmulProblem p_;
};

}  // namespace

Offer offer_reference(const ConvProblem& p, const BidRequest& request) {
  const Work work(p);
  const double window = real(p.pool[0].kernel) * real(p.pool[1].kernel) * real(p.pool[2].kernel);
  const double repeats = window * work.output / work.sums;  // Pooling windows may overlap.
  double taps = window;
  for (const Window& w : p.axes)
    taps *= p.pass == Pass::forward ? real(w.kernel) : std::ceil(real(w.kernel) / real(w.stride));
  const double busy = kernel_cost(*request.resources.gpu, work.input + work.weight + work.output,
                                  repeats * work.multiply_adds, conv_efficiency);
  const double waiting = taps * (tap_latency + real(p.in_channels) * term_latency);
  return Bid{busy + waiting, 0, [p] { return std::make_shared<ReferenceConv>(p); }};
}

Offer offer_gradient_reference(const ConvProblem& p, const BidRequest& request) {
  const Gpu& gpu = *request.resources.gpu;
  const Work work(p);
  const double weights = work.weight / real(size_of(p.types.input));
  const double terms = real(p.batch) * real(p.pixels());
  int lanes = 1;
  while (lanes < most_lanes && lanes < terms &&
         weights * lanes < threads_to_fill * gpu.multiprocessors) {
    lanes *= 2;
  }
  const double busy = kernel_cost(gpu, work.input + work.weight + work.sums, work.multiply_adds,
                                  gradient_efficiency);
  const double waiting = std::ceil(terms / lanes) * (tap_latency + term_latency);
  return Bid{busy + waiting, 0,
             [p, lanes] { return std::make_shared<ReferenceGradient>(p, lanes); }};
}

Offer offer_reference_product(const MatmulProblem& p, const BidRequest& request) {
  const auto tiles = [](Index size) { return std::ceil(real(size) / product_tile); };
  const double products = real(p.batch_size());
  const double elements = real(p.k) * real(p.m + p.n) + real(p.m) * real(p.n);
  const double multiply_adds = tiles(p.m) * tiles(p.k) * tiles(p.n) * std::pow(product_tile, 3);
  const double busy =
      kernel_cost(*request.resources.gpu, products * elements * real(size_of(p.types.input)),
                  products * multiply_adds, product_efficiency);
  return Bid{busy + tiles(p.k) * tile_latency, 0,
             [p] { return std::make_shared<ReferenceProduct>(p); }};
}

}  // namespace faltung::cuda
