// Made-up engines, modelled on the kinds that cuDNN and cuBLASLt list. Each checks that its caller
// keeps the contract of vendor.hpp. Each really has the faults that its flags declare, except that
// no result varies from run to run.
#include <cstring>
#include <limits>

#include "core/text.hpp"
#include "cuda/kernels/element.hpp"
#include "cuda/vendor.hpp"
#include "machine.hpp"

namespace faltung::cuda {
namespace {

void require(bool holds, const char* what) {
  if (!holds) fail<DeviceError>("an engine was given ", what);
}

float read(DType dtype, const void* data, Index at) {
  float value = 0;
  with_element(dtype, [&]<class T>(T) { value = widened(static_cast<const T*>(data)[at]); });
  return value;
}

void write(DType dtype, void* data, Index at, double value) {
  with_element(dtype,
               [&]<class T>(T) { round_to(static_cast<T*>(data)[at], static_cast<float>(value)); });
}

/// The arithmetic of one engine.
struct Arithmetic {
  DType dtype;
  Epilogue epilogue;
  Engine engine;

  double factor(const void* data, Index at) const {
    const float value = read(dtype, data, at);
    if (!engine.imprecise && !(engine.tensor_cores && dtype == DType::float32)) return value;
    const std::uint32_t dropped = engine.imprecise ? 1 << 18 : 1 << 13;
    return std::isfinite(value)
               ? std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + dropped / 2) &
                                      -dropped)
               : value;
  }

  double finish(double sum, const Operands& operands, Index bias, Index residual) const {
    if (epilogue.bias != BiasKind::none) sum += read(dtype, operands.bias, bias);
    if (epilogue.residual) sum += read(dtype, operands.residual, residual);
    if (epilogue.activation.kind == Activation::none) return sum;
    return std::isnan(sum) && !engine.keeps_nan
               ? 0
               : Activate(epilogue.activation)(static_cast<float>(sum));
  }
};

Index count_of(const Windows& axes, Index Window::*size) {
  return axes[0].*size * axes[1].*size * axes[2].*size;
}

/// Returns the element counts of the forward convolution's input, weight and result.
std::array<Index, 3> elements_of(const DenseConv& c) {
  return {c.batch * c.groups * c.in_channels * count_of(c.axes, &Window::input),
          c.groups * c.out_channels * c.in_channels * count_of(c.axes, &Window::kernel),
          c.batch * c.groups * c.out_channels * count_of(c.axes, &Window::output)};
}

/// Returns the pixel of the input that a tap meets, or -1 for the padding.
Index source_of(const Windows& axes, Index pixel, Index tap) {
  Index source = 0;
  for (Index at = spatial_axes - 1, stride = 1; at >= 0; stride *= axes[at--].input) {
    const Window& w = axes[at];
    const Index position = pixel % w.output * w.stride + tap % w.kernel * w.dilation - w.pad;
    if (position < 0 || position >= w.input) return -1;
    source += position * stride;
    pixel /= w.output;
    tap /= w.kernel;
  }
  return source;
}

/// Calls visit({x, w, y}) with the offsets of each product.
template <class Visit>
void for_each_product(const DenseConv& c, const Visit& visit) {
  const Index inputs = count_of(c.axes, &Window::input);
  const Index taps = count_of(c.axes, &Window::kernel);
  const Index pixels = count_of(c.axes, &Window::output);
  const auto offset = [&](Index outer, Index channel, Index channels, Index pixel, Index size) {
    return outer * channels * size +
           (c.channels_last ? pixel * channels + channel : channel * size + pixel);
  };
  for (Index pair = 0; pair < pixels * taps; ++pair) {
    const Index source = source_of(c.axes, pair / taps, pair % taps);
    for (Index image = 0; source >= 0 && image < c.batch; ++image) {
      for (Index out = 0; out < c.groups * c.out_channels; ++out) {
        for (Index in = 0, first = out / c.out_channels * c.in_channels; in < c.in_channels; ++in) {
          visit({offset(image, first + in, c.groups * c.in_channels, source, inputs),
                 offset(out, in, c.in_channels, pair % taps, taps),
                 offset(image, out, c.groups * c.out_channels, pair / taps, pixels)});
        }
      }
    }
  }
}

void compute(const DenseConv& c, const Arithmetic& arithmetic, const Operands& operands) {
  // For each pass, this says which of x, w and y are the input, the weight and the output.
  constexpr std::array<std::array<int, 3>, 3> roles = {{{0, 1, 2}, {2, 1, 0}, {0, 2, 1}}};
  const std::array<int, 3>& role = roles.at(static_cast<std::size_t>(c.pass));
  std::vector<double> sums(elements_of(c)[role[2]]);
  for_each_product(c, [&](const std::array<Index, 3>& at) {
    sums[at[role[2]]] += arithmetic.factor(operands.input, at[role[0]]) *
                         arithmetic.factor(operands.weight, at[role[1]]);
  });
  const bool spreads = arithmetic.engine.transforms &&
                       !std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); });
  const Index pixels = c.channels_last ? 1 : count_of(c.axes, &Window::output);
  for (Index at = 0; at < std::ssize(sums); ++at) {
    const double sum = spreads ? std::numeric_limits<double>::quiet_NaN() : sums[at];
    write(c.dtype, operands.output, at,
          arithmetic.finish(sum, operands, at / pixels % (c.groups * c.out_channels), at));
  }
}

