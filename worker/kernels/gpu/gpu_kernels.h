#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "worker/kernels/gpu/queue.h"

namespace oarlock::gpu {

// Arrays of the host that lie on the device already, a step's feeds, as offsets into one block.
struct Uploaded {
  // Stands for lists' starts that count 0, 1, 2 and so on, and so need no copy.
  static constexpr size_t kCounting = SIZE_MAX;
  // By an array's address and size in bytes.
  using Offsets = std::map<std::pair<const void*, size_t>, size_t>;

  const Offsets* offsets = nullptr;
  const std::byte* block = nullptr;
};

// What `scatter` needs to know of one table, beyond its RowSums.
struct TableGradient {
  size_t dim;
  size_t group;
  Uses::Run items;  // The group's.
  float* counts;    // Gets each row's number of uses, which is 0 for a row that is absent.
};

// Kernels for one GPU. It turns calls into commands, which run some time after the queue is
// flushed. Each DeviceContext owns one. For one thread at a time.
class GpuKernels final : public Kernels, private NarrowKernels {
 public:
  // `device` must outlive this object.
  GpuKernels(Device& device, Precision precision) : queue_(device), precision_(precision) {}

  // The queue, after adding to it any lookups and scatters that were being held back.
  Queue& queue();
  void abandon() noexcept;

  // Declares that `values` have just been written, and will not change until the next call.
  // Products in bfloat16 then convert them only once.
  void hold_constant(const float* values, size_t count);
  // Sets where the calls that follow find a step's feeds, and the index that their slots are of.
  void use_input(const Uploaded& uploaded, const Index& index);
  // These two enclose a slice's calls of `scatter`, each with one of `sums`. Afterwards all rows of
  // all tables are written, and those that are absent hold -0.
  void begin_scatters(std::span<RowSums> sums, std::span<const TableGradient> tables);
  void end_scatters();

  NarrowKernels* narrow() override { return precision_ == Precision::kBf16 ? this : nullptr; }
  bool works_in_host_memory() const override { return false; }
  bool wants_steady_sizes() const override { return true; }

  // gpu_kernels.cc
  std::shared_ptr<float> allocate(size_t floats) override;
  const float* place(std::span<const float> values) override;
  void read(const float* x, size_t count, float* host) override;
  void fill(float value, float* y, size_t count) override;
  void copy(const float* x, size_t x_stride, float* y, size_t y_stride, size_t rows,
            size_t columns) override;
  void affine(const float* x, float factor, float shift, float* y, size_t count) override;
  void arithmetic(Arithmetic operation, const Broadcast& shape, const float* a, const float* b,
                  float* y) override;
  void sum_to(const Broadcast& shape, const float* x, float* b) override;
  void transpose(const float* x, size_t count, size_t rows, size_t columns, float* y) override;
  void maximum(const Segments& segments, size_t dim, const float* x, float* y) override;
  void maximum_backward(const Segments& segments, size_t dim, const float* x, const float* y,
                        const float* dy, float* dx) override;
  void normalize(const float* x, size_t rows, size_t width, float epsilon, float* factors,
                 float* y) override;
  void normalize_backward(const float* y, const float* factors, const float* dy, size_t rows,
                          size_t width, float* dx) override;
  void activate(Activation function, const float* x, float* y, size_t count) override;
  void activate_backward(Activation function, const float* y, const float* dy, float* dx,
                         size_t count) override;
  void dropout_mask(const RandomDraws& draws, double rate, float* mask, size_t count) override;
  void softmax(const float* x, size_t rows, size_t classes, float* y) override;
  void softmax_backward(const float* y, const float* dy, size_t rows, size_t classes,
                        float* dx) override;
  void softmax_loss(const float* logits, const Id* labels, size_t rows, size_t classes,
                    float* probabilities, float* loss) override;
  void softmax_loss_backward(const float* probabilities, const Id* labels, const float* dy,
                             size_t rows, size_t classes, float* dx) override;
  void logistic_loss(const float* logits, const float* labels, float* loss, size_t count) override;
  void mask_matches(std::span<const Id> rows, std::span<const Id> columns, float* y,
                    size_t y_stride) override;
  void attend(const Attention& attention) override;
  void attend_backward(const Attention& attention, const AttentionGradients& gradients) override;
  void gru_reset(const GruStep& step, const float* v, bool accumulate, float* y) override;
  void gru_reset_backward(const GruStep& step, const float* v, const float* dy, bool accumulate,
                          float* dv) override;
  void gru_blend(const GruStep& step, const float* before, const float* candidate,
                 float* h) override;
  void gru_blend_backward(const GruStep& step, const float* before, float* candidate,
                          float* dh) override;

