// One gradient of a convolution, by every solver, against the definition.
#pragma once

#include "geometry.hpp"
#include "trial.hpp"

namespace faltung::test {

inline Index rank_of(const Dims& index, const Dims& shape) {
  Index number = 0;
  for (int axis = 0; axis < shape.size(); ++axis) number = number * shape[axis] + index[axis];
  return number;
}

enum class Of { input, weight };

inline void try_gradient(const Geometry& g, Of which, Random& random, Tally& tally,
                         Location location = {}) {
  const Site site = random_site(random, location);
  // A padding's gradient is rounded before it is added, which the tolerance of 16 bits leaves out.
  const bool folds = which == Of::input && g.params.padding_mode != PaddingMode::zeros;
  DType dtype = folds ? static_cast<DType>(random.between(0, 1)) : random_dtype(random, location);
  if (folds && location.is_gpu()) dtype = DType::float32;
  const Order order = random.one_in(2) ? Order::rows : Order::channels_last;
  const Tensor x(dtype, g.input, random_order(random, order), random, site);
  const Tensor w(dtype, g.weight, random_order(random, order), random, site);
  const Tensor dy(dtype, g.result, random_order(random, order), random, site);
  const bool hostile = make_hostile(dy, random);
  const Tensor& out = which == Of::input ? x : w;
  std::vector<double> expected(out.values().size());
  std::vector<double> magnitudes(expected.size());
  std::vector<Index> terms(expected.size() + 1);
  for_each_index(g.result, [&](const Dims& at) {
    for_each_term(g, at, [&](const Dims& from, const Dims& tap) {
      const Index number = rank_of(which == Of::input ? from : tap, out.shape());
      const double term = dy[at] * (which == Of::input ? w[tap] : x[from]);
      expected[number] += term;
      magnitudes[number] += hostile ? std::abs(term) : 0;
      ++terms[number];
    });
  });

  const GradientTarget target = {.out = out.view(), .blend = random_blend(random, site)};
  const auto call = [&](auto of_input, auto of_weight) {
    return which == Of::input ? of_input(dy.view(), w.view(), g.input, g.params, target)
                              : of_weight(dy.view(), x.view(), g.weight, g.params, target);
  };
  const Index longest = *std::max_element(terms.begin(), terms.end());
  force_everything({[&] { return call(explain_conv_grad_input, explain_conv_grad_weight); },
                    [&] { call(conv_grad_input, conv_grad_weight); },
                    out,
                    expected,
                    longest,
                    {},
                    magnitudes,
                    target.blend},
                   random, tally);
}

/// Of a random convolution. The seeds take turns among its kinds.
inline Kind kind_of_seed(unsigned seed) {
  return seed % 4 < 2 ? Kind::any : seed % 4 == 2 ? Kind::depthwise : Kind::transposed;
}

}  // namespace faltung::test
