// Defines the eager operators on small integers: Pack and Unpack, which hold digits in few bits,
// and TfIdfVectorizer, which counts the n-grams of tokens.
#include <bit>

#include "graph/operators/eager.hpp"

namespace faltung::graph {
namespace {

/// Each group of digits is one number of `bits` bits. The numbers of a row follow each other
/// without gaps, the lowest bit first.
struct DigitCode {
  explicit DigitCode(const Node& node) {
    const Index given = node.integer("bits", 0);
    radix = given >= 1 && given <= 8 ? Index{1} << given : node.integer("radix", 0);
    group = node.integer("group_size", given != 0 ? 1 : 0);
    if (radix < 2 || radix > 256 || group < 1 || (given != 0 && node.attributes->contains("radix")))
      fail("it needs bits from 1 to 8, or else a radix from 2 to 256 and a group_size");
    Index numbers = 1;
    for (Index digit = 0; digit < group; ++digit) {
      if (__builtin_mul_overflow(numbers, radix, &numbers)) fail("a group does not fit in 63 bits");
    }
    bits = std::bit_width(static_cast<std::uint64_t>(numbers - 1));
  }

  Index words_for(Index digits, DType word) const {
    return ceil_div(ceil_div(digits, group) * bits, 8 * size_of(word));
  }

