// A 784-4024-4024-4048-10 network on IDX files: trains it, predicts, and saves and loads it.
//
//   wide IMAGES LABELS OUT [STEPS]

#include <oarlock/oarlock.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <string>
#include <vector>

namespace ol = oarlock;

namespace {

constexpr size_t kBatch = 256;
constexpr size_t kClasses = 10;

struct Layer {
  size_t size;
  double dropout;  // The share dropped.
};
constexpr double kInputDropout = 0.1;
constexpr std::array<Layer, 3> kHidden = {{{4024, 0.5}, {4024, 0.5}, {4048, 0.5}}};

// Returns the probabilities.
ol::Value build(ol::Program& program, size_t pixels) {
  ol::Value x = ol::dropout(program.input("image", ol::dense_vector(pixels)), kInputDropout);
  for (const Layer& layer : kHidden) {
    x = ol::dropout(ol::fc(x, layer.size, {.activation = "relu"}), layer.dropout);
  }
  const ol::Value scores = ol::fc(x, kClasses);
  const ol::Value label = program.input("label", ol::integer_value(kClasses));
  ol::minimize(ol::mean(ol::softmax_loss(scores, label)),
               {{"type", "sgd"}, {"lr", 0.05}, {"momentum", 0.9}});
  const ol::Value probabilities = ol::softmax(scores);
  program.set_output(probabilities);
  return probabilities;
}

double accuracy(const ol::Tensor& probabilities, std::span<const ol::Id> labels) {
  size_t correct = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    const float* row = &probabilities.values[i * kClasses];
    correct += std::max_element(row, row + kClasses) == row + labels[i] ? 1 : 0;
  }
  return static_cast<double>(correct) / static_cast<double>(labels.size());
}

void run(const char* image_file, const char* label_file, const std::filesystem::path& out,
         size_t steps) {
  const ol::IdxArray images = ol::read_idx(image_file, 1.0 / 256);
  const std::vector<float> numbers = ol::read_idx(label_file).values;
  const std::vector<ol::Id> labels(numbers.begin(), numbers.end());
  if (labels.size() != images.items || images.items < 2 * kBatch) {
    throw ol::InputError("there are {} images and {} labels; they must agree, and be at least {}",
                         images.items, labels.size(), 2 * kBatch);
  }
  const auto batch = [&](size_t i) {
    return ol::Inputs{
        {"image", {.values = {&images.values[i * kBatch * images.width], kBatch * images.width}}},
        {"label", {.ids = {&labels[i * kBatch], kBatch}}}};
  };
  const size_t batches = images.items / kBatch - 1;  // The last one is held out.
  const ol::Inputs held_out = batch(batches);

  ol::Program program(/*seed=*/1234);
  const ol::Value probabilities = build(program, images.width);
  ol::Session session(program);
  for (size_t step = 0; step < steps; ++step) {
    const double loss = session.train(batch(step % batches));
    std::cout << "step " << step + 1 << " loss " << loss << std::endl;
  }
  const ol::Tensor predicted = session.compute(held_out, probabilities);
  std::cout << "accuracy " << accuracy(predicted, held_out.at("label").ids) << '\n';

  session.save(out);
  ol::save_program(program, out / "graph.json");

  ol::Program graph = ol::load_program(out / "graph.json");
  ol::Session restored(graph);
  restored.load(out);
  const bool same =
      restored.compute(held_out, {&graph, *graph.output()}).values == predicted.values;
  std::cout << "the loaded model predicts " << (same ? "the same bits" : "differently") << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4 && argc != 5) throw ol::InputError("usage: wide IMAGES LABELS OUT [STEPS]");
    run(argv[1], argv[2], argv[3], argc == 5 ? std::stoul(argv[4]) : 30);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
