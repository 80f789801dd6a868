// Wraps cuDNN's backend descriptors, and turns cuDNN's errors into exceptions.
#include "cuda/nvidia/descriptor.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "cuda/nvidia/process.hpp"

namespace faltung::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> pointers(std::span<const Descriptor> descriptors) {
  std::vector<cudnnBackendDescriptor_t> all;
  for (const Descriptor& descriptor : descriptors) all.push_back(descriptor.get());
  return all;
}

}  // namespace

void check(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size() - 1);
  fail<DeviceError>(
      "cuDNN failed while ", doing, ": ", cudnnGetErrorString(status),
      reason[0] != 0 ? concat("; the last check that it failed was ", reason.data()) : "");
}

Descriptor::Owner::~Owner() {
  if (descriptor != nullptr && !is_exiting_or_forked()) cudnnBackendDestroyDescriptor(descriptor);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  check(cudnnBackendCreateDescriptor(type, &owner_->descriptor), "creating a descriptor");
}

Descriptor& Descriptor::set(Name name, Type type, std::size_t count, const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values),
        "filling in a descriptor");
  return *this;
}

Descriptor& Descriptor::set(Name name, std::span<const Descriptor> parts) {
  owner_->kept.insert(owner_->kept.end(), parts.begin(), parts.end());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.size(), pointers(parts).data());
}

Descriptor& Descriptor::finalize() {
  check(try_finalize(), "checking a descriptor");
  return *this;
}

std::optional<std::int64_t> Descriptor::number(Name name) const {
  std::int64_t count = 0;
  std::int64_t value = 0;
  const cudnnStatus_t status =
      cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_INT64, 1, &count, &value);
  return status == CUDNN_STATUS_SUCCESS ? std::optional(value) : std::nullopt;
}

std::vector<Descriptor> Descriptor::parts(Name name, cudnnBackendDescriptorType_t type,
                                          std::int64_t most) const {
  std::vector<Descriptor> all;
  if (most == 0) return all;
  // cuDNN fills in descriptors that the caller has created.
  while (std::ssize(all) < most) all.emplace_back(type).owner_->kept.push_back(*this);
  const auto count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, pointers(all).data());
  all.erase(all.begin() + count, all.end());
  return all;
}

std::int64_t Descriptor::count(Name name) const {
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr),
        "reading a descriptor");
  return count;
}

std::int64_t Descriptor::read(Name name, Type type, std::int64_t most, void* values) const {
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, most, &count, values), "reading a descriptor");
  return std::min(count, most);
}

}  // namespace faltung::cuda
