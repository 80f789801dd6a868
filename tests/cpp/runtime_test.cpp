// Threads, memory, and the limits that the system sets.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "runtime/block_pool.hpp"
#include "runtime/cgroup.hpp"
#include "runtime/cpu.hpp"
#include "runtime/parallel.hpp"
#include "runtime/thread_pool.hpp"

namespace faltung {
namespace {

Context on_the_pool() { return {.workspace = {}, .executor = &thread_pool()}; }

TEST(Threads, EachTaskRunsOnce) {
  for (const int threads : {1, 2, 5, 200}) {
    std::vector<std::atomic<int>> runs(1000);
    parallel_for(on_the_pool(), {std::ssize(runs), threads},
                 [&](Index task, const Worker&) { ++runs[task]; });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), std::ssize(runs));
  }
}

TEST(Threads, SleepingWorkersWakeUp) {
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    std::atomic<int> met = 0;
    parallel_for(on_the_pool(), {3, 3}, [&](Index, const Worker&) {
      ++arrived;
      for (int waited = 0; arrived < 3 && waited < 10'000; ++waited) usleep(1000);
      met += arrived == 3 ? 1 : 0;
    });
    EXPECT_EQ(met, 3);
    usleep(50'000);
  }
}

TEST(Memory, ThePoolReusesBlocksWithinItsLimit) {
  constexpr std::size_t block = 4 << 20;
  const auto pool = std::make_shared<BlockPool>(3 * block);
  const void* first = pool->allocate(block, block).get();
  EXPECT_EQ(pool->allocate(block, block).get(), first);
  std::vector<std::shared_ptr<void>> held(10);
  for (auto& one : held) one = pool->allocate(block, block);
  held.clear();
  EXPECT_GE(pool->usage().bytes, block);
  EXPECT_LE(pool->usage().bytes, 3 * block);
  BlockPool::drain_all();
  EXPECT_EQ(pool->usage().bytes, 0U);
}

TEST(Memory, PoolsThatAreUsedInTurnShareOneBlock) {
  constexpr std::size_t block = 4 << 20;
  BlockPool::drain_all();
  std::vector<std::shared_ptr<BlockPool>> pools(10);
  for (auto& pool : pools) pool = std::make_shared<BlockPool>();
  for (const auto& pool : pools) pool->allocate(block, block);
  std::size_t kept = 0;
  for (const auto& pool : pools) kept += pool->usage().bytes;
  EXPECT_EQ(kept, block);
}

TEST(Memory, ABlockIsNoLargerThanItsLimit) {
  constexpr std::size_t wanted = 1'100'032;
  for (const std::size_t most : {wanted, 2 * wanted}) {
    const auto pool = std::make_shared<BlockPool>(1 << 30);
    pool->allocate(wanted, most);
    EXPECT_EQ(pool->usage().bytes, most == wanted ? wanted : 2U << 20);
  }
}

/// A made-up /proc and /sys.
class Cgroup : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const std::string root = testing::TempDir() + "faltung-cgroup-" + std::to_string(getpid());
};

TEST_F(Cgroup, TheTightestAncestorOfVersionTwoCounts) {
  write("/proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  write("/proc/self/cgroup", "0::/pod/job\n");
  write("/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  write("/sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(cgroup_cores(root), 2);
  write("/sys/fs/cgroup/pod/job/cpu.max", "50000 100000\n");
  EXPECT_EQ(usable_cores(root).count, 1);
}

TEST_F(Cgroup, VersionOneHasAQuotaAndAPeriod) {
  write("/proc/self/mountinfo",
        "1 0 0:1 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
  write("/proc/self/cgroup", "4:cpu,cpuacct:/\n");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cgroup_cores(root), 2);
}

}  // namespace
}  // namespace faltung
