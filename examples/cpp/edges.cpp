// Finds the vertical edge in a small image with a Sobel filter, and shows how it was done.
#include <array>
#include <faltung/faltung.hpp>
#include <iostream>
#include <vector>

int main() {
  constexpr faltung::Index size = 64;
  std::vector<float> pixels(size * size);
  for (faltung::Index at = 0; at < size * size; ++at) pixels[at] = at % size < size / 2 ? 0 : 1;
  const faltung::View image(pixels.data(), {1, size, size});

  const std::array<float, 9> sobel = {-1, 0, 1, -2, 0, 2, -1, 0, 1};
  const faltung::Conv layer(faltung::View(sobel.data(), {1, 1, 3, 3}),
                            {.padding = faltung::Padding::same(),
                             .padding_mode = faltung::PaddingMode::replicate,
                             .activation = faltung::Activation::relu});

  const faltung::Array edges = layer(image);
  std::cout << "edge at column 32: " << edges.at<float>({0, 10, 32}) << '\n'
            << to_string(layer.explain(image)) << '\n';
}
