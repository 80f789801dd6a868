// Implements the C interface's options, and what the library tells about itself.
#include "api/views.hpp"
#include "c/arguments.hpp"
#include "c/border.hpp"
#include "faltung/info.hpp"

using namespace faltung;
using namespace faltung::c;

namespace {

const Candidate* candidate_of(const faltung_explanation* explanation, std::int32_t number) {
  if (number < 0 || number >= faltung_explanation_candidate_count(explanation)) return nullptr;
  return &explanation->fields.candidates[number];
}

}  // namespace

const char* faltung_version() { return FALTUNG_VERSION; }

faltung_status faltung_set_dense_strides(faltung_array* array, std::int32_t channels_last) {
  return guarded([&] {
    const View view = to_shaped_view("array", array);
    count_elements("array", view.shape);
    describe(array, view.dtype, view.shape,
             dense_strides(view.shape,
                           channels_last != 0 ? Layout::channels_last : Layout::channels_first));
  });
}

faltung_status faltung_configure(const faltung_options* options) {
  return guarded([&] { configure(to_options(&required("options", options))); });
}

faltung_status faltung_get_num_threads(std::int32_t* threads) {
  return guarded([&] { required("threads", threads) = get_num_threads(); });
}

void faltung_release_memory() {
  guarded([] { release_memory(); });
}

faltung_status faltung_explain_line(const char* problem_line, faltung_explanation** explanation) {
  return guarded([&] {
    faltung_explanation*& result = required("explanation", explanation);
    result = new_explanation(explain(&required("problem_line", problem_line)));
  });
}

void faltung_explanation_destroy(faltung_explanation* explanation) { delete explanation; }

const char* faltung_explanation_text(const faltung_explanation* explanation) {
  return explanation != nullptr ? explanation->text.c_str() : nullptr;
}

const char* faltung_explanation_problem(const faltung_explanation* explanation) {
  return explanation != nullptr ? explanation->fields.problem.c_str() : nullptr;
}

const char* faltung_explanation_algorithm(const faltung_explanation* explanation) {
  return explanation != nullptr ? explanation->fields.algorithm.c_str() : nullptr;
}

std::int32_t faltung_explanation_threads(const faltung_explanation* explanation) {
  return explanation != nullptr ? explanation->fields.threads : 0;
}

std::size_t faltung_explanation_workspace_bytes(const faltung_explanation* explanation) {
  return explanation != nullptr ? explanation->fields.workspace_bytes : 0;
}

std::int32_t faltung_explanation_candidate_count(const faltung_explanation* explanation) {
  return explanation != nullptr ? static_cast<std::int32_t>(explanation->fields.candidates.size())
                                : 0;
}

const char* faltung_candidate_algorithm(const faltung_explanation* explanation,
                                        std::int32_t number) {
  const Candidate* candidate = candidate_of(explanation, number);
  return candidate != nullptr ? candidate->algorithm.c_str() : nullptr;
}

const char* faltung_candidate_refusal(const faltung_explanation* explanation, std::int32_t number) {
  const Candidate* candidate = candidate_of(explanation, number);
  return candidate != nullptr && candidate->refused ? candidate->refused->c_str() : nullptr;
}
