#include "worker/trainer.h"

namespace oarlock {

Trainer::Trainer(const TrainerOptions& options, const Program& program, const Dataset& data,
                 ThreadPool& pool)
    : options_(options),
      data_(data),
      pool_(pool),
      order_(data.rows(), options.batch, options.seed, options.shuffle_buffer),
      binding_(program, data.schema()),
      index_(program),
      runner_(program, options.slices, pool) {}

void Trainer::serve(Client& client, Outbox& outbox) {
  if (client.need() == Client::Need::kIds) {
    load(client.step(), client.slices());
    client.give_ids(index_.ids(), outbox);
  } else if (client.need() == Client::Need::kGradient) {
    client.give_gradient(runner_.run(client.step(), client.slices().first, feeds_, index_.ids(),
                                     client.parameters()),
                         outbox);
  }
}

void Trainer::load(uint64_t step, const Range& slices) {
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
