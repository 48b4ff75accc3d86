// The limit for a network: one step's matrix products and nothing else, each as a single call to
// oneDNN on its own threads (OMP_NUM_THREADS). Prints the mean seconds for a step.
//
//   products [--bf16] STEPS BATCH FIRST_LAYER_HAS_INPUT_GRADIENT WIDTH WIDTH...
//   products --gru STEPS BATCH WINDOW DIM HIDDEN CLASSES

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <dnnl.hpp>
#include <functional>
#include <string_view>
#include <vector>

namespace {

class Products {
 public:
  // With bf16 the operands are that already, and the results are f32.
  explicit Products(bool bf16) : bf16_(bf16) {}

  // A layer's three products. With `times`, its rows come in so many parts, as a GRU's steps do.
  void add_layer(int64_t rows, int64_t inputs, int64_t outputs, bool input_gradient,
                 int64_t times = 1) {
    void* x = filled(rows * inputs);
    void* w = filled(inputs * outputs);
    void* dy = filled(rows * outputs);
    forward_.insert(forward_.end(), times,
                    product(rows / times, outputs, inputs, x, false, w, false));
    if (input_gradient) {
      backward_.insert(backward_.begin(), times,
                       product(rows / times, inputs, outputs, dy, false, w, true));
    }
    backward_.insert(backward_.begin(), product(inputs, outputs, rows, x, true, dy, false));
  }

  void step() {
    for (const auto& call : forward_) call();
    for (const auto& call : backward_) call();
  }

 private:
  // Each half of these floats is an ordinary bf16 too.
  void* filled(int64_t count) {
    const dnnl::memory::desc shape({count}, dnnl::memory::data_type::f32,
                                   dnnl::memory::format_tag::a);
    void* values = arrays_.emplace_back(shape, engine_).get_data_handle();
    std::memset(values, 0x3e, count * sizeof(float));
    return values;
  }

  std::function<void()> product(int64_t m, int64_t n, int64_t k, void* a, bool a_turned, void* b,
                                bool b_turned) {
    void* c = filled(m * n);
    if (!bf16_) {
      return [=] {
        dnnl::error::wrap_c_api(
            dnnl_sgemm(a_turned ? 'T' : 'N', b_turned ? 'T' : 'N', m, n, k, 1,
                       static_cast<float*>(a), a_turned ? m : k, static_cast<float*>(b),
                       b_turned ? k : n, 0, static_cast<float*>(c), n),
            "the product has failed");
      };
    }
    using Memory = dnnl::memory;
    const auto operand = [](int64_t rows, int64_t columns, bool turned) {
      return Memory::desc({rows, columns}, Memory::data_type::bf16,
                          turned ? Memory::format_tag::ba : Memory::format_tag::ab);
    };
    const Memory left(operand(m, k, a_turned), engine_, a);
    const Memory right(operand(k, n, b_turned), engine_, b);
    const Memory result({{m, n}, Memory::data_type::f32, Memory::format_tag::ab}, engine_, c);
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul matmul({{left.get_desc(), right.get_desc(), result.get_desc()}, engine_});
#else
    const dnnl::matmul matmul({engine_, left.get_desc(), right.get_desc(), result.get_desc()});
#endif
    return [=, this] {
      matmul.execute(stream_,
                     {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}});
      stream_.wait();
    };
  }

  bool bf16_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<dnnl::memory> arrays_;
  std::vector<std::function<void()>> forward_;
  std::vector<std::function<void()>> backward_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view option = argc > 1 && argv[1][0] == '-' ? argv[1] : "";
  std::vector<int64_t> numbers;
  for (int i = option.empty() ? 1 : 2; i < argc; ++i)
    numbers.push_back(std::strtoll(argv[i], nullptr, 10));
  if (numbers.size() < (option == "--gru" ? 6 : 5)) return 2;
  Products products(option == "--bf16");
  if (option == "--gru") {
    const int64_t tokens = numbers[1] * numbers[2];
    products.add_layer(tokens, numbers[3], 3 * numbers[4], true);
    products.add_layer(tokens, numbers[4], 3 * numbers[4], true, numbers[2]);
    products.add_layer(tokens, numbers[4], numbers[5], true);
  } else {
    for (size_t i = 3; i + 1 < numbers.size(); ++i) {
      products.add_layer(numbers[1], numbers[i], numbers[i + 1], i > 3 || numbers[2] != 0);
    }
  }
  products.step();
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < numbers[0]; ++i) products.step();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{}\n", time.count() / static_cast<double>(numbers[0]));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
