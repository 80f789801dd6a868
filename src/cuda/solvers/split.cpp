// cudnn-split: an engine's workspace grows with the images. Where the fastest engine exceeds the
// limit, this solver reduces the convolution to smaller ones: a few images each, or bands of one
// image. It does the same for arrays that have too many elements for any engine.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "core/text.hpp"
#include "cuda/solvers/cost.hpp"
#include "cuda/solvers/offers.hpp"

namespace faltung::cuda {
namespace {

/// Each try asks cuDNN anew, which takes about a millisecond.
constexpr int most_tries = 5;
/// Each piece costs a launch and a place in the plan, so the search gives up beyond so many.
constexpr Index most_pieces = 4096;

/// Smaller pieces must need less than this fraction of the workspace that larger ones did.
/// Otherwise it is the weights that take the room, and cutting further cannot help.
constexpr double least_progress = 0.9;

/// Many engines count elements in 32 bits.
constexpr double most_elements_of_an_engine = 0x1p31;

/// A part of a problem, and where its images start, in elements.
struct Piece {
  ConvProblem problem;
  Index input = 0;
  Index residual = 0;
  Index output = 0;

  /// Returns the piece that has up to `count` images, starting at `first`.
  Piece images(Index first, Index count) const {
    Piece piece = {problem, first * problem.input.outer, first * problem.residual.outer,
                   first * problem.output.outer};
    piece.problem.batch = std::min(count, problem.batch - first);
    return piece;
  }

  /// Returns the piece that has up to `count` positions of the result along an axis, starting at
  /// `first`.
  Piece band(int axis, Index first, Index count) const {
    Piece piece = *this;
    ConvProblem& p = piece.problem;
    const Index sums =
        narrow(p.pool[axis], first, std::min(count, p.pool[axis].output - first), true);
    const Index inputs =
        p.pass == Pass::input_gradient
            ? narrow_transposed(p.axes[axis], sums, p.pool[axis].input)
            : narrow(p.axes[axis], sums, p.pool[axis].input, p.padding_mode == PaddingMode::zeros);
    piece.input += inputs * p.input.spatial[axis];
    piece.residual += sums * p.residual.spatial[axis];
    piece.output += first * p.output.spatial[axis];
    return piece;
  }

  bool is_aligned() const {
    return (input | residual | output) * size_of(problem.types.input) % Resources::vector_bytes ==
           0;
  }

 private:
  /// Narrows the window to `count` outputs starting at `first`, and returns the first input that it
  /// keeps. Padding that repeats the input may need all of the input.
  static Index narrow(Window& w, Index first, Index count, bool pads_with_nothing) {
    const Index low = first * w.stride - w.pad;
    const Index high = low + w.reach(count);
    const bool keeps_all = !pads_with_nothing && (low < 0 || high > w.input);
    const Index start = keeps_all ? 0 : std::clamp<Index>(low, 0, w.input - 1);
    if (!keeps_all) w.input = std::clamp(high, start + 1, w.input) - start;
    w.output = count;
    w.pad = start - low;
    return start;
  }

  static Index narrow_transposed(Window& w, Index first, Index count) {
    const Index low = first + w.pad;
    const Index start = std::clamp<Index>((low - w.span() + 1) / w.stride, 0, w.input - 1);
    w.input = std::clamp((low + count - 1) / w.stride + 1, start + 1, w.input) - start;
    w.output = count;
    w.pad = low - start * w.stride;
    return start;
  }
};

/// Cuts the problem into at least `wanted` pieces, if the batch and the outermost axis allow it.
std::vector<Piece> cut(const ConvProblem& p, Index wanted) {
  int axis = 0;
  while (axis < spatial_axes - 1 && p.pool[axis].output == 1) ++axis;
  const Index length = p.pool[axis].output;
  const auto even_part = [](Index total, Index parts) {
    return divide_up(total, divide_up(total, std::max<Index>(total / parts, 1)));
  };
  const Index images = even_part(p.batch, wanted);
  const Index positions = even_part(length, divide_up(wanted, p.batch));
  std::vector<Piece> pieces;
  for (Index image = 0; image < p.batch; image += images) {
    const Piece some = Piece{p}.images(image, images);
    for (Index first = 0; first < length; first += positions)
      pieces.push_back(positions == length ? some : some.band(axis, first, positions));
  }
  return pieces;
}

/// Returns the bid of the fastest engine, whatever workspace it needs. The bid is empty if there is
/// no engine.
Bid fastest(const ConvProblem& p, const BidRequest& request, bool misaligned,
            double to_beat = any_cost) {
  Resources unlimited = request.resources;
  unlimited.workspace_limit = std::numeric_limits<std::size_t>::max();
  Bid best;
  for (const bool fuses : {true, false}) {
    Offer offer = offer_cudnn(p, {unlimited, request.parts, std::min(best.cost, to_beat)},
                              {.fuses = fuses, .misaligned = misaligned});
    if (Bid* bid = std::get_if<Bid>(&offer); bid != nullptr && bid->build) best = std::move(*bid);
  }
  return best;
}

/// Pieces, and a bid for each of their few distinct problems.
struct Split {
  std::vector<Piece> pieces;
  std::vector<std::size_t> kinds{};  ///< For each piece, this is the index of its bid.
  std::vector<Bid> bids{};
  double cost = 0;  ///< The cost is infinite if some piece has no engine.
  std::size_t workspace_bytes = 0;

