// The part of Store that keeps the weights of one step earlier, for a job with a delay.

#include <algorithm>

#include "pserver/store/store.h"

namespace oarlock {

// In ascending order of their keys.
Array<Id> Store::changing_ids(size_t table, std::span<const Id> updated, uint64_t date) {
  std::vector<Id> ids(updated.begin(), updated.end());
  if (!options_.bounds[table].evicts()) return Array(std::move(ids));
  const Buffer<Id>& leaving = states_[table].leaving;
  ids.insert(ids.end(), leaving.begin(), leaving.end());
  evictors_[table].list_expiring(tiered(table), date, ids);
  std::ranges::sort(ids, {}, key_of);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return Array(std::move(ids));
}

void Store::keep_earlier(const GradientView& gradient, uint64_t date) {
  earlier_ = {};
  std::vector<Array<Id>> ids(states_.size());
  for (size_t t = 0; t < ids.size(); ++t) ids[t] = changing_ids(t, gradient.tables[t].ids, date);
  const Params before = read(ids);
  bring_in(gradient);  // The read may have moved the counts of its ids out.
  // Holding on to the weights themselves would make the step allocate new ones.
  const std::shared_ptr<Buffer<float>> dense = earlier_dense_.take();
  dense->clear();
  dense->append(before.dense);
  earlier_.dense = Array<float>(dense);
  for (size_t t = 0; t < ids.size(); ++t) earlier_.tables.push_back({ids[t], before.rows[t]});
}

Params Store::read_earlier(std::span<const Array<Id>> ids) {
  Params params = read(ids);
  if (!earlier_.dense.empty()) params.dense = earlier_.dense;
  for (size_t t = 0; t < earlier_.tables.size(); ++t) {
    const SparseRows& changed = earlier_.tables[t];
    const size_t dim = tables_[t].spec().dim;
    auto* const weights = const_cast<float*>(params.rows[t].data());
    states_[t].last_read.ids = {};  // The reply no longer has the rows' present weights.
    for (size_t i = 0, next = 0; i < ids[t].size(); ++i) {
      while (next < changed.ids.size() && key_of(changed.ids[next]) < key_of(ids[t][i])) ++next;
      if (next < changed.ids.size() && changed.ids[next] == ids[t][i])
        std::copy_n(&changed.values[next * dim], dim, weights + i * dim);
    }
  }
  return params;
}

}  // namespace oarlock
