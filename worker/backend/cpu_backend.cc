#include "worker/backend/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "common/core/slices.h"

namespace oarlock {
namespace {

// Up to here threads take whole slices side by side. Beyond, a gradient for each thread would cost
// too much memory, and the products are large enough to share out instead.
constexpr size_t kSmallModelFloats = size_t{1} << 22;

}  // namespace

CpuBackend::CpuBackend(const Program& program, ThreadPool& pool, const BackendOptions& options)
    : program_(program),
      dense_floats_(Layout(program.specs().dense).floats()),
      rounds_slices_(options.rounds_slices),
      lendable_(options.lendable),
      pool_(pool),
      kernels_(pool, options.precision),
      fetcher_(program, kernels_) {}

void CpuBackend::push_and_join(std::vector<std::shared_ptr<Gradient>>& open,
                               std::shared_ptr<Gradient> gradient, size_t slices) {
  while (!open.empty() && are_siblings(open.back()->run, gradient->run, slices)) {
    open.back()->add(*gradient, pool_);
    gradient = std::move(open.back());
    open.pop_back();
  }
  open.push_back(std::move(gradient));
}

void CpuBackend::load(const ParameterView& parameters, std::span<const Array<Id>> ids) {
  parameters_ = &parameters;
  ids_ = ids;
}

std::vector<Push> CpuBackend::gradient(const StepWork& work) {
  const std::span<const Feed> feeds = work.feeds;
  const size_t lanes =
      dense_floats_ <= kSmallModelFloats ? std::min(pool_.threads(), feeds.size()) : 1;
  while (lanes_.size() < lanes) lanes_.push_back(std::make_unique<Lane>(program_, kernels_));

  const std::thread::id caller = std::this_thread::get_id();
  pool_.run(lanes, [&](size_t l) {
    Lane& lane = *lanes_[l];
    lane.open.clear();
    const Range mine = even_part(feeds.size(), lanes, l);
    for (size_t i = mine.first; i < mine.end; ++i) {
      if (work.poll && std::this_thread::get_id() == caller) work.poll();
      std::shared_ptr<Gradient> gradient = lane.gradients.take();
      gradient->reset(program_.specs(), dense_floats_, ids_, lendable_);
      lane.executor.forward(feeds[i], *parameters_, work.step, work.first + i);
      lane.executor.backward(gradient->target());
      if (rounds_slices_) gradient->round(pool_);
      const Operand& terms = lane.executor.value(*program_.loss());
      gradient->run = {work.first + i, work.first + i + 1};
      gradient->totals =
          totals_of({terms.values, terms.size()}, lane.executor.term_weights(), feeds[i].samples);
      push_and_join(lane.open, std::move(gradient), work.slices);
    }
  });

  std::vector<std::shared_ptr<Gradient>> runs;
  for (size_t l = 0; l < lanes; ++l) {
    for (std::shared_ptr<Gradient>& run : lanes_[l]->open)
      push_and_join(runs, std::move(run), work.slices);
  }
  std::vector<Push> pushes;
  for (const std::shared_ptr<Gradient>& run : runs) {
    pushes.push_back(Gradient::to_push(run, ids_));
    pushes.back().step = work.step;
  }
  return pushes;
}

}  // namespace oarlock
