// Strided views of the caller's memory, and the arrays that calls return.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace faltung {

/// The integer type of all sizes, strides and positions.
using Index = std::int64_t;

/// The most axes that an array can have.
inline constexpr int max_rank = 12;

/// The type of an element. Convolutions and products take the first four; they compute the two
/// 16-bit types in float32, and round each result once. They also take a uint8 or int8 input with
/// int8 weights, and give the exact sums as int32. A network's tensors may have any type.
enum class DType : std::uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
};

/// Float16 and BFloat16 hold the bits of one 16-bit element. Array::cast converts whole arrays.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, Float16> ||
    std::same_as<T, BFloat16> || std::same_as<T, std::int8_t> || std::same_as<T, std::uint8_t> ||
    std::same_as<T, std::int32_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : std::same_as<T, Float16>      ? DType::float16
                                  : std::same_as<T, BFloat16>     ? DType::bfloat16
                                  : std::same_as<T, std::int8_t>  ? DType::int8
                                  : std::same_as<T, std::uint8_t> ? DType::uint8
                                                                  : DType::int32;

/// Returns the size of an element in bytes, or 0 for a number that is no DType.
constexpr Index size_of(DType dtype) {
  switch (dtype) {
    case DType::int8:
    case DType::uint8:
    case DType::boolean: return 1;
    case DType::float16:
    case DType::bfloat16:
    case DType::int16:
    case DType::uint16: return 2;
    case DType::float32:
    case DType::int32:
    case DType::uint32: return 4;
    case DType::float64:
    case DType::int64:
    case DType::uint64: return 8;
  }
  return 0;
}

/// Returns NumPy's name for the type. Throws TypeError for a number that is no DType.
std::string_view name_of(DType dtype);

/// A layout says where axis 1 of (batch, channels, spatial...) lies in memory. So an image without
/// a batch axis cannot be given as channels_last.
enum class Layout : std::uint8_t { channels_first, channels_last };

enum class Device : std::uint8_t { cpu, cuda };

/// The device in whose memory an array lies. A call runs where its operands are; see gpu.hpp.
struct Location {
  Device device = Device::cpu;
  int index = 0;  ///< This is the GPU's number, as in "cuda:0".

  bool is_gpu() const { return device != Device::cpu; }

  friend bool operator==(const Location&, const Location&) = default;
};

/// Returns a name such as "cpu" or "cuda:0".
std::string to_string(const Location& location);

/// A shape or its strides: up to max_rank numbers, held in place.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<Index> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const Index> values) {
    for (const Index value : values) push_back(value);
  }

  /// Throws ValueError if there are max_rank numbers already.
  void push_back(Index value) {
    if (size_ == max_rank) refuse_rank();
    values_[size_++] = value;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index& operator[](int axis) { return values_[axis]; }
  Index operator[](int axis) const { return values_[axis]; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return values_.data() + size_; }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void refuse_rank();

  std::array<Index, max_rank> values_{};
  int size_ = 0;
};

/// Returns the strides of an array without gaps. channels_last puts axis 1 innermost.
Dims dense_strides(const Dims& shape, Layout layout = Layout::channels_first);

/// A strided view of memory that somebody else owns. Strides count elements, and may be zero or
/// negative. `data` points to the element at index (0, ..., 0). It must be aligned for its type if
/// it is written, or lies on a GPU.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  Location location;

  BasicView() = default;
  BasicView(Void* first, DType type, const Dims& sizes, const Dims& steps, Location where = {})
      : data(first), dtype(type), shape(sizes), strides(steps), location(where) {}

  template <class T>
  BasicView(T* first, const Dims& sizes, const Dims& steps)
      : BasicView(first, dtype_of<std::remove_const_t<T>>, sizes, steps) {}

  template <class T>
  BasicView(T* first, const Dims& sizes, Layout layout = Layout::channels_first)
      : BasicView(first, sizes, dense_strides(sizes, layout)) {}

  /// A view that may be written can also be read.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)
      : BasicView(other.data, other.dtype, other.shape, other.strides, other.location) {}
};

using View = BasicView<const void>;
using MutableView = BasicView<void>;

/// An array that owns its memory. Copies share it; the last one hands it back to the library,
/// which keeps a bounded amount for later results. One that was moved from has the size 0, and
/// throws ValueError when it is asked for its elements or a view.
class Array {
 public:
  Array() = default;

  /// Allocates an uninitialised array, aligned to 64 bytes. Throws ValueError or std::bad_alloc if
  /// it is too large.
  Array(DType dtype, const Dims& shape, Layout layout = Layout::channels_first);

  /// Allocates an array whose strides are those of some dense order of the axes.
  Array(DType dtype, const Dims& shape, const Dims& strides, Location location = {});

  /// Returns a dense copy of `source`, in the same location.
  static Array copy_of(const View& source, Layout layout = Layout::channels_first);

  /// Returns a dense copy in another type. It converts from float32 to a 16-bit type, or back, on
  /// the CPU, and throws TypeError otherwise.
  static Array cast(const View& source, DType dtype, Layout layout = Layout::channels_first);

  DType dtype() const { return view_.dtype; }
  const Dims& shape() const { return view_.shape; }
  const Dims& strides() const { return view_.strides; }
  Index size() const;

  /// Returns the elements in the order of memory. Throws TypeError unless T is the array's type,
  /// and ValueError if they are on a GPU.
  template <Element T>
  std::span<T> values() const {
    return {static_cast<T*>(data_as(dtype_of<T>)), static_cast<std::size_t>(size())};
  }

  /// Returns one element. Throws ValueError if the index is out of range.
  template <Element T>
  T& at(const Dims& index) const {
    return static_cast<T*>(data_as(dtype_of<T>))[offset_of(index)];
  }

  /// Returns the pointer that keeps the elements alive. On a GPU, it is the one that the allocator
  /// returned.
  const std::shared_ptr<void>& memory() const { return memory_; }

  const MutableView& view() const {
    if (view_.data != nullptr && !memory_) refuse_moved_from();
    return view_;
  }
  operator View() const { return view(); }
  operator MutableView() const { return view(); }

 private:
  [[noreturn]] static void refuse_moved_from();
  void* data_as(DType dtype) const;
  Index offset_of(const Dims& index) const;

  std::shared_ptr<void> memory_;
  MutableView view_;
};

}  // namespace faltung