  Split(const ConvProblem& p, Index wanted, const BidRequest& request) : pieces(cut(p, wanted)) {
    const bool misaligned = !std::ranges::all_of(pieces, &Piece::is_aligned);
    std::vector<const ConvProblem*> distinct;
    for (const Piece& piece : pieces) {
      const auto same = [&](const ConvProblem* other) { return *other == piece.problem; };
      const std::size_t kind =
          kinds.emplace_back(std::ranges::find_if(distinct, same) - distinct.begin());
      if (kind == distinct.size()) {
        distinct.push_back(&piece.problem);
        bids.push_back(fastest(piece.problem, request, misaligned));
      }
      cost += bids[kind].cost;
      workspace_bytes = std::max(workspace_bytes, bids[kind].workspace_bytes);
    }
  }
};

class SplitPlan final : public Plan {
 public:
  explicit SplitPlan(const Split& split)
      : description_(concat(split.pieces.size(), " pieces; the first: ")) {
    std::vector<PlanPtr> plans;
    for (const Bid& bid : split.bids) include(plans.emplace_back(bid.build())->summary(), 0);
    for (std::size_t at = 0; at < split.pieces.size(); ++at) {
      const Piece& piece = split.pieces[at];
      const Index bytes = size_of(piece.problem.types.input);
      parts_.push_back({plans[split.kinds[at]], piece.input * bytes, piece.residual * bytes,
                        piece.output * bytes});
    }
  }

  std::string describe() const override { return description_ + parts_[0].plan->describe(); }

  void run(const Operands& whole, const Context& context) const override {
    for (const Part& part : parts_) {
      Operands operands = whole;
      operands.input = static_cast<const std::byte*>(whole.input) + part.input;
      operands.residual = static_cast<const std::byte*>(whole.residual) + part.residual;
      operands.output = static_cast<std::byte*>(whole.output) + part.output;
      part.plan->run(operands, context);
    }
  }

 private:
  struct Part {
    PlanPtr plan;
    Index input, residual, output;  ///< These are offsets in bytes.
  };

  std::string description_;
  std::vector<Part> parts_;
};

}  // namespace

Offer offer_split(const ConvProblem& p, const BidRequest& request) {
  const std::size_t limit = request.resources.workspace_limit;
  const Bid whole = fastest(p, request, false, request.to_beat);
  const Work work(p);
  const double elements =
      std::max(work.input, work.sums) / static_cast<double>(size_of(p.types.input));
  if (whole.build && whole.workspace_bytes <= limit)
    return Refusal{"is not needed, since the fastest engine fits"};
  if (!whole.build && elements < most_elements_of_an_engine) return Refusal{"finds no engine"};

  const auto excess = [&](std::size_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(std::max<std::size_t>(limit, 1));
  };
  double before = whole.build ? excess(whole.workspace_bytes) : any_cost;
  double wanted = whole.build ? before : elements / most_elements_of_an_engine + 1;
  for (int tries = 0; tries < most_tries && wanted <= most_pieces; ++tries) {
    Split split(p, static_cast<Index>(std::ceil(wanted)), request);
    if (split.cost == any_cost) break;
    if (split.workspace_bytes <= limit) {
      return Bid{split.cost, split.workspace_bytes,
                 [split] { return std::make_shared<SplitPlan>(split); }};
    }
    const double now = excess(split.workspace_bytes);
    if (tries > 0 && now > least_progress * before) break;
    before = now;
    wanted = static_cast<double>(split.pieces.size()) *
             std::max(now, 1 / least_progress / least_progress);
  }
  return Refusal{concat("finds no pieces whose fastest engine fits in ", readable_bytes(limit))};
}

}  // namespace faltung::cuda
