// Lets faltung._torch_interop.exchange read PyTorch's memory, and form results in it.
#include "tensors.hpp"

#include <nanobind/stl/string_view.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "arrays.hpp"
#include "bindings.hpp"
#include "faltung/errors.hpp"
#include "graph/elements.hpp"
#include "params.hpp"
#include "runtime/host_memory.hpp"
#include "threads.hpp"
#include "training/arena.hpp"

namespace faltung::python {
namespace {

nb::dlpack::dtype_code code_of(DType type) {
  using enum nb::dlpack::dtype_code;
  switch (facts_of(type).kind) {
    case TypeKind::floating: break;
    case TypeKind::signed_integer: return Int;
    case TypeKind::unsigned_integer: return UInt;
    case TypeKind::boolean: return Bool;
  }
  return type == DType::bfloat16 ? Bfloat : Float;
}

DType type_of(const Exported& exported) {
  const nb::dlpack::dtype given = exported.dtype();
  for (const DType type : all_dtypes) {
    if (given.code == static_cast<std::uint8_t>(code_of(type)) && given.bits == 8 * size_of(type))
      return type;
  }
  throw TypeError("the elements are neither real numbers, integers nor bool");
}

nb::object from_dlpack(const Exported& exported) {
  const MutableView view = view_of(exported);
  nb::capsule owner(new Exported(exported),
                    [](void* held) noexcept { delete static_cast<Exported*>(held); });
  return to_numpy(std::move(owner), view.data, view.dtype, view.shape, view.strides);
}

/// DLPack's DLManagedTensor, followed by what it points to. Its deleter needs no GIL.
struct Managed {
  nb::dlpack::dltensor tensor{};
  void* context = nullptr;
  void (*deleter)(Managed*) = [](Managed* self) { delete self; };

  Dims shape;
  Dims strides;
  std::shared_ptr<void> memory;
};

/// Returns the capsule of a new tensor without gaps.
nb::object empty_in_arena(nb::handle shape, nb::handle strides, std::string_view dtype) {
  const auto named = std::ranges::find(all_dtypes, dtype, [](DType one) { return name_of(one); });
  if (named == all_dtypes.end()) throw TypeError("the arena holds no tensors of that type");
  auto managed = std::make_unique<Managed>();
  managed->shape = to_shape("shape", shape);
  managed->strides = to_shape("strides", strides);
  managed->memory = training::allocate_in_arena(graph::count_bytes(*named, managed->shape));
  managed->tensor = {.data = managed->memory.get(),
                     .device = {nb::device::cpu::value, 0},
                     .ndim = managed->shape.size(),
                     .dtype = {static_cast<std::uint8_t>(code_of(*named)),
                               static_cast<std::uint8_t>(8 * size_of(*named)), 1},
                     .shape = &managed->shape[0],
                     .strides = &managed->strides[0]};
  // Whoever takes the tensor renames the capsule.
  PyObject* const capsule = PyCapsule_New(managed.get(), "dltensor", [](PyObject* self) {
    if (PyCapsule_IsValid(self, "dltensor") != 0)
      delete static_cast<Managed*>(PyCapsule_GetPointer(self, "dltensor"));
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = managed.release();
  return nb::steal(capsule);
}

nb::handle adopted_allocate;
std::size_t least_adopted_bytes = 0;

std::shared_ptr<void> allocate_in_python(std::size_t bytes) {
  if (bytes < least_adopted_bytes) return nullptr;
  const GilHeld lock;
  const nb::object made = adopted_allocate(bytes);
  if (made.is_none()) return nullptr;
  void* memory = std::bit_cast<void*>(nb::cast<std::uintptr_t>(made[1]));
  return {memory, OwnerDeleter{nb::object(made[0]).release()}};
}

void advise_huge_pages([[maybe_unused]] std::uintptr_t address,
                       [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  const std::uintptr_t head = address % static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  madvise(std::bit_cast<void*>(address - head), bytes + head, MADV_HUGEPAGE);
#endif
}

}  // namespace

MutableView view_of(const Exported& exported) {
  MutableView view = {exported.data(), type_of(exported), {}, {}};
  for (std::size_t axis = 0; axis < exported.ndim(); ++axis) {
    view.shape.push_back(static_cast<Index>(exported.shape(axis)));
    view.strides.push_back(exported.stride(axis));
  }
  if (exported.data() == nullptr && exported.size() > 0)
    throw ValueError("a tensor has elements, but its storage has been freed");
  return view;
}

void bind_tensors(nb::module_& module) {
  module.attr("POOL_LIMIT") = pool_usage().limit;
  module.def("from_dlpack", from_dlpack, nb::arg().noconvert());
  module.def("adopt_allocator", [](nb::object allocate, std::size_t least_bytes) {
    adopted_allocate = allocate.release();  // It is never freed: calls may outlast the module.
    least_adopted_bytes = least_bytes;
    host_allocator = allocate_in_python;
  });
  module.def("empty_in_arena", empty_in_arena);
  module.def("advise_huge_pages", advise_huge_pages);
}

}  // namespace faltung::python
