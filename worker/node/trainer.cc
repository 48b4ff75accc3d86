#include "worker/node/trainer.h"

namespace oarlock {

Trainer::Trainer(const TrainerOptions& options, const Program& program, const Dataset& data,
                 Backend& backend, ThreadPool& pool)
    : options_(options),
      data_(data),
      pool_(pool),
      order_(options.order(data.rows())),
      binding_(program, data.schema()),
      index_(program),
      backend_(backend) {}

void Trainer::serve(Client& client, Outbox& outbox, const std::function<void()>& deliver) {
  const uint64_t step = client.step();
  const Range slices = client.slices();
  if (client.need() == Client::Need::kIds) {
    load(step, slices);
    client.give_ids(index_.ids(), outbox);
  } else if (client.need() == Client::Need::kGradient) {
    StepWork work{step, options_.slices, slices.first, feeds_};
    // The next step's data can be loaded early only if no table is counted, because counting needs
    // this step's feeds after the gradient.
    if (options_.counted_tables.empty()) work.meanwhile = [&] { load(step + 1, slices); };
    if (deliver) {
      work.early = [&](const GradientBucket& bucket) {
        client.give_bucket(bucket, outbox);
        deliver();
      };
    }
    backend_.load(client.parameters(), index_.ids());
    std::vector<Push> pushes = backend_.gradient(work);
    for (Push& push : pushes) {
      const auto feeds =
          work.feeds.subspan(push.slice_range.first - slices.first, push.slice_range.size());
      for (const size_t t : options_.counted_tables) {
        push.tables[t].counts = index_.count(t, feeds, push.tables[t].ids);
      }
    }
    client.give_gradient(pushes, outbox);
  }
}

void Trainer::load(uint64_t step, const Range& slices) {
  if (std::exchange(loaded_, std::pair(step, slices)) == std::pair(step, slices)) return;
  slices_.resize(slices.size());
  feeds_.resize(slices.size());
  pool_.run(slices.size(), [&](size_t i) {
    // A short last batch is cut as evenly as any other, so some slices may be empty.
    const Range part = even_part(order_.batch_rows(step), options_.slices, slices.first + i);
    Slice& slice = slices_[i];
    slice.numbers.resize(part.size());
    order_.rows_of(step, part.first, part.size(), slice.numbers.data());
    data_.read(slice.numbers, slice.rows.samples);
    binding_.bind(slice.rows, feeds_[i]);
  });
  index_.build(feeds_, pool_);
}

}  // namespace oarlock
