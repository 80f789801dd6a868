// What only a C++ caller can get wrong: an enumeration out of range, and an object that was moved
// from.
#include <gtest/gtest.h>

#include <array>
#include <utility>

#include "faltung/faltung.hpp"

namespace faltung::test {
namespace {

constexpr std::array<float, 4> numbers = {1, 2, 3, 4};
const View image(numbers.data(), {1, 1, 4});
const View filter(numbers.data(), {1, 1, 1});
const View matrix(numbers.data(), {2, 2});

/// Whether each call throws a ValueError that holds these words.
template <class... Calls>
testing::AssertionResult are_refused(std::string_view words, const Calls&... calls) {
  const auto outcome_of = [](const auto& call) -> std::string {
    try {
      call();
    } catch (const ValueError& error) {
      return error.what();
    }
    return "nothing was thrown";
  };
  int place = 0;
  for (const std::string& outcome : {outcome_of(calls)...}) {
    ++place;
    if (outcome.find(words) == std::string::npos)
      return testing::AssertionFailure() << "call " << place << ": " << outcome;
  }
  return testing::AssertionSuccess();
}

/// The first number past an enumeration's last, and the largest that it can hold.
template <class Enum>
std::array<Enum, 2> beyond(Enum last) {
  return {static_cast<Enum>(static_cast<int>(last) + 1), static_cast<Enum>(255)};
}

/// Moves the object away, and destroys what it held.
template <class T>
void move_from(T& object) {
  const T taken = std::move(object);
}

TEST(Misuse, APaddingModeOutOfRangeIsRefused) {
  for (const PaddingMode mode : beyond(PaddingMode::circular)) {
    const ConvParams params = {.padding_mode = mode};
    EXPECT_TRUE(are_refused(
        "it must be one of zeros, reflect, replicate, circular",
        [&] { conv(image, filter, params); }, [&] { explain_conv(image, filter, params); },
        [&] { return Conv(filter, params); },
        [&] { conv(image, filter, {.padding_mode = mode, .transposed = true}); },
        [&] { conv_grad_input(image, filter, image.shape, params); },
        [&] { conv_grad_weight(image, image, filter.shape, params); }));
  }
}

TEST(Misuse, AnActivationOutOfRangeIsRefused) {
  for (const Activation::Kind kind : beyond(Activation::tanh)) {
    EXPECT_TRUE(are_refused(
        "activation has the number", [&] { conv(image, filter, {.activation = kind}); },
        [&] { return Conv(filter, {.activation = kind}); },
        [&] { matmul(matrix, matrix, {.activation = kind}); },
        [&] { explain_matmul(matrix, matrix, {.activation = kind}); },
        [&] { return Linear(matrix, {.activation = kind}); }));
  }
}

TEST(Misuse, AnAccuracyOutOfRangeIsRefusedAndChangesNothing) {
  for (const Accuracy accuracy : beyond(Accuracy::fast)) {
    EXPECT_TRUE(are_refused(
        "accuracy has the number", [&] { configure({.accuracy = accuracy}); },
        [&] { const ScopedOptions scope({.accuracy = accuracy}); }));
    EXPECT_EQ(current_options().accuracy, Accuracy::standard);
  }
}

TEST(Misuse, ALayoutOutOfRangeIsRefused) {
  for (const Layout layout : beyond(Layout::channels_last)) {
    EXPECT_TRUE(are_refused(
        "layout has the number", [&] { return View(numbers.data(), image.shape, layout); },
        [&] { return Array(DType::float32, image.shape, layout); },
        [&] { Array::copy_of(image, layout); }));
  }
}

TEST(Misuse, AnArrayOfATypeOrDeviceOutOfRangeIsRefused) {
  for (const DType dtype : beyond(DType::boolean)) {
    const View odd(numbers.data(), dtype, matrix.shape, matrix.strides);
    EXPECT_TRUE(are_refused(
        "dtype has the number", [&] { return Array(dtype, matrix.shape); },
        [&] { Array::cast(matrix, dtype); }, [&] { Array::cast(odd, DType::float32); },
        [&] { Array::copy_of(odd); }, [&] { matmul(odd, odd); }));
  }
  for (const Device device : beyond(Device::cuda)) {
    EXPECT_TRUE(are_refused("device has the number", [&] {
      return Array(DType::float32, matrix.shape, matrix.strides, {device});
    }));
  }
}

TEST(Misuse, IntegersAreNotTakenForFloatingPointNumbers) {
  for (const DType dtype : {DType::uint8, DType::uint16, DType::int32, DType::boolean}) {
    const View integers(numbers.data(), dtype, matrix.shape, matrix.strides);
    EXPECT_THROW(matmul(integers, integers), TypeError);
    EXPECT_THROW(matmul(matrix, integers), TypeError);
    EXPECT_THROW(Linear{integers}, TypeError);
    EXPECT_THROW(Array::cast(integers, DType::float32), TypeError);
    EXPECT_THROW(measure_peak(dtype, 0.01), TypeError);
  }
}

template <class Layer>
void expect_refusals_until_assigned(const View& weight, const View& input) {
  Layer layer(weight);
  move_from(layer);
  const Layer copy = layer;
  EXPECT_TRUE(are_refused(
      "has been moved from", [&] { layer(input); }, [&] { layer.explain(input); },
      [&] { layer.held_bytes(); }, [&] { layer.weight(); }, [&] { layer.params(); },
      [&] { copy(input); }));
  layer = Layer(weight);
  EXPECT_EQ(layer(input).shape(), input.shape);
}

TEST(Misuse, ALayerThatWasMovedFromIsRefusedUntilItIsAssignedTo) {
  expect_refusals_until_assigned<Conv>(filter, image);
  expect_refusals_until_assigned<Linear>(matrix, matrix);
}

TEST(Misuse, AnArrayThatWasMovedFromIsNeitherReadNorWritten) {
  Array array = Array::copy_of(matrix);
  move_from(array);
  EXPECT_EQ(array.size(), 0);
  EXPECT_TRUE(are_refused(
      "has been moved from", [&] { matmul(array, matrix); },
      [&] { matmul(matrix, matrix, {}, {.out = array}); }, [&] { array.values<float>(); },
      [&] {
        array.at<float>({0, 0});
      },
      [&] { Array::copy_of(array); }, [&] { return faltung::Tensor(array); }));
  array = Array::copy_of(matrix);
  EXPECT_EQ(array.at<float>({1, 1}), 4);
}

TEST(Misuse, ATensorThatWasMovedFromIsNotRead) {
  faltung::Tensor tensor = Array::copy_of(matrix);
  move_from(tensor);
  EXPECT_TRUE(are_refused(
      "pointer is null", [&] { tensor.reals(); }, [&] { Graph().constant(tensor); },
      [&] { matmul(tensor.view(), matrix); }));
}

}  // namespace
}  // namespace faltung::test
