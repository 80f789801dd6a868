// Gives each buffer its offset in the arena. The largest goes first, and each takes the lowest
// offset that no buffer of its lifetime has taken. Low offsets are then reused all the time, and
// stay in the caches.
#include <numeric>

#include "graph/passes/passes.hpp"

namespace faltung::graph {
namespace {

/// A set of ranges of the arena's bytes. Ranges that touch are joined.
class Intervals {
 public:
  void add(std::size_t start, std::size_t end) {
    const auto first = std::ranges::lower_bound(all_, start, {}, &Interval::end);
    const auto last = std::ranges::upper_bound(all_, end, {}, &Interval::start);
    if (first != last) {
      start = std::min(start, first->start);
      end = std::max(end, (last - 1)->end);
    }
    all_.insert(all_.erase(first, last), {start, end});
  }

  /// Returns `start` if so many bytes are free there, and otherwise the end of the range that is in
  /// the way.
  std::size_t skip(std::size_t start, std::size_t bytes) const {
    const auto next = std::ranges::upper_bound(all_, start, {}, &Interval::end);
    return next != all_.end() && next->start < start + bytes ? next->end : start;
  }

  std::size_t end() const { return all_.empty() ? 0 : all_.back().end; }

 private:
  struct Interval {
    std::size_t start;
    std::size_t end;
  };

  std::vector<Interval> all_;
};

/// The first and the last step that touch a buffer of the arena.
struct Lifetime {
  Buffer* buffer = nullptr;
  std::size_t first = 0;
  std::size_t last = 0;
};

/// Records what is taken when, in a binary tree whose leaves are the steps. Two lifetimes meet if
/// one holds the other's first step, so a buffer looks at a few nodes rather than at all buffers.
class Schedule {
 public:
  explicit Schedule(std::size_t steps) : leaves_(steps), nodes_(2 * steps) {}

  void place(const Lifetime& life) {
    Buffer& buffer = *life.buffer;
    others_.clear();
    for_ancestors(life, [&](const Period& period) { others_.push_back(&period.throughout); });
    for_lifetime(life, [&](const Period& period) { others_.push_back(&period.beginning); });
    buffer.position = lowest_free(buffer.bytes);
    const std::size_t end = buffer.position + buffer.bytes;
    for_ancestors(life, [&](Period& period) { period.beginning.add(buffer.position, end); });
    for_lifetime(life, [&](Period& period) { period.throughout.add(buffer.position, end); });
  }

 private:
  /// A node of the tree, which stands for a range of steps.
  struct Period {
    /// The buffers that live through the whole period, but not through its parent, take these
    /// bytes.
    Intervals throughout;
    /// The buffers whose first step is within the period take these bytes.
    Intervals beginning;
  };

  /// Visits the periods that hold the lifetime's first step.
  template <class Visit>
  void for_ancestors(const Lifetime& life, const Visit& visit) {
    for (std::size_t at = leaves_ + life.first; at > 0; at /= 2) visit(nodes_[at]);
  }

  /// Visits the fewest periods that make up the lifetime.
  template <class Visit>
  void for_lifetime(const Lifetime& life, const Visit& visit) {
    std::size_t low = leaves_ + life.first;
    for (std::size_t high = leaves_ + life.last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) visit(nodes_[low++]);
      if (high % 2 == 1) visit(nodes_[--high]);
    }
  }

  std::size_t lowest_free(std::size_t bytes) const {
    // Among thousands of live buffers, a search of every gap would take quadratic time.
    constexpr int most_rounds = 64;
    std::size_t position = 0;
    for (int round = 0; round < most_rounds; ++round) {
      const std::size_t before = position;
      for (const Intervals* taken : others_) position = taken->skip(position, bytes);
      if (position == before) return position;
    }
    for (const Intervals* taken : others_) position = std::max(position, taken->end());
    return position;
  }

  std::size_t leaves_;
  std::vector<Period> nodes_;
  std::vector<const Intervals*> others_;
};

/// A layer on integers reads each element of its residual just before it writes that of its output.
bool can_overwrite_residual(const Step& step, const ConvProblem& p, int buffer) {
  const Place residual = step.inputs[residual_operand];
  return p.types.are_integers() && p.residual == p.output &&
         residual == Place{buffer, step.output.offset} &&
         std::ranges::count(step.inputs, buffer, &Place::buffer) == 1;
}

/// Returns whether the step may write its output over this buffer, as far as the step itself goes.
bool can_overwrite(const Step& step, int buffer) {
  if (const auto* conv = std::get_if<ConvStep>(&step.operation))
    return can_overwrite_residual(step, conv->problem, buffer);
  const auto* map = std::get_if<MapStep>(&step.operation);
  if (map == nullptr) return false;
  for (std::size_t at = 0; at + 1 < Nest::most_operands; ++at) {
    const Place input = step.inputs[at];
    if (input.buffer == buffer &&
        (input.offset != step.output.offset || !map->nest.moves_alike(0, at + 1)))
      return false;
  }
  return true;
}

/// Lets the output of an element-wise step continue the life of an input that ends there. Returns
/// for each buffer the one whose memory it has, which is usually itself.
std::vector<int> join_lives(const Program& program, std::vector<Lifetime>& lives) {
  std::vector<int> hosts(lives.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  for (std::size_t number = 0; number < program.steps.size(); ++number) {
    const Step& step = program.steps[number];
    if (step.output.buffer < 0) continue;
    Lifetime& own = lives[step.output.buffer];
    for (const Place input : step.inputs) {
      if (own.buffer == nullptr || own.first != number) break;
      if (input.buffer < 0 || input.buffer == step.output.buffer) continue;
      Lifetime& host = lives[hosts[input.buffer]];
      if (host.buffer == nullptr || host.last != number ||
          host.buffer->bytes != own.buffer->bytes || !can_overwrite(step, input.buffer))
        continue;
      hosts[step.output.buffer] = hosts[input.buffer];
      host.last = std::exchange(own, {}).last;
    }
  }
  return hosts;
}

}  // namespace

void plan_arena(Program& program) {
  constexpr std::size_t line_bytes = 64;
  std::vector<Lifetime> lives(program.buffers.size());
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    const auto touch = [&](Place place) {
      if (place.buffer < 0 || program.buffers[place.buffer].kind != Buffer::Kind::arena) return;
      Lifetime& life = lives[place.buffer];
      if (life.buffer == nullptr) life = {&program.buffers[place.buffer], step};
      life.last = step;
    };
    touch(program.steps[step].output);
    std::ranges::for_each(program.steps[step].inputs, touch);
  }
  const std::vector<int> hosts = join_lives(program, lives);
  std::erase_if(lives, [](const Lifetime& life) { return life.buffer == nullptr; });
  for (const Lifetime& life : lives)
    life.buffer->bytes = (life.buffer->bytes + line_bytes - 1) / line_bytes * line_bytes;
  std::stable_sort(lives.begin(), lives.end(), [](const Lifetime& a, const Lifetime& b) {
    return a.buffer->bytes > b.buffer->bytes;
  });

  Schedule schedule(program.steps.size());
  program.arena_bytes = 0;
  for (const Lifetime& life : lives) {
    schedule.place(life);
    program.arena_bytes = std::max(program.arena_bytes, life.buffer->position + life.buffer->bytes);
  }
  for (std::size_t at = 0; at < hosts.size(); ++at)
    program.buffers[at].position = program.buffers[hosts[at]].position;
}

}  // namespace faltung::graph
