// Converts between the enumerations and their names.
#include "core/names.hpp"

namespace faltung {

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

void refuse_type(std::int64_t number) {
  fail<TypeError>("there is no element type with the number ", number);
}

void refuse_non_float(DType dtype) {
  fail<TypeError>("the type is ", name_of(dtype),
                  "; it must be float32, float64, float16 or bfloat16");
}

std::string to_string(const Location& location) {
  return location.is_gpu() ? concat("cuda:", location.index) : "cpu";
}

Activation parse_activation(std::string_view name) {
  return find_name<Activation::Kind>("activation", name, activation_names);
}

std::string_view name_of(Activation::Kind kind) { return activation_names.at(kind); }

PaddingMode parse_padding_mode(std::string_view name) {
  return find_name<PaddingMode>("padding_mode", name, padding_mode_names);
}

std::string_view name_of(PaddingMode mode) {
  return padding_mode_names.at(static_cast<std::size_t>(mode));
}

Accuracy parse_accuracy(std::string_view name) {
  return find_name<Accuracy>("accuracy", name, accuracy_names);
}

std::string_view name_of(Accuracy accuracy) {
  return accuracy_names.at(static_cast<std::size_t>(accuracy));
}

}  // namespace faltung
