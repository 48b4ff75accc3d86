#pragma once

#include "common/core/thread_pool.h"
#include "worker/kernels/kernels.h"

namespace oarlock {

// Kernels for the CPU, written with Highway and dispatched at run time. Work is cut into chunks in
// ways that change no bits, and the chunks run on `pool`. CpuBackend and the scorers each own one.
// It has no mutable state, so several threads may share it.
class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(ThreadPool& pool, Precision precision = Precision::kF32)
      : pool_(pool), precision_(precision) {}

  size_t free_threads() const override { return pool_.free_threads(); }
  void run_each(size_t count, const std::function<void(size_t)>& series) override {
    pool_.run(count, series);
  }

  // matmul.cc
  void matmul(const MatMul& product) override;
  size_t packed_floats(size_t k, size_t n) const override;
  MatrixView pack(const MatrixView& b, size_t k, size_t n, float* room) override;

  // elementwise.cc
  void fill(float value, float* y, size_t count) override;
  void copy(const float* x, size_t x_stride, float* y, size_t y_stride, size_t rows,
            size_t columns) override;
  void affine(const float* x, float factor, float shift, float* y, size_t count) override;
  void arithmetic(Arithmetic operation, const Broadcast& shape, const float* a, const float* b,
                  float* y) override;
  void sum_to(const Broadcast& shape, const float* x, float* b) override;
  void activate(Activation function, const float* x, float* y, size_t count) override;
  void activate_backward(Activation function, const float* y, const float* dy, float* dx,
                         size_t count) override;
  void dropout_mask(const RandomDraws& draws, double rate, float* mask, size_t count) override;

  // pooling.cc
  void gather(const float* x, std::span<const uint32_t> rows, size_t width, float* y) override;
  void pool(const Pooling& pooling, const float* rows, float* y, size_t y_stride) override;
  void pool_backward(const Pooling& pooling, const float* dy, float* dx) override;
  void scatter(const Pooling& pooling, const float* dy, size_t dy_stride, RowSums& sums) override;
  void interact(const Segments& segments, size_t dim, const float* x, float* sums,
                float* y) override;
  void interact_backward(const Segments& segments, size_t dim, const float* x, const float* sums,
                         const float* dy, float* dx) override;

  // axes.cc
  void transpose(const float* x, size_t count, size_t rows, size_t columns, float* y) override;
  void maximum(const Segments& segments, size_t dim, const float* x, float* y) override;
  void maximum_backward(const Segments& segments, size_t dim, const float* x, const float* y,
                        const float* dy, float* dx) override;
  void normalize(const float* x, size_t rows, size_t width, float epsilon, float* factors,
                 float* y) override;
  void normalize_backward(const float* y, const float* factors, const float* dy, size_t rows,
                          size_t width, float* dx) override;

  // gru.cc
  void gru_reset(const GruStep& step, const float* v, bool accumulate, float* y) override;
  void gru_reset_backward(const GruStep& step, const float* v, const float* dy, bool accumulate,
                          float* dv) override;
  void gru_blend(const GruStep& step, const float* before, const float* candidate,
                 float* h) override;
  void gru_blend_backward(const GruStep& step, const float* before, float* candidate,
                          float* dh) override;

  // losses.cc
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

  // attention.cc
  void attend(const Attention& attention) override;
  void attend_backward(const Attention& attention, const AttentionGradients& gradients) override;

 private:
  // Calls chunk(first, count) over `items` of `width` floats, in chunks large enough to be worth a
  // task of the pool.
  template <typename Chunk>
  void split(size_t items, size_t width, const Chunk& chunk) {
    constexpr size_t kChunkFloats = size_t{1} << 15;
    const size_t step = width < kChunkFloats && width > 0 ? kChunkFloats / width : 1;
    pool_.run((items + step - 1) / step, [&](size_t i) {
      chunk(i * step, items - i * step < step ? items - i * step : step);
    });
  }

  ThreadPool& pool_;
  Precision precision_;
};

// c = activation(c + bias), on one thread.
void finish_tile(const MatMul& tile);

// into += from. A row that only `from` has is copied.
void add_row_sums(RowSums& into, const RowSums& from, size_t dim);

}  // namespace oarlock