  Index radix;
  Index group;
  Index bits;
};

/// Exchanges the node's axis with the last one.
Tensor with_axis_last(const EagerCall& call, const Tensor& tensor) {
  Order order = plain_order(tensor.shape.size());
  const int axis = to_axis(call.node.integer("axis", -1), order.size());
  std::swap(order[axis], order[order.size() - 1]);
  return call.apply("Transpose", {tensor}, {{"perm", Integers(order.begin(), order.end())}});
}

void pack_digits(EagerCall& call) {
  const DigitCode code(call.node);
  if (call[0].type != DType::uint8) fail<TypeError>("it takes uint8, not ", name_of(call[0].type));
  const DType word = call.node.integer("output_type", 2) == 2 ? DType::uint8 : DType::uint32;
  const Elements<const std::uint8_t> digits =
      call.read<std::uint8_t>(with_axis_last(call, call[0]));
  const int last = call[0].shape.size() - 1;
  const Index count = digits.size(last);
  const Index words = code.words_for(count, word);
  const Index row_bytes = words * size_of(word);
  const Elements<std::uint8_t> bytes =
      call.make<std::uint8_t>(spliced(digits.tensor.shape, last, last + 1, {row_bytes}));
  for (Index row = 0; row * count < digits.size(); ++row) {
    for (Index first = 0, bit = 8 * row * row_bytes; first < count; first += code.group) {
      Index number = 0;
      for (Index at = std::min(first + code.group, count); at-- > first;) {
        const Index digit = digits[row * count + at];
        if (digit >= code.radix) fail("the code ", digit, " is not below ", code.radix);
        number = number * code.radix + digit;
      }
      for (Index done = 0; done < code.bits; ++done, ++bit)
        bytes[bit / 8] |= (number >> done & 1) << bit % 8;
    }
  }
  Tensor packed(bytes.tensor.data, word, spliced(digits.tensor.shape, last, last + 1, {words}));
  packed.owner = bytes.tensor.owner;
  call.results.emplace_back(with_axis_last(call, packed));
}

void unpack_digits(EagerCall& call) {
  const DigitCode code(call.node);
  const DType word = call[0].type;
  if (word != DType::uint8 && word != DType::uint32)
    fail<TypeError>("it takes uint8 or uint32, not ", name_of(word));
  const Tensor packed = call.as_dense(with_axis_last(call, call[0]), word);
  const int last = packed.shape.size() - 1;
  const Index count = call.integer(1);
  const Elements<std::uint8_t> digits =
      call.make<std::uint8_t>(spliced(packed.shape, last, last + 1, {count}));
  const Index words = code.words_for(count, word);
  if (packed.shape[last] != words)
    fail(counted(count, "code"), " take ", words, " words, not ", packed.shape[last]);
  const auto* bytes = static_cast<const std::uint8_t*>(packed.data);
  for (Index row = 0; row * count < digits.size(); ++row) {
    for (Index first = 0, bit = 8 * row * words * size_of(word); first < count;
         first += code.group) {
      Index number = 0;
      for (Index done = 0; done < code.bits; ++done, ++bit)
        number |= Index{bytes[bit / 8] >> bit % 8 & 1} << done;
      for (Index at = first; at < std::min(first + code.group, count); ++at, number /= code.radix)
        digits[row * count + at] = static_cast<std::uint8_t>(number % code.radix);
    }
  }
  call.results.emplace_back(with_axis_last(call, digits.tensor));
}

/// Maps each n-gram of the pool to its number there.
std::map<Integers, Index> pooled_grams(const Node& node) {
  const Integers pool = node.integers("pool_int64s").value_or(Integers{});
  Integers starts = node.integers("ngram_counts").value_or(Integers{});
  starts.push_back(std::ssize(pool));
  std::map<Integers, Index> grams;
  Index number = 0;
  for (Index n = 1; n < std::ssize(starts); ++n) {
    if (starts[n - 1] < 0 || starts[n - 1] > starts[n] || starts[n] > starts.back() ||
        (starts[n] - starts[n - 1]) % n != 0)
      fail("ngram_counts does not cut the pool into n-grams");
    for (auto gram = pool.begin() + starts[n - 1]; gram != pool.begin() + starts[n]; gram += n)
      grams[{gram, gram + n}] = number++;
  }
  if (number == 0 || std::ssize(node.integers("ngram_indexes").value_or(Integers{})) != number)
    fail("ngram_indexes needs a number for each of the ", number, " n-grams");
  return grams;
}

void count_grams(EagerCall& call) {
  const Node& node = call.node;
  const std::map<Integers, Index> grams = pooled_grams(node);
  const Integers places = node.integers("ngram_indexes").value_or(Integers{});
  for (const Index place : places) bounded(place, "an index", 0);
  const Elements<const Index> tokens = call.read<Index>(call[0]);
  const int last = call[0].shape.size() - 1;
  if (last != 0 && last != 1) fail("the input must have 1 or 2 axes");
  const Index length = tokens.size(last);
  const Index width = std::ranges::max(places) + 1;
  const Elements<float> counts = call.make<float>(spliced(call[0].shape, last, last + 1, {width}));
  const Index shortest = bounded(node.integer("min_gram_length", 0), "min_gram_length", 1);
  const Index longest = bounded(node.integer("max_gram_length", 0), "max_gram_length", shortest);
  const Index widest_step =
      std::min(bounded(node.integer("max_skip_count", 0), "max_skip_count", 0) + 1, length);
  Integers gram;
  for (Index start = 0; start < tokens.size(); ++start) {
    if (start % 256 == 0) call.pace(256 * widest_step * std::min(longest, length));
    const Index end = (start / length + 1) * length;
    for (Index step = 1; step <= widest_step; ++step) {
      gram.clear();
      for (Index at = start; at < end && std::ssize(gram) < longest; at += step) {
        gram.push_back(tokens[at]);
        const auto found = grams.find(gram);
        // A single token has no gaps, and is counted once.
        if (found != grams.end() && std::ssize(gram) >= shortest && (step == 1 || gram.size() > 1))
          ++counts[start / length * width + places[found->second]];
      }
    }
  }
  const std::string_view mode = node.word("mode", "TF");
  const std::vector<double> weights = node.reals("weights");
  for (Index at = 0; mode != "TF" && at < counts.size(); ++at) {
    const double weight = at % width < std::ssize(weights) ? weights[at % width] : 1;
    counts[at] =
        static_cast<float>(weight * (mode == "IDF" ? std::min(counts[at], 1.0F) : counts[at]));
  }
  call.results.emplace_back(counts.tensor);
}

}  // namespace

Operators coding_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      eager("Pack", pack_digits, 1, 1, "axis bits group_size output_type=2|12 radix"),
      eager("Unpack", unpack_digits, 2, 2, "axis bits group_size radix"),
      eager("TfIdfVectorizer", count_grams, 1, 1,
            "max_gram_length max_skip_count min_gram_length mode=TF|IDF|TFIDF ngram_counts "
            "ngram_indexes pool_int64s weights"),
  });
  return operators;
}

}  // namespace faltung::graph
