// The engines that give wrong results or touch memory that is not theirs. cuDNN lists them all the
// same. The table holds those that PyTorch 2.16 leaves out.
#include <algorithm>
#include <array>
#include <limits>

#include "cuda/nvidia/conv_graph.hpp"
#include "cuda/nvidia/cudnn.hpp"

namespace faltung::cuda {
namespace {

constexpr std::size_t never_mended = std::numeric_limits<std::size_t>::max();

struct Erratum {
  Pass pass;
  /// This is the index among the pass's plain engines; a fused graph numbers its own.
  std::int64_t engine;
  std::size_t since;
  std::size_t mended;
  int rank = 0;                     ///< This is the number of spatial axes, or 0 for any.
  std::string_view architecture{};  ///< An empty name matches every architecture.
};

constexpr auto errata = std::to_array<Erratum>({
    {Pass::forward, 23, 90800, 91500, 3},
    {Pass::input_gradient, 23, 0, never_mended, 3},
    {Pass::forward, 5, 92301, 92400, 0, "sm_86"},
    {Pass::forward, 58, 92300, never_mended, 0, "sm_120"},
    {Pass::input_gradient, 63, 92300, never_mended, 0, "sm_120"},
    {Pass::weight_gradient, 63, 92300, never_mended, 0, "sm_120"},
});

}  // namespace

bool is_faulty(const DenseConv& conv, std::int64_t engine, std::size_t version,
               std::string_view architecture) {
  // Any fused engine might run the faulty one's kernel.
  const bool fused = conv.epilogue != Epilogue{};
  return std::ranges::any_of(errata, [&](const Erratum& erratum) {
    return erratum.pass == conv.pass && (fused || erratum.engine == engine) &&
           version >= erratum.since && version < erratum.mended &&
           (erratum.rank == 0 || erratum.rank == spatial_rank(conv)) &&
           (erratum.architecture.empty() || erratum.architecture == architecture);
  });
}

}  // namespace faltung::cuda
