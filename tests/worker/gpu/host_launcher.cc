#include "tests/worker/gpu/host_launcher.h"

#include <numeric>
#include <vector>

namespace oarlock::gpu {
namespace {

struct HostTeam {
  template <typename Body>
  void each(size_t count, const Body& body) const {
    for (size_t k = count; k-- > 0;) body(k);
  }

  template <typename T, typename Term, typename Join>
  T fold(size_t count, T zero, const Term& term, const Join& join) const {
    std::array<T, kLanes> parts;
    parts.fill(zero);
    for (size_t k = 0; k < count; ++k) parts[k % kLanes] = join(parts[k % kLanes], term(k));
    for (size_t gap = kLanes / 2; gap > 0; gap /= 2) {
      for (size_t k = 0; k < gap; ++k) parts[k] = join(parts[k], parts[k + gap]);
    }
    return parts[0];
  }
};

template <typename Body>
void scrambled(size_t count, const Body& body) {
  if (count == 0) throw std::runtime_error("CUDA refuses an empty launch");
  size_t stride = count * 5 / 8 + 1;
  while (std::gcd(stride, count) != 1) ++stride;
  for (size_t n = 0, i = count / 2; n < count; ++n, i = (i + stride) % count) body(i);
}

// Matrix `index` as [rows, columns], stored by columns and rounded as a GPU would.
std::vector<float> load(const Product::Matrix& x, size_t index, size_t rows, size_t columns,
                        Precision precision) {
  if (x.stride < (x.transposed ? columns : rows)) throw std::runtime_error("a stride is too short");
  std::vector<float> values(rows * columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t at = index * x.step + (x.transposed ? i % rows * x.stride + i / rows
                                                     : i / rows * x.stride + i % rows);
    if (precision == Precision::kBf16) {
      const uint32_t bits = Pointer(static_cast<const uint16_t*>(x.data))[at];
      values[i] = same_bits<float>(bits << 16);
    } else {
      const auto bits = same_bits<uint32_t>(Pointer(static_cast<const float*>(x.data))[at]);
      values[i] =
          same_bits<float>(precision == Precision::kTf32 ? (bits + 0x1000U) & ~0x1fffU : bits);
    }
  }
  return values;
}

void multiply(const Product& p) {
  if (p.k == 0 || p.c.stride < p.m || (p.count > 1 && p.c.step == 0)) {
    throw std::runtime_error("cuBLAS refuses this product");
  }
  const Pointer<float> c(static_cast<float*>(const_cast<void*>(p.c.data)));
  scrambled(p.count, [&](size_t index) {
    const std::vector<float> a = load(p.a, index, p.m, p.k, p.precision);
    const std::vector<float> b = load(p.b, index, p.k, p.n, p.precision);
    for (size_t j = 0; j < p.n; ++j) {
      std::vector<float> sums(p.m);
      for (size_t k = 0; k < p.k; ++k) {
        for (size_t i = 0; i < p.m; ++i) sums[i] += a[k * p.m + i] * b[j * p.k + k];
      }
      for (size_t i = 0; i < p.m; ++i) {
        float& result = c[index * p.c.step + j * p.c.stride + i];
        result = p.accumulate ? result + sums[i] : sums[i];
      }
    }
  });
}

}  // namespace

void run_on_host(const Command& command) {
  const auto run = [](const auto& c) {
    if constexpr (requires { c.teams(); }) {
      scrambled(c.teams(), [&](size_t i) { c(i, HostTeam()); });
    } else if constexpr (requires { c.threads(); }) {
      scrambled(c.threads(), c);
    } else {
      multiply(c);
    }
  };
  std::visit(run, command);
}

}  // namespace oarlock::gpu
