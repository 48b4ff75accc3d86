// The limit for a fully connected network: one step's matrix products and nothing else, each as a
// single call to oneDNN on its own threads (OMP_NUM_THREADS). Prints the mean seconds for a step.
//
//   products STEPS BATCH FIRST_LAYER_HAS_INPUT_GRADIENT WIDTH WIDTH...

#include <dnnl.h>
#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <vector>

namespace {

struct Layer {
  Layer(int64_t batch, int64_t inputs, int64_t outputs)
      : batch(batch),
        inputs(inputs),
        outputs(outputs),
        x(batch * inputs, 0.5F),
        dx(x),
        w(inputs * outputs, 0.25F),
        dw(w),
        y(batch * outputs) {}

  static void multiply(char a_form, char b_form, int64_t m, int64_t n, int64_t k, const float* a,
                       const float* b, float* c) {
    if (dnnl_sgemm(a_form, b_form, m, n, k, 1, a, a_form == 'N' ? k : m, b, b_form == 'N' ? n : k,
                   0, c, n) != dnnl_success) {
      std::abort();
    }
  }

  void forward() { multiply('N', 'N', batch, outputs, inputs, x.data(), w.data(), y.data()); }
  void backward(bool input_gradient) {
    multiply('T', 'N', inputs, outputs, batch, x.data(), y.data(), dw.data());
    if (input_gradient) multiply('N', 'T', batch, inputs, outputs, y.data(), w.data(), dx.data());
  }

  int64_t batch;
  int64_t inputs;
  int64_t outputs;
  std::vector<float> x, dx, w, dw, y;
};

}  // namespace

int main(int argc, char** argv) {
  std::vector<int64_t> numbers;
  for (int i = 1; i < argc; ++i) numbers.push_back(std::strtoll(argv[i], nullptr, 10));
  if (numbers.size() < 5) return 2;
  std::vector<Layer> layers;
  for (size_t i = 3; i + 1 < numbers.size(); ++i) {
    layers.emplace_back(numbers[1], numbers[i], numbers[i + 1]);
  }
  const auto step = [&] {
    for (Layer& layer : layers) layer.forward();
    for (size_t i = layers.size(); i-- > 0;) layers[i].backward(i > 0 || numbers[2] != 0);
  };
  step();
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < numbers[0]; ++i) step();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{}\n", time.count() / static_cast<double>(numbers[0]));
}
