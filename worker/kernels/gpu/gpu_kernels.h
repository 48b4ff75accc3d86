#pragma once

#include <array>
#include <vector>

#include "common/core/thread_pool.h"
#include "worker/kernels/gpu/queue.h"

namespace oarlock::gpu {

// Kernels for one GPU. It turns calls into commands, which run some time after the queue is
// flushed. Each DeviceContext owns one. For one thread at a time.
class GpuKernels final : public Kernels {
 public:
  // `device` and `pool` must outlive this object.
  GpuKernels(Device& device, Precision precision, ThreadPool& pool)
      : queue_(device), precision_(precision), pool_(pool) {}

  // The queue, after adding to it any lookups and scatters that were being held back.
  Queue& queue();
  void abandon() noexcept;

  // Declares that `values` have just been written, and will not change until the next call.
  // Products in bfloat16 then convert them only once.
  void hold_constant(const float* values, size_t count);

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
  void maximum(const Reduction& shape, const float* x, float* y) override;
  void maximum_backward(const Reduction& shape, const float* x, const float* y, const float* dy,
                        float* dx) override;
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
  // Rows that are not present must hold -0, which changes no bit of what it is added to.
  void scatter(const Pooling& pooling, const float* dy, size_t dy_stride, RowSums& sums) override;
  void interact(const Segments& segments, size_t dim, const float* x, float* sums,
                float* y) override;
  void interact_backward(const Segments& segments, size_t dim, const float* x, const float* sums,
                         const float* dy, float* dx) override;

 private:
  // A scatter whose items are still to be sorted by row.
  struct PendingScatter {
    Pooling pooling;
    RowSums* sums;
    Scatter job;
    ChunkSums chunk_job;
    // The host's side of the jobs' arrays.
    uint32_t* starts;
    uint32_t* first_chunks;
    Uses::Use* uses;
    ChunkSums::Chunk* chunks;
  };

  Product::Matrix operand(const MatrixView& view, size_t rows, size_t columns, size_t step,
                          size_t count, DeviceArray<uint16_t>& room);
  Lists place_lists(const Segments& segments);
  void add_lookups();
  void add_scatters();
  static void sort_uses(const PendingScatter& scatter);
  static void cut_hot_rows(PendingScatter& scatter);

  Queue queue_;
  Precision precision_;
  ThreadPool& pool_;

  // Consecutive lookups, or their gradients, wait here to go in one launch.
  std::vector<Pool> lookups_;
  std::vector<PendingScatter> scatters_;

  DeviceArray<float> chunk_sums_;
  std::array<DeviceArray<float>, 2> partial_sums_;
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
