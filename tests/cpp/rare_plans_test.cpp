// A random cost function and random caches lead to the plans that this machine seldom chooses:
// other tiles, other blocks, and other solvers for the parts.
#include <deque>
#include <set>

#include "api/settings.hpp"
#include "conv_trial.hpp"
#include "gradient_trial.hpp"
#include "matmul_trial.hpp"
#include "runtime/cpu.hpp"
#include "solvers/rates.hpp"

namespace faltung::test {
namespace {

/// While it lives, this thread's calls are planned for a machine that does not exist.
class RandomMachine {
 public:
  explicit RandomMachine(Random& random) {
    auto list = std::bit_cast<std::array<double, sizeof(Rates) / sizeof(double)>>(calibrated_rates);
    for (double& rate : list) rate *= std::pow(30, random.value());
    static std::deque<Rates> all;  // Remembered plans know theirs by its address.
    Rates& rates = all.emplace_back(std::bit_cast<Rates>(list));
    rates.shared_cache = std::abs(random.value());
    set_rates(rates_ = &rates);
    cpu_.l1_bytes = 4096 * random.size(32);
    cpu_.l2_bytes = 4 * cpu_.l1_bytes * random.size(32);
    cpu_.l3_bytes = cpu_.l2_bytes * random.size(16);
  }
  ~RandomMachine() {
    set_rates(nullptr);
    cpu_ = real_;
  }

  /// Makes it dear to read weights, and free to transform them late. Call this before any planning.
  void favour_late_weights() const {
    rates_->far_byte = rates_->memory_byte = 1000;
    rates_->winograd_late_point = 0;
    cpu_.l2_bytes = 4096;
  }

  /// Makes the micro-kernel dear beside the paired kernel. Call this before any planning.
  void favour_pairs() const { rates_->tile_store = 1e6; }

  /// Makes it dear both to read the weights again and to transform the input again. Call this
  /// before any planning.
  void favour_shared_tiles() const {
    *rates_ = calibrated_rates;
    rates_->winograd_input_point = 1000;
    rates_->memory_byte = 100;
    cpu_.l1_bytes = 32 << 10;
    cpu_.l3_bytes = cpu_.l2_bytes = 2 << 20;
  }

  RandomMachine(const RandomMachine&) = delete;
  RandomMachine& operator=(const RandomMachine&) = delete;

 private:
  Cpu& cpu_ = const_cast<Cpu&>(cpu());
  Cpu real_ = cpu_;
  Rates* rates_ = nullptr;
};

template <class Attempt>
void on_random_machines(unsigned count, std::initializer_list<const char*> must_run,
                        const Attempt& attempt) {
  Tally tally;
  for_each_seed(count, [&](Random& random, unsigned seed) {
    const RandomMachine machine(random);
    attempt(random, seed, tally);
  });
  for (const char* name : must_run) EXPECT_GT(tally[name], 0) << name;
}

constexpr Index most_work = 4'000'000;

TEST(RarePlans, ARandomMachineChangesThem) {
  std::set<std::string> algorithms;
  std::set<std::string> blockings;
  for_each_seed(100, [&](Random& random, unsigned /*seed*/) {
    const RandomMachine machine(random);
    const Explanation found = explain("conv in=24 out=24 size=40x40 kernel=5");
    algorithms.insert(found.algorithm);
    blockings.insert(found.details);
  });
  EXPECT_GE(algorithms.size(), 3U);
  EXPECT_GE(blockings.size(), 20U);
}

TEST(RarePlans, WithWeightsThatAreTransformedLateMatchTheDefinition) {
  Tally tally;
  int late = 0;
  for_each_seed(trials(700) / 4 + 8, [&](Random& random, unsigned seed) {
    const RandomMachine machine(random);
    machine.favour_late_weights();
    try_geometry(random_geometry(random, kind_of_seed(seed), most_work), random, tally);
    const ScopedOptions scope({.algorithm = "winograd"});
    const Explanation found = explain("conv in=24 out=24 size=9x9 kernel=3 weights=prepared");
    late += found.details.find("each transforms its weights") != std::string::npos ? 1 : 0;
  });
  EXPECT_GT(late, 0);
}

TEST(RarePlans, WithPairedSumsAtWinogradsPointsMatchTheDefinition) {
  Tally tally;
  for_each_seed(trials(700) / 8 + 10, [&](Random& random, unsigned seed) {
    const RandomMachine machine(random);
    machine.favour_pairs();
    {
      const ScopedOptions checked({.algorithm = "winograd"});
      const Explanation found = explain("conv in=64 out=64 size=9x9 kernel=3 weights=prepared");
      EXPECT_EQ(found.details.find("paired"), std::string::npos);
    }
    const ScopedOptions scope({.accuracy = Accuracy::fast});
    Geometry g = random_geometry(random, Kind::any, most_work);
    if (seed % 2 == 0) {  // Only a long sum has whole groups of terms to pair.
      const Dims channels = {random.between(32, 300), random.between(1, 90)};
      g = {{1, channels[0], 9, 11}, {channels[1], channels[0], 3, 3}, {1, channels[1], 7, 9}, {}};
    }
    try_geometry(g, random, tally);
  });
  EXPECT_GT(tally["sums are paired"], 0);
}

/// Tries a 3x3 layer of some hundred channels on a small map.
void try_deep_layer(Random& random, Tally& tally) {
  ConvParams params;
  params.padding = 1;
  params.groups = random.one_in(4) ? 2 : 1;
  const Index ins = random.between(129, 270);
  const Index outs = params.groups * random.between(66, 200);
  const Dims map = {random.between(3, 9), random.between(4, 11)};
  try_geometry({{1, params.groups * ins, map[0], map[1]},
                {outs, ins, 3, 3},
                {1, outs, map[0], map[1]},
                params},
               random, tally);
}

TEST(RarePlans, WithTilesThatTheThreadsShareMatchTheDefinition) {
  Tally tally;
  // Only some layers share their tiles, so the trials go on until one has.
  const unsigned usual = trials(700) / 100 + 3;
  for_each_seed(usual + 30, [&](Random& random, unsigned seed) {
    if (seed >= usual && tally["share the tiles"] > 0) return;
    const RandomMachine machine(random);
    machine.favour_shared_tiles();
    try_deep_layer(random, tally);
  });
  EXPECT_GT(tally["share the tiles"], 0);
}

TEST(RarePlans, OfConvolutionsMatchTheDefinition) {
  on_random_machines(trials(700) / 2, {"direct-channels", "direct-pixels", "winograd"},
                     [](Random& random, unsigned seed, Tally& tally) {
                       try_geometry(random_geometry(random, kind_of_seed(seed), most_work), random,
                                    tally);
                     });
}

TEST(RarePlans, OfGradientsMatchTheDefinition) {
  on_random_machines(trials(700) / 4, {"direct-channels", "direct-pixels"},
                     [](Random& random, unsigned seed, Tally& tally) {
                       const Geometry g = random_geometry(random, kind_of_seed(seed), most_work);
                       if (g.input[1] > 0)
                         try_gradient(g, random.one_in(4) ? Of::input : Of::weight, random, tally);
                     });
}

TEST(RarePlans, OfProductsMatchTheDefinition) {
  const ScopedOptions scope({.accuracy = Accuracy::fast});
  on_random_machines(trials(700) / 4, {"gemm"},
                     [](Random& random, unsigned /*seed*/, Tally& tally) {
                       try_random_product(random, tally, {}, most_work);
                     });
}

}  // namespace
}  // namespace faltung::test