void compute(const Gemm& g, const Arithmetic& arithmetic, const Operands& operands) {
  for (Index at = 0; at < g.batch * g.m * g.n; ++at) {
    const auto offset = [&](const Gemm::Matrix& matrix, Index row, Index column) {
      return at / (g.m * g.n) * matrix.step +
             (matrix.transposed ? column + row * matrix.leading : row + column * matrix.leading);
    };
    const Index row = at % g.m;
    const Index column = at / g.m % g.n;
    double sum = 0;
    for (Index term = 0; term < g.k; ++term) {
      sum += arithmetic.factor(operands.input, offset(g.input, row, term)) *
             arithmetic.factor(operands.weight, offset(g.weight, term, column));
    }
    write(g.dtype, operands.output, offset(g.output, row, column),
          arithmetic.finish(sum, operands, row, offset(g.residual, row, column)));
  }
}

/// Gives each engine its build function. That of "unsupported" fails, as a vendor's may.
template <class Spec>
std::vector<Engine> buildable(const Spec& spec, std::vector<Engine> engines) {
  require(spec.epilogue.bias != BiasKind::scalar, "a scalar bias");
  for (Engine& engine : engines) {
    const auto launch = [spec, arithmetic = Arithmetic{spec.dtype, spec.epilogue, engine}](
                            const Operands& operands, void* workspace, GpuStream stream) {
      const auto is_aligned = [](const void* data, int bytes) {
        return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
      };
      for (const void* data : {operands.input, operands.weight, operands.bias, operands.residual,
                               static_cast<const void*>(operands.output)})
        require(is_aligned(data, spec.alignment), "a misaligned operand");
      require(is_aligned(workspace, 256), "a misaligned workspace");
      if (arithmetic.engine.name == "hungry" && faltung_emulated_machine()->refuses_hungry != 0)
        throw LaunchRefused("the engine refused a launch");
      note_launch(1, 0, stream);
      if (const std::size_t bytes = arithmetic.engine.workspace_bytes; bytes > 0)
        std::memset(workspace, 0xff, bytes);
      compute(spec, arithmetic, operands);
    };
    engine.build = [launch, name = engine.name, compiles = engine.compiles]() -> Launcher {
      ++faltung_emulated_machine()->engines_built;
      faltung_emulated_machine()->engines_compiled += compiles ? 1 : 0;
      return name == "unsupported" ? Launcher() : launch;
    };
  }
  return engines;
}

}  // namespace

std::vector<Engine> vendor_engines(const DenseConv& c, const Gpu& /*gpu*/) {
  for (const Window& w : c.axes) {
    const Index room = w.input + 2 * w.pad - w.span();
    require(w.pad >= 0 && room >= 0 && w.output == room / w.stride + 1, "sizes that do not agree");
  }
  const auto [x, w, y] = elements_of(c);
  if (std::max(x, y) >= Index{1} << 31) return {};
  const auto images = static_cast<std::size_t>((x + y) * size_of(c.dtype));
  const bool fuses = c.epilogue != Epilogue{};
  require(!fuses || c.pass == Pass::forward, "steps on a gradient");

  std::vector<Engine> engines = {{.name = "compiled", .keeps_nan = true, .compiles = true}};
  if (c.epilogue.activation.kind > Activation::relu) return buildable(c, engines);
  engines.push_back({.name = "imprecise", .imprecise = true});
  engines.push_back({.name = "tensor cores", .workspace_bytes = images, .tensor_cores = true});
  engines.push_back({.name = "unsupported"});
  if (!fuses && count_of(c.axes, &Window::stride) == 1 && count_of(c.axes, &Window::kernel) > 1) {
    engines.push_back({.name = "winograd", .workspace_bytes = 8 * images, .transforms = true});
    engines.push_back({.name = "hungry", .workspace_bytes = 4 * images, .varies = true});
  }
  engines.push_back({.name = "atomic", .workspace_bytes = 2 * images, .varies = true});
  engines.push_back({.name = "unfolding", .workspace_bytes = 2 * images, .keeps_nan = true});
  engines.push_back({.name = "slow", .last_resort = true});
  return buildable(c, engines);
}

std::vector<Engine> vendor_engines(const Gemm& g, const Gpu& /*gpu*/) {
  const auto check = [&](const Gemm::Matrix& matrix, Index rows, Index columns) {
    require(matrix.leading >= (matrix.transposed ? columns : rows), "columns that overlap");
    require(matrix.step >= 0 && matrix.step * size_of(g.dtype) % g.alignment == 0,
            "a misaligned batch");
  };
  check(g.input, g.m, g.k);
  check(g.weight, g.k, g.n);
  check(g.output, g.m, g.n);
  if (g.epilogue.residual) check(g.residual, g.m, g.n);
  require(!g.output.transposed && !g.residual.transposed, "a result by rows");
  require(g.epilogue.activation.kind <= Activation::relu, "an activation that it lacks");

  const bool tensor_cores = g.tf32 || g.dtype != DType::float32;
  std::vector<Engine> engines;
  if (const auto bytes = static_cast<std::size_t>(g.batch * g.m * g.n) * 8;
      bytes <= g.workspace_limit) {
    engines.push_back(
        {.name = "split sum", .workspace_bytes = bytes, .tensor_cores = tensor_cores});
  }
  engines.push_back({.name = "tiled", .tensor_cores = tensor_cores});
  return buildable(g, engines);
}

}  // namespace faltung::cuda
