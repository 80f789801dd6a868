// Classifies a photograph with a network that was trained on ImageNet:
//
//   python examples/export_resnet.py FOLDER
//   classify FOLDER/resnet18.onnx FOLDER/labels.txt FOLDER/cat.jpg
#include <stb/stb_image.h>

#include <faltung/faltung.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>

using namespace faltung;

namespace {

/// Returns the pixels as (1, 3, height, width). Only the strides say that the colours are
/// interleaved.
Tensor read_photograph(const std::string& path) {
  int width = 0;
  int height = 0;
  const std::shared_ptr<void> pixels(stbi_load(path.c_str(), &width, &height, nullptr, 3),
                                     stbi_image_free);
  if (!pixels) throw std::runtime_error(path + ": " + stbi_failure_reason());
  Tensor photograph(pixels.get(), ElementType::uint8, {1, 3, height, width});
  photograph.strides = dense_strides(photograph.shape, Layout::channels_last);
  photograph.owner = pixels;
  return photograph;
}

/// Returns a network that resizes, crops and normalizes a photograph as the training did.
Model preparation() {
  const std::vector<float> means = {123.675F, 116.28F, 103.53F};
  const std::vector<float> deviations = {58.395F, 57.12F, 57.375F};
  const Integers sides = {2, 3};
  Graph net;
  Value x = net.add("Cast", {net.input("photograph", ElementType::uint8)}, {{"to", Index{1}}});
  x = net.add("Resize", {x, {}, {}, net.constant(Tensor::of({256, 256}))},
              {{"axes", sides},
               {"mode", "linear"},
               {"antialias", Index{1}},
               {"keep_aspect_ratio_policy", "not_smaller"}});
  x = net.add("CenterCropPad", {x, net.constant(Tensor::of({224, 224}))}, {{"axes", sides}});
  x = net.add("Sub", {x, net.constant(View(means.data(), {3, 1, 1}))});
  net.output("image", net.add("Div", {x, net.constant(View(deviations.data(), {3, 1, 1}))}));
  return net.compile();
}

/// Returns a network that gives the five highest probabilities, and their classes.
Model best_five() {
  Graph net;
  const Value shares = net.add("Softmax", {net.input("scores", ElementType::float32)});
  const std::vector<Value> best = net.add_many("TopK", 2, {shares, net.constant(Tensor::of({5}))});
  net.output("shares", best[0]);
  net.output("classes", best[1]);
  return net.compile();
}

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 4) throw std::runtime_error("usage: classify MODEL LABELS PHOTOGRAPH");
  const Model model = load(words[1]);
  const std::vector<std::string> labels = read_lines(words[2]);
  const std::vector<Tensor> best = best_five()(model(preparation()({read_photograph(words[3])})));
  const std::vector<double> shares = best[0].reals();
  const Integers classes = best[1].integers();
  for (std::size_t rank = 0; rank < classes.size(); ++rank) {
    std::cout << std::fixed << std::setprecision(1) << std::setw(5) << 100 * shares[rank] << "%  "
              << labels.at(classes[rank]) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
