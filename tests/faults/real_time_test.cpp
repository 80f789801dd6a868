// Once its largest chunk is declared, a stream on one thread may run in an audio callback.
#include <gtest/gtest.h>
#include <pthread.h>

#include <atomic>
#include <thread>

#include "failing_allocator.hpp"
#include "faltung/faltung.h"
#include "streamed_networks.hpp"

namespace {
std::atomic<long> locks_taken = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are those of the linker's --wrap.
extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks_taken;
  return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace faltung::test {
namespace {

struct Conduct {
  bool allocates = false;
  bool locks = false;
};

/// Runs the callback on a thread that has never called the library.
template <class Callback>
Conduct conduct_of(const Callback& callback) {
  Conduct found;
  std::atomic<bool> has_started = false;
  std::thread audio([&] {
    while (!has_started) std::this_thread::yield();
    const long before = locks_taken;
    begin_counting();
    callback();
    found = {end_counting() > 0, locks_taken > before};
  });
  has_started = true;
  audio.join();
  return found;
}

constexpr Index largest = 300;

TEST(RealTime, APlainCallIsSeenToAllocateAndToLock) {
  const Model model = u_net();
  const Array signal = wavy({2, 8, largest});
  const Conduct conduct = conduct_of([&] { model({signal}); });
  EXPECT_TRUE(conduct.allocates);
  EXPECT_TRUE(conduct.locks);
}

TEST(RealTime, AStreamAndItsCopyNeitherAllocateNorLock) {
  const Array signal = wavy({2, 8, largest});
  const ScopedOptions alone({.threads = 1});
  for (const Model& model : streamed_networks()) {
    Stream stream = model.stream();
    stream.reserve(faltung::Tensor(nullptr, DType::float32, signal.shape()));
    Stream copy = stream;
    Index outputs = 0;
    const Conduct conduct = conduct_of([&] {
      for (Stream* one : {&stream, &copy}) {
        (*one)(chunk_of(signal, 0, 7));
        one->reset();
        for (Index length = largest; length >= 0; length -= 1 + length / 8)
          outputs += (*one)(chunk_of(signal, 0, length))[0].shape[2];
        for (int repeat = 0; repeat < 2; ++repeat) {
          (*one)(chunk_of(signal, 0, largest));
          outputs += one->flush()[0].shape[2];
        }
      }
    });
    EXPECT_GT(outputs, 2000);
    EXPECT_FALSE(conduct.allocates) << stream.explain();
    EXPECT_FALSE(conduct.locks) << stream.explain();
  }
}

TEST(RealTime, NorDoesOneInC) {
  const auto described = [](const Array& array) {
    faltung_array view = FALTUNG_ARRAY_INIT;
    view.data = array.values<float>().data();
    for (const Index size : array.shape()) view.shape[view.rank++] = size;
    EXPECT_EQ(faltung_set_dense_strides(&view, 0), FALTUNG_OK);
    return view;
  };
  const Array response = wavy({2, 1, 30'000});
  const Array sound = wavy({1, 64});
  const faltung_array weight = described(response);
  const faltung_array chunk = described(sound);
  const faltung_array* const chunks = &chunk;
  faltung_conv_params params = FALTUNG_CONV_PARAMS_INIT;
  params.padding_low[0] = 29'999;
  faltung_options options = FALTUNG_OPTIONS_INIT;
  options.threads = 1;
  faltung_layer* layer = nullptr;
  faltung_stream* stream = nullptr;
  ASSERT_EQ(faltung_conv_layer_create(&weight, &params, &layer), FALTUNG_OK);
  ASSERT_EQ(faltung_layer_stream(layer, -1, &options, &stream), FALTUNG_OK);
  ASSERT_EQ(faltung_stream_reserve(stream, &chunks, 1), FALTUNG_OK);
  faltung_status statuses = FALTUNG_OK;
  Index outputs = 0;
  const Conduct conduct = conduct_of([&] {
    faltung_array result = FALTUNG_ARRAY_INIT;
    for (int call = 0; call < 200; ++call) {
      statuses |= faltung_stream_run(stream, &chunks, 1);
      statuses |= faltung_stream_output(stream, 0, &result);
      outputs += result.shape[1];
    }
    statuses |= faltung_stream_flush(stream);
    statuses |= faltung_stream_reset(stream);
  });
  EXPECT_EQ(statuses, FALTUNG_OK);
  EXPECT_EQ(outputs, 200 * 64);
  EXPECT_FALSE(conduct.allocates);
  EXPECT_FALSE(conduct.locks);
  faltung_stream_destroy(stream);
  faltung_layer_destroy(layer);
}

}  // namespace
}  // namespace faltung::test
