// Who wins a race, and which problems share its result. The file is tested through Python.
#include <gtest/gtest.h>
#include <unistd.h>

#include "faltung/faltung.hpp"
#include "planner/race.hpp"
#include "planner/tuning_key.hpp"

namespace faltung {
namespace {

using Times = std::vector<double>;

TEST(Tuning, AChallengerMustWinByMoreThanTheNoise) {
  const Times holder = {10, 10, 20, 10, 10, 30, 10, 10};
  EXPECT_TRUE(clearly_beats(Times{9, 9, 18, 9, 9, 27, 9, 9}, holder));
  EXPECT_TRUE(clearly_beats(Times{9, 9, 18, 50, 9, 27, 9, 9}, holder));
  EXPECT_FALSE(clearly_beats(Times{9.9, 9.9, 19.8, 9.9, 9.9, 29.7, 9.9, 9.9}, holder));
  EXPECT_FALSE(clearly_beats(Times{7, 11, 14, 11, 7, 31, 7, 7}, holder));
  EXPECT_FALSE(clearly_beats(Times{9}, holder));
  EXPECT_TRUE(clearly_beats(Times{5}, holder));
  EXPECT_FALSE(clearly_beats(Times{}, holder));
}

template <class T>
void expect_normal_samples(DType dtype) {
  constexpr Index side = 64;
  const MatmulProblem problem = {.types = Types::all(dtype),
                                 .epilogue = {},
                                 .m = side,
                                 .k = side,
                                 .n = side,
                                 .a = {side, 1},
                                 .b = {side, 1},
                                 .bias = {},
                                 .residual = {},
                                 .c = {side, 1},
                                 .batch = {}};
  const SampleOperands samples(SampleOperands::shape_of(problem), nullptr);
  for (const void* operand : {samples.operands().input, samples.operands().weight}) {
    double sizes = 0;
    double squares = 0;
    for (const T value : std::span(static_cast<const T*>(operand), side * side)) {
      sizes += std::abs(value);
      squares += value * value;
    }
    EXPECT_NEAR(sizes / (side * side), 0.8, 0.05);
    EXPECT_NEAR(squares / (side * side), 1, 0.1);
  }
}

// On numbers of very unlike sizes, a race would find the checked algorithms several times too slow.
TEST(Tuning, TheSamplesAreNormallyDistributed) {
  expect_normal_samples<float>(DType::float32);
  expect_normal_samples<double>(DType::float64);
}

/// A plan that takes so long.
class Sleeper final : public Plan {
 public:
  explicit Sleeper(int milliseconds) : milliseconds_(milliseconds) {}
  std::string describe() const override { return ""; }
  void run(const Operands& /*operands*/, const Context& context) const override {
    for (int done = 0; done < milliseconds_ && !context.cancellation->poll(); ++done) usleep(1000);
  }

 private:
  int milliseconds_;
};

Answer sleeper(std::string_view name, int milliseconds) {
  return {name, Bid{1e9, 0, [=] { return std::make_shared<Sleeper>(milliseconds); }, name}};
}

TEST(Tuning, AFarFasterCandidateWinsAndAnEndlessOneIsStopped) {
  const Request request = {.tune_seconds = 600};
  Race race(request);
  race.run({}, std::array{sleeper("first", 100), sleeper("endless", 1 << 30), sleeper("quick", 1)});
  ASSERT_EQ(race.timings().size(), 2U);
  EXPECT_EQ(race.winner(), "quick");
}

TEST(Tuning, NothingIsLearntIfTheFirstCandidateOutlastsTheLimit) {
  const Request request = {.tune_seconds = 0.05};
  Race race(request);
  race.run({}, std::array{sleeper("endless", 1 << 30), sleeper("quick", 1)});
  EXPECT_TRUE(race.timings().empty());
}

TEST(Tuning, TheHostCanInterruptIt) {
  const Request request = {.tune_seconds = 600, .interrupt_check = [] { return true; }};
  EXPECT_THROW(Race(request).run({}, std::array{sleeper("endless", 1 << 30)}), Interrupted);
}

bool share(const std::string& first, const std::string& second) {
  const TuningKey a = TuningKey::of(explain(first).problem).value_or(TuningKey{"a", {}});
  const TuningKey b = TuningKey::of(explain(second).problem).value_or(TuningKey{"b", {}});
  return a.family == b.family && a.distance(b) <= 1;
}

TEST(Tuning, OnlyNearbySizesShareAResult) {
  const std::string layer = "conv in=8 out=16 kernel=3 padding=1 pool=2 pool_mode=ceil ";
  const std::string usual = layer + "size=224x224";
  EXPECT_TRUE(share(usual, layer + "size=201x257"));
  EXPECT_TRUE(share(usual, layer + "size=300x300"));
  EXPECT_FALSE(share(usual, layer + "size=330x330"));
  EXPECT_FALSE(share(usual, layer + "size=112x448"));
  EXPECT_FALSE(share(usual, usual + " batch=4"));
  EXPECT_FALSE(share(usual, usual + " f64"));
  EXPECT_FALSE(share(usual, usual + " input=channels-last"));
  EXPECT_FALSE(share(usual, usual + " weights=prepared"));
  EXPECT_FALSE(share(usual, "conv in=9 out=16 kernel=3 padding=1 pool=2 size=224x224"));
  EXPECT_TRUE(share("matmul m=100 k=64 n=64 a=200,1", "matmul m=120 k=64 n=64 a=300,1"));
  EXPECT_FALSE(share("matmul m=100 k=64 n=64 a=200,1", "matmul m=100 k=64 n=64 a=1,200"));
}

}  // namespace
}  // namespace faltung
