// One convolution, by every solver, against the definition.
#pragma once

#include "geometry.hpp"
#include "trial.hpp"

namespace faltung::test {

inline MaxPool random_pool(const Dims& result, Random& random) {
  Dims kernel;
  Dims stride;
  Dims padding;
  for (int axis = 2; axis < result.size(); ++axis) {
    kernel.push_back(random.between(1, std::min<Index>(result[axis], 3)));
    stride.push_back(random.between(1, 4));
    padding.push_back(random.between(0, kernel[axis - 2] / 2));
  }
  return {PerAxis(kernel), PerAxis(stride), PerAxis(padding), random.one_in(2)};
}

inline double sum_at(const Geometry& g, const Tensor& x, const Tensor& w, const Dims& at) {
  double sum = 0;
  for_each_term(g, at, [&](const Dims& from, const Dims& tap) { sum += x[from] * w[tap]; });
  return sum;
}

inline Dims pooled_shape(Dims shape, const MaxPool& pool) {
  for (int axis = 0; axis + 2 < shape.size(); ++axis) {
    const Index size = shape[axis + 2];
    const Index stride = (*pool.stride)[axis];
    const Index last_start =
        size + pool.padding[axis] - pool.kernel_size[axis] + (pool.ceil_mode ? stride - 1 : 0);
    shape[axis + 2] = (std::min(last_start, size - 1) + pool.padding[axis]) / stride + 1;
  }
  return shape;
}

inline double largest_at(const Tensor& sums, const MaxPool& pool, const Dims& at) {
  double largest = -std::numeric_limits<double>::infinity();
  for_each_index(pool.kernel_size.values, [&](const Dims& tap) {
    Dims from = at;
    for (int axis = 0; axis < tap.size(); ++axis) {
      from[axis + 2] = at[axis + 2] * (*pool.stride)[axis] + tap[axis] - pool.padding[axis];
      if (from[axis + 2] < 0 || from[axis + 2] >= sums.shape()[axis + 2]) return;
    }
    largest = std::max(largest, sums[from]);
  });
  return largest;
}

/// Draws the type, the layouts and the fused steps; a pool only if the geometry has none.
inline void try_geometry(Geometry g, Random& random, Tally& tally, Location location = {},
                         bool may_prepare = true) {
  const Site site = random_site(random, location);
  const DType dtype = random_dtype(random, location);
  const Order order = random.one_in(2) ? Order::rows : Order::channels_last;
  const Tensor x(dtype, g.input, random_order(random, order), random, site);
  const Tensor w(dtype, g.weight, random_order(random, Order::rows), random, site);
  const bool hostile = make_hostile(x, random);
  const Steps steps(dtype, g.result, g.result[1], order, random, site);
  ConvParams& params = g.params;
  params.scale = steps.scale;
  params.bias = steps.bias;
  params.activation = steps.activation;
  if (!params.pool && random.one_in(4)) params.pool = random_pool(g.result, random);

  const Tensor values(DType::float64, g.result, Order::rows, random);
  Random unused(0);
  const Tensor sizes(DType::float64, g.result, Order::rows, unused);
  const Tensor magnitudes(DType::float64, g.result, Order::rows, unused);
  for_each_index(g.result, [&](const Dims& at) {
    double sum = 0;
    double magnitude = 0;
    for_each_term(g, at, [&](const Dims& from, const Dims& tap) {
      const double term = x[from] * w[tap];
      sum += term;
      magnitude += hostile ? std::abs(term) : 0;
    });
    magnitudes.set(at, magnitude);
    values.set(at, steps.finish(sum, at[1], at));
    sizes.set(at, std::abs(sum));
  });
  const Tensor out(dtype, params.pool ? pooled_shape(g.result, *params.pool) : g.result,
                   random_order(random, order), random, site);
  const auto pooled = [&](const Tensor& whole) {
    std::vector<double> all;
    for_each_index(out.shape(), [&](const Dims& at) {
      all.push_back(params.pool ? largest_at(whole, *params.pool, at) : whole[at]);
    });
    return all;
  };

  const ConvArrays arrays = {steps.residual_view(), out.view(), random_blend(random, site)};
  const Conv layer(w.view(), params);
  const bool prepared = may_prepare && random.one_in(2);
  const auto explain = [&] {
    return prepared ? layer.explain(x.view(), arrays)
                    : explain_conv(x.view(), w.view(), params, arrays);
  };
  const auto run = [&] {
    prepared ? layer(x.view(), arrays) : conv(x.view(), w.view(), params, arrays);
  };
  force_everything({explain, run, out, pooled(values), g.terms(), pooled(sizes), pooled(magnitudes),
                    arrays.blend},
                   random, tally);
}

}  // namespace faltung::test