  // products.cc
  void matmul(const MatMul& product) override { matmul_each(product, {1, 0, 0, 0}); }
  void matmul_each(const MatMul& first, const Repeats& repeats) override;

  // lookups.cc
  void gather(const float* x, std::span<const uint32_t> rows, size_t width, float* y) override;
  void pool(const Pooling& pooling, const float* rows, float* y, size_t y_stride) override;
  void pool_backward(const Pooling& pooling, const float* dy, float* dx) override;
  void scatter(const Pooling& pooling, const float* dy, size_t dy_stride, RowSums& sums) override;
  void interact(const Segments& segments, size_t dim, const float* x, float* sums,
                float* y) override;
  void interact_backward(const Segments& segments, size_t dim, const float* x, const float* sums,
                         const float* dy, float* dx) override;

 private:
  // Where commands can read an array of the host. Null for Uploaded::kCounting.
  template <typename T>
  const T* on_device(const T* values, size_t count) {
    if (uploaded_.offsets != nullptr) {
      const auto found = uploaded_.offsets->find({values, count * sizeof(T)});
      if (found != uploaded_.offsets->end()) {
        if (found->second == Uploaded::kCounting) return nullptr;
        return reinterpret_cast<const T*>(uploaded_.block + found->second);
      }
    }
    return queue_.place(values, count);
  }
  const MaskDraws* place_draws(const RandomDraws& draws, double rate);
  Attend attend_command(const Attention& attention);

  // products.cc
  const uint16_t* narrowed_constant(const float* values) const;
  Product::Matrix operand(const MatrixView& view, size_t rows, size_t columns, size_t step,
                          size_t count, DeviceArray<uint16_t>& room);

  // narrow_layers.cc
  struct NarrowOperands {
    uint16_t* x;
    uint16_t* weights;
    uint16_t* bias;
  };
  size_t scratch_floats(const DenseLayer& layer) const override;
  void dense(const DenseLayer& layer) override;
  void dense_backward(const DenseLayer& layer, const DenseGradients& gradients) override;
  void dropout(const RandomDraws& draws, double rate, const float* x, float* y, size_t rows,
               size_t width) override;
  NarrowOperands narrow_operands(const DenseLayer& layer, bool convert);
  void multiply_padded(Product product, float* c, size_t rows, size_t columns);

  // lookups.cc
  Lists place_lists(const Segments& segments);
  void add_lookups();
  void add_scatters();

  Queue queue_;
  Precision precision_;
  Uploaded uploaded_;
  Index index_;

  // Consecutive lookups, or their gradients, wait here to go in one launch.
  std::vector<Pool> lookups_;
  std::vector<Scatter> scatters_;
  std::span<RowSums> sums_;
  std::span<const TableGradient> tables_;
  // For each table, the slots and number of the items that this slice has scattered into it.
  std::vector<std::vector<std::pair<const uint32_t*, size_t>>> scattered_;

  DeviceArray<float> chunk_sums_;
  std::array<DeviceArray<float>, 2> partial_sums_;
  DeviceArray<float> bias_sums_;
  DeviceArray<float> padded_result_;
  std::array<DeviceArray<uint16_t>, 2> narrowed_;
  std::span<const float> constant_;
  DeviceArray<uint16_t> narrowed_constant_;
};

// An array as a contiguous operand. The cast is safe, because kernels never write an operand that
// they take as const.
inline Strided whole(const float* x) { return {const_cast<float*>(x)}; }

inline Strided matrix(const float* x, size_t rows, size_t columns, size_t stride) {
  if (rows == 1 || columns == stride) return whole(x);
  return {const_cast<float*>(x), static_cast<uint32_t>(columns), static_cast<uint32_t>(stride)};
}

}  // namespace oarlock::gpu
