#include "worker/backend/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "common/core/slices.h"

namespace oarlock {
namespace {

// Up to this many dense parameters, threads take whole slices side by side. Beyond it, a gradient
// for each thread would cost too much memory, and the matrix products are large enough to share out
// instead.
constexpr size_t kSmallModelFloats = size_t{1} << 22;
// The fewest values that are sent ahead of their push.
constexpr size_t kBucketFloats = size_t{1} << 20;

}  // namespace

CpuBackend::CpuBackend(const Program& program, ThreadPool& pool, const BackendOptions& options)
    : program_(program),
      dense_floats_(Layout(program.specs().dense).floats()),
      rounds_slices_(options.rounds_slices),
      in_shm_(options.in_shm),
      counted_tables_(options.counted_tables),
      watched_(options.watched),
      pool_(pool),
      kernels_(pool, options.precision),
      fetcher_(program, kernels_) {}

void CpuBackend::push_and_join(std::vector<std::shared_ptr<Gradient>>& open,
                               std::shared_ptr<Gradient> gradient, size_t slices,
                               const Gradient::Part& part) {
  while (!open.empty() && are_siblings(open.back()->slice_range, gradient->slice_range, slices)) {
    open.back()->add(*gradient, pool_, part);
    gradient = std::move(open.back());
    open.pop_back();
  }
  open.push_back(std::move(gradient));
}

// Does for those dense values of the worker's last slice what is later done for the others.
void CpuBackend::send_bucket(const std::vector<std::shared_ptr<Gradient>>& open,
                             std::shared_ptr<Gradient> gradient, const Range& floats,
                             const StepWork& work) {
  const Gradient::Part part{floats, false};
  if (rounds_slices_) gradient->round(pool_, part);
  SliceRange joined = gradient->slice_range;
  for (auto left = open.rbegin();
       left != open.rend() && are_siblings((*left)->slice_range, joined, work.slices); ++left) {
    (*left)->add(*gradient, pool_, part);
    gradient = *left;
    joined.first = gradient->slice_range.first;
  }
  work.early({work.step, joined, floats.first,
              Gradient::dense_of(gradient).slice(floats.first, floats.size())});
}

SharedInput CpuBackend::prepare(std::span<const Feed> feeds, ThreadPool& pool) {
  const std::shared_ptr<IndexedInput> input = inputs_.take();
  if (!input->index || input->index->groups().nodes != program_.nodes().size())
    input->index.emplace(program_);
  input->feeds.assign(feeds.begin(), feeds.end());
  input->index->build(input->feeds, pool);
  return input;
}

void CpuBackend::load(const ParameterView& parameters, std::span<const Array<Id>> ids) {
  parameters_ = &parameters;
  ids_ = ids;
}

std::vector<Push> CpuBackend::gradient(const StepWork& work) {
  const std::span<const Feed> feeds = std::span(work.input->feeds).first(work.mine.size());
  const size_t first = work.mine.first;
  const size_t contexts =
      dense_floats_ <= kSmallModelFloats ? std::min(pool_.threads(), feeds.size()) : 1;
  while (contexts_.size() < contexts)
    contexts_.push_back(std::make_unique<ThreadContext>(program_, kernels_, watched_));

  const std::thread::id caller = std::this_thread::get_id();
  pool_.run(contexts, [&](size_t l) {
    ThreadContext& context = *contexts_[l];
    context.open.clear();
    const Range mine = even_part(feeds.size(), contexts, l);
    for (size_t i = mine.first; i < mine.end; ++i) {
      if (work.poll && std::this_thread::get_id() == caller) work.poll();
      std::shared_ptr<Gradient> gradient = context.gradients.take();
      gradient->reset(program_.specs(), dense_floats_, ids_, in_shm_);
      context.runner.forward(feeds[i], *parameters_, work.step, first + i);
      if (work.watch) {
        std::vector<const float*> values;
        values.reserve(watched_.size());
        for (const size_t node : watched_) values.push_back(context.runner.value(node).values);
        work.watch(i, values);
      }
      gradient->slice_range = {first + i, first + i + 1};
      GradientTarget target = gradient->target();
      Gradient::Part unsent{{0, dense_floats_}};
      // Servers read a gradient in shared memory where it lies, so there is nothing to send.
      if (work.early && !in_shm_ && contexts == 1 && i + 1 == feeds.size()) {
        target.finished = [&](size_t offset) {
          if (offset == 0 || unsent.dense.end - offset < kBucketFloats) return;
          send_bucket(context.open, gradient, {offset, unsent.dense.end}, work);
          unsent.dense.end = offset;
        };
      }
      context.runner.backward(target);
      if (rounds_slices_) gradient->round(pool_, unsent);
      const Operand& terms = context.runner.value(*program_.loss());
      gradient->totals =
          totals_of({terms.values, terms.size()}, context.runner.term_weights(), feeds[i].samples);
      push_and_join(context.open, std::move(gradient), work.slices, unsent);
    }
  });

  std::vector<std::shared_ptr<Gradient>> slice_ranges;
  for (size_t l = 0; l < contexts; ++l) {
    for (std::shared_ptr<Gradient>& slice_range : contexts_[l]->open)
      push_and_join(slice_ranges, std::move(slice_range), work.slices, {});
  }
  std::vector<Push> pushes;
  for (const std::shared_ptr<Gradient>& slice_range : slice_ranges) {
    Push& push = pushes.emplace_back(Gradient::to_push(slice_range, ids_));
    push.step = work.step;
    const auto own = feeds.subspan(push.slice_range.first - first, push.slice_range.size());
    for (const size_t t : counted_tables_)
      push.tables[t].counts = index_of(work.input).count(t, own, push.tables[t].ids);
  }
  return pushes;
}

}  // namespace oarlock
