// Prints a program.
#include "graph/program.hpp"

#include "core/names.hpp"
#include "graph/steps/map_names.hpp"

namespace faltung::graph {
namespace {

// These are in the order of their enumerations.
constexpr auto cumulation_names =
    std::to_array<std::string_view>({"sum", "product", "log_sum_exp"});
constexpr auto cell_names = std::to_array<std::string_view>({"rnn", "gru", "gru", "lstm"});
constexpr auto fold_names = std::to_array<std::string_view>(
    {"sum", "absolute_sum", "square_sum", "product", "least", "greatest"});
constexpr auto scaling_names =
    std::to_array<std::string_view>({"standard", "root_mean_square", "softmax", "log_softmax"});

template <class Enum, std::size_t Count>
std::string_view name_in(const std::array<std::string_view, Count>& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

std::string describe(const CopyStep& step) {
  return concat("copy ", name_of(step.from),
                step.to != step.from ? concat(" to ", name_of(step.to)) : "", " over ",
                step.nest.sizes());
}

std::string describe(const GatherStep& step) {
  return concat("gather from ", step.axis_size, ' ', name_of(step.type), " over ",
                step.nest.sizes());
}

std::string describe(const ScatterStep& step) {
  return concat("scatter ", step.fold ? name_in(fold_names, *step.fold) : "copy", " into ",
                step.axis_size, ' ', name_of(step.type), " over ", step.nest.sizes());
}

std::string describe(const ExactMapStep& step) {
  return concat("map ", name_in(map_names, step.function), ' ', name_of(step.type), " over ",
                step.nest.sizes());
}

std::string describe(const RotateStep& step) {
  return concat("rotate ", counted(step.pairs, "pair"), " of ", name_of(step.type), " over ",
                step.nest.sizes());
}

std::string describe(const TopStep& step) {
  return concat("find ", step.wanted, ' ', name_in(fold_names, step.fold), " of ", step.axis.size,
                ' ', name_of(step.type), " over ", step.nest.sizes());
}

std::string describe(const CumulateStep& step) {
  return concat("cumulate ", name_in(cumulation_names, step.kind), " of ", step.axis.size, ' ',
                name_of(step.type), " over ", step.nest.sizes());
}

std::string describe(const RandomStep& step) {
  return concat("draw ", step.count, ' ', name_of(step.type));
}

std::string describe(const SampleStep& step) {
  return concat("sample ", name_of(step.to.type), " over ", join(step.to.shape, "x"));
}

std::string describe(const RegionStep& step) {
  return concat("pool regions ", name_of(step.to.type), " over ", join(step.to.shape, "x"));
}

std::string describe(const FourierStep& step) {
  return concat("transform ", step.length, ' ', name_of(step.type), " over ", step.to[0]);
}

std::string describe(const AttentionStep& step) {
  return concat("attend to ", counted(step.keys, "key"), " of ", step.depth, ' ',
                name_of(step.type), " over ", join(step.shape, "x"));
}

std::string describe(const RecurrenceStep& step) {
  return concat("recur ", name_in(cell_names, step.cell), " of ", step.hidden, ' ',
                name_of(step.type), " over ", step.steps, 'x', step.directions.size(), 'x',
                step.batch);
}

std::string describe(const MapStep& step) {
  const Activation::Kind activation = step.activation.kind;
  return concat("map ", name_in(map_names, step.function), ' ', name_of(step.type),
                activation != Activation::none ? concat(' ', name_of(activation)) : "", " over ",
                step.nest.sizes());
}

std::string describe(const ReduceStep& step) {
  return concat("reduce ", name_in(fold_names, step.fold), " of ", step.count, ' ',
                name_of(step.type), step.scale != 1 ? concat(" times ", step.scale) : "", " over ",
                step.nest.sizes());
}

std::string describe(const ArgExtremeStep& step) {
  return concat("find ", step.takes_last ? "last " : "", name_in(fold_names, step.fold), " of ",
                step.count, ' ', name_of(step.type), " over ", step.nest.sizes());
}

std::string describe(const NormalizeStep& step) {
  return concat("normalize ", name_in(scaling_names, step.kind), " of ", step.width, ' ',
                name_of(step.type), " over ", step.nest.sizes());
}

std::string describe(const ResampleStep& step) {
  return concat("resample ", name_of(step.type), " by ", counted(step.table->offsets.size(), "tap"),
                " over ", step.nest.sizes());
}

std::string describe(const ResampleTwiceStep& step) {
  return concat(describe(step.rows), ", then rows of ", step.width, " by ",
                counted(step.table->offsets.size(), "tap"));
}

std::string describe(const QuantizeStep& step) {
  return concat("requantize ", name_in(map_names, step.function), ' ', name_of(step.types[1]),
                " to ", name_of(step.types[0]), " over ", step.nest.sizes());
}

std::string describe(const RangeStep& step) { return concat("fit the range of ", step.count); }

std::string describe(const CheckBiasStep& step) { return concat("check a bias of ", step.count); }

std::string describe(const LookUpStep& step) {
  return concat("look up bytes over ", step.nest.sizes());
}

template <class Problem>
std::string describe(const PlannedStep<Problem>& step) {
  return faltung::to_string(step.problem);
}

std::string describe(const Program& program, Place place) {
  const Buffer& buffer = program.buffers[place.buffer];
  const std::string offset = place.offset != 0 ? concat('+', place.offset) : "";
  switch (buffer.kind) {
    case Buffer::Kind::constant: return "constant";
    case Buffer::Kind::input: return concat("in", buffer.position, offset);
    case Buffer::Kind::output: return concat("out", buffer.position, offset);
    case Buffer::Kind::arena: break;
  }
  return concat("arena+", static_cast<Index>(buffer.position) + place.offset);
}

}  // namespace

std::string to_string(const Program& program) {
  std::string text;
  std::size_t next = 0;
  for (const StepGroup& group : program.groups) {
    text += concat(group.operators, " '", group.name, "' ", group.shape, '\n');
    for (; next < group.end; ++next) {
      const Step& step = program.steps[next];
      std::vector<std::string> inputs;
      for (const Place input : step.inputs) {
        if (input.buffer >= 0) inputs.push_back(describe(program, input));
      }
      text += concat("  ", describe(program, step.output), " = ",
                     std::visit([](const auto& kind) { return describe(kind); }, step.operation),
                     " (", join(inputs, ", "), ")\n");
    }
  }
  return text;
}

}  // namespace faltung::graph
