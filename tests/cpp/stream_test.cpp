// Streams in C++. tests/python/ has most of the operators' cases.
#include <gtest/gtest.h>

#include "streamed_networks.hpp"

namespace faltung::test {
namespace {

/// Compares each part of a stream's result with its place in the whole.
class Follower {
 public:
  explicit Follower(const faltung::Tensor& whole)
      : length_(whole.shape[2]), whole_(whole.reals()) {}

  void expect(const faltung::Tensor& part) {
    const std::vector<double> values = part.reals();
    const Index count = part.shape[2];
    ASSERT_LE(done_ + count, length_);
    double worst = 0;
    for (Index at = 0; at < std::ssize(values); ++at) {
      const double error = std::abs(values[at] - whole_[at / count * length_ + done_ + at % count]);
      worst = error <= worst ? worst : error;
    }
    EXPECT_LT(worst, 2e-4) << "from " << done_;
    done_ += count;
  }

  bool is_complete() const { return done_ == length_; }

 private:
  Index length_;
  std::vector<double> whole_;
  Index done_ = 0;
};

TEST(Streams, EveryStageJoinsToTheWhole) {
  const Array signal = wavy({2, 8, 1000});
  for (const Model& model : streamed_networks()) {
    const faltung::Tensor whole = model({signal})[0];
    for (const std::string& isa : info().available_isas) {
      const ScopedOptions scope({.threads = 3, .isa = isa});
      Stream stream = model.stream();
      Follower follower(whole);
      Index first = 0;
      for (const Index length : {1, 0, 2, 37, 1, 400, 64, 495}) {
        follower.expect(stream(chunk_of(signal, first, length))[0]);
        first += length;
        if (length == 400) stream = Stream(stream);
      }
      follower.expect(stream.flush()[0]);
      EXPECT_TRUE(follower.is_complete()) << isa;
    }
  }
}

TEST(Streams, ALayerKeepsItsScaleAndMayGoBeforeItsStream) {
  const Array signal = wavy({2, 8, 50});
  const Array scale = wavy({9});
  std::optional<Conv> layer(std::in_place, wavy({9, 8, 3}),
                            ConvParams{.bias = 0.5, .padding = 1, .scale = View(scale)});
  Follower follower((*layer)(signal));
  Stream stream = layer->stream();
  layer.reset();
  EXPECT_EQ(stream.delay(), 1);
  follower.expect(stream(signal)[0]);
  follower.expect(stream.flush()[0]);
  EXPECT_TRUE(follower.is_complete());
}

TEST(Streams, OneThatWasMovedFromSaysSo) {
  Stream stream = u_net().stream();
  const Stream taken = std::move(stream);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_THROW(stream.flush(), ValueError);
}

}  // namespace
}  // namespace faltung::test
