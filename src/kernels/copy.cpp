// The strided copies for each type.
#include "kernels/copy_loops.hpp"
#include "kernels/packing.hpp"

namespace faltung::FALTUNG_ISA {

template <class From, class To, class Put>
void copy(const void* from, void* to, const CopyAxis* axes, int rank) {
  Loops(axes, rank).run(static_cast<const From*>(from), static_cast<To*>(to), Put{});
}

template void copy<float, float, Assign>(const void*, void*, const CopyAxis*, int);
template void copy<double, double, Assign>(const void*, void*, const CopyAxis*, int);
template void copy<Float16, float, Assign>(const void*, void*, const CopyAxis*, int);
template void copy<BFloat16, float, Assign>(const void*, void*, const CopyAxis*, int);
template void copy<float, float, Add>(const void*, void*, const CopyAxis*, int);
template void copy<double, double, Add>(const void*, void*, const CopyAxis*, int);

template <class Stored, class T = SumType<Stored>>
void write_blended(const void* from, void* to, const CopyAxis* axes, int rank, Blend blend) {
  Loops(axes, rank)
      .run(static_cast<const T*>(from), static_cast<Stored*>(to), PutBlended<T>{Blender<T>(blend)});
}

template <class Stored, class T = SumType<Stored>>
constexpr Copies copies_of = {.read = copy<Stored, T, Assign>,
                              .write = copy<T, Stored, Assign>,
                              .move = copy<Stored, Stored, Assign>,
                              .read_adding = copy<Stored, T, Add>,
                              .move_adding = copy<Stored, Stored, Add>,
                              .write_larger = copy<T, Stored, KeepLarger>,
                              .move_larger = copy<Stored, Stored, KeepLarger>,
                              .write_blended = write_blended<Stored>};

constexpr PerType<Copies> copies = {copies_of<float>, copies_of<double>, copies_of<Float16>,
                                    copies_of<BFloat16>};

}  // namespace faltung::FALTUNG_ISA
