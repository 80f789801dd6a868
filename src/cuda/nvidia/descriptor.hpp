// cuDNN's backend descriptors, as values.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace faltung::cuda {

/// Throws a DeviceError that says what the library was `doing`, and cuDNN's reason.
void check(cudnnStatus_t status, const char* doing);

/// Copies share one descriptor. It keeps alive those that were set as its attributes.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return owner_->descriptor; }

  Descriptor& set(Name name, Type type, std::size_t count, const void* values);
  Descriptor& set(Name name, std::span<const Descriptor> parts);
  Descriptor& set(Name name, const Descriptor& part) { return set(name, {&part, 1}); }
  Descriptor& set(Name name, std::int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Name name, std::span<const std::int64_t> values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  template <class T>
  Descriptor& set(Name name, Type type, const T& value) {
    return set(name, type, 1, &value);
  }

  /// Throws if cuDNN refuses the descriptor. Where a refusal is expected, use try_finalize().
  Descriptor& finalize();
  [[nodiscard]] cudnnStatus_t try_finalize() const { return cudnnBackendFinalize(get()); }

  /// Returns an integer attribute, or nothing if cuDNN does not report it.
  std::optional<std::int64_t> number(Name name) const;

  /// Returns up to `most` of an attribute's values.
  template <class T>
  std::vector<T> values(Name name, Type type, std::int64_t most) const {
    std::vector<T> all(most);
    all.resize(read(name, type, most, all.data()));
    return all;
  }

  /// Returns up to `most` of the descriptors in an attribute. They keep this one alive.
  std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t type,
                                std::int64_t most) const;

  /// Returns how many descriptors an attribute may hold.
  std::int64_t count(Name name) const;

 private:
  struct Owner {
    ~Owner();

    cudnnBackendDescriptor_t descriptor = nullptr;
    std::vector<Descriptor> kept;
  };

  /// Reads up to `most` of an attribute's values, and returns how many it read.
  std::int64_t read(Name name, Type type, std::int64_t most, void* values) const;

  std::shared_ptr<Owner> owner_ = std::make_shared<Owner>();
};

}  // namespace faltung::cuda
