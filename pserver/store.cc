#include "pserver/store.h"

#include <algorithm>
#include <utility>

#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr size_t kPieceRows = 2048;

}  // namespace

Store::Store(StoreOptions options, ThreadPool& pool)
    : options_(std::move(options)),
      pool_(&pool),
      layout_(options_.specs.dense),
      ranges_(layout_.shard(options_.shard, options_.shards)),
      weights_(std::make_shared<Buffer<float>>()),
      last_reads_(options_.specs.tables.size()),
      found_rows_(options_.specs.tables.size()) {
  const ParameterSpecs& specs = options_.specs;
  weights_->assign(ranges_.floats.size(), 0);
  state_.assign((dense_planes() - 1) * ranges_.floats.size(), 0);
  pool_->run(blocks().size(), [&](size_t b) {
    const Block& block = blocks()[b];
    const DenseSpec& spec = specs.dense[block.parameter];
    InitialValues(specs.seed, spec.name, spec.initializer)
        .dense(block.element, {weights_->data() + offset_of(block), block.size});
  });
  for (const TableSpec& spec : specs.tables) {
    tables_.emplace_back(spec, specs.seed, plane_count(options_.table_optimizer),
                         ranges_.partitions);
  }
}

const float* Store::dense_plane(size_t plane) const {
  return plane == 0 ? weights_->data() : state_.data() + (plane - 1) * ranges_.floats.size();
}

Store Store::fresh() const {
  Store store(options_, *pool_);
  if (resident_ != nullptr) store.keep_dense_on(*resident_);
  return store;
}

void Store::keep_dense_on(ResidentDense& device) {
  resident_ = &device;
  newer_ = Newer::kHost;
}

void Store::refresh() {
  if (newer_ != Newer::kDevice) return;
  for (size_t plane = 0; plane < dense_planes(); ++plane) {
    resident_->read(plane, {own_plane(plane), ranges_.floats.size()});
  }
  newer_ = Newer::kNeither;
}

float* Store::writable_dense_plane(size_t plane) {
  refresh();
  if (resident_ != nullptr) newer_ = Newer::kHost;
  return own_plane(plane);
}

float* Store::own_plane(size_t plane) {
  if (plane == 0 && !is_sole_owner(weights_)) {
    const auto copy = std::make_shared<Buffer<float>>();
    copy->append(*weights_);
    weights_ = copy;
  }
  return const_cast<float*>(dense_plane(plane));
}

template <typename CountIds>
void Store::cut_pieces(const CountIds& count_ids) {
  pieces_.clear();
  for (size_t t = 0; t < tables_.size(); ++t) {
    const size_t count = count_ids(t);
    for (size_t first = 0; first < count; first += kPieceRows) {
      pieces_.push_back({t, {first, std::min(count, first + kPieceRows)}});
    }
  }
}

Params Store::read(std::span<const Array<Id>> ids, Purpose purpose) {
  Params params;
  if (newer_ == Newer::kHost) {
    for (size_t plane = 0; plane < dense_planes(); ++plane) {
      resident_->write(plane, {dense_plane(plane), ranges_.floats.size()});
    }
    newer_ = Newer::kNeither;
  }
  if (wants_dense(purpose) && resident_ == nullptr) params.dense = Array<float>(weights_);
  const auto floats_of = [&](size_t t) { return ids[t].size() * tables_[t].spec().dim; };
  size_t floats = 0;
  for (size_t t = 0; t < tables_.size(); ++t) floats += round_up(floats_of(t), kAlignedFloats);
  const std::shared_ptr<Buffer<float>> reply = replies_.take();
  reply->clear();
  reply->resize(floats);

  params.rows.reserve(tables_.size());
  for (size_t t = 0, offset = 0; t < tables_.size(); ++t) {
    params.rows.push_back(Array<float>(reply).slice(offset, floats_of(t)));
    offset += round_up(floats_of(t), kAlignedFloats);
    last_reads_[t].ids = purpose == Purpose::kTraining ? ids[t] : Array<Id>();
    last_reads_[t].weights = params.rows[t];
    last_reads_[t].numbers.resize(ids[t].size());
  }
  cut_pieces([&](size_t t) { return ids[t].size(); });
  pool_->run(pieces_.size(), [&](size_t p) {
    const auto& [t, rows] = pieces_[p];
    tables_[t].read({ids[t].data() + rows.first, rows.size()},
                    const_cast<float*>(params.rows[t].data()) + rows.first * tables_[t].spec().dim,
                    &last_reads_[t].numbers[rows.first],
                    purpose == Purpose::kScoring && tables_[t].spec().rows == 0);
  });
  return params;
}

void Store::apply(const GradientView& gradient, const StepCount& count, double scale) {
  if (copy_budget_) copy_budget_->wait_to_start_step();
  const Update for_dense = dense_update(options_.dense_optimizer, count, scale);
  const Update for_tables = table_update(options_.table_optimizer, count, scale);
  if (resident_ != nullptr) {
    resident_->apply(for_dense);
    newer_ = Newer::kDevice;
  }
  pool_->run(tables_.size(), [&](size_t t) {
    const std::span<const Id> ids = gradient.tables[t].ids;
    const Array<Id> read = std::exchange(last_reads_[t].ids, {});
    const bool same = std::equal(ids.begin(), ids.end(), read.begin(), read.end());
    tables_[t].find_or_create(ids, found_rows_[t], same ? last_reads_[t].numbers.data() : nullptr,
                              last_reads_[t].weights.data());
    last_reads_[t].weights = {};
  });
  cut_pieces([&](size_t t) { return found_rows_[t].size(); });

  float* weights = own_plane(0);
  pool_->run(pieces_.size() + (resident_ != nullptr ? 0 : blocks().size()), [&](size_t task) {
    if (task < pieces_.size()) {
      const auto& [t, rows] = pieces_[task];
      const size_t dim = tables_[t].spec().dim;
      update_rows(for_tables, gradient.tables[t].values + rows.first * dim,
                  {found_rows_[t].data() + rows.first, rows.size()}, dim);
    } else {
      const Block& block = blocks()[task - pieces_.size()];
      const size_t offset = offset_of(block);
      update_dense(for_dense, gradient.dense + offset, weights + offset,
                   state_.empty() ? nullptr : state_.data() + offset, ranges_.floats.size(),
                   block.size);
    }
  });
}

uint64_t Store::digest(const GradientView& gradient, uint64_t step) const {
  constexpr size_t kRows = 4;
  uint64_t hash = step;
  const auto add = [&](const float* values, size_t count) {
    hash = key_of(hash) ^ hash_text({reinterpret_cast<const char*>(values), count * sizeof(float)});
  };
  if (!blocks().empty()) {
    const Block& block = blocks()[step % blocks().size()];
    add(gradient.dense + offset_of(block), block.size);
    for (size_t p = 0; p < dense_planes(); ++p) add(dense_plane(p) + offset_of(block), block.size);
  }
  std::vector<float> weights;
  for (size_t t = 0; t < tables_.size(); ++t) {
    hash += tables_[t].rows();
    const auto& [ids, values] = gradient.tables[t];
    const size_t dim = tables_[t].spec().dim;
    const size_t count = std::min(kRows, ids.size());
    const size_t first = key_of(step) % (ids.size() - count + 1);
    weights.resize(count * dim);
    tables_[t].read(ids.subspan(first, count), weights.data());
    add(weights.data(), weights.size());
    add(values + first * dim, weights.size());
  }
  return hash;
}

void Store::assign(const std::string& name, std::span<const float> values) {
  const auto require = [&](size_t count) {
    if (values.size() != count)
      throw Error("{} takes {} values, not {}", name, count, values.size());
  };
  for (const Block& block : blocks()) {
    const DenseSpec& spec = options_.specs.dense[block.parameter];
    if (spec.name != name) continue;
    require(element_count(spec.shape));
    std::copy_n(&values[block.element], block.size, writable_dense_plane(0) + offset_of(block));
  }
  for (Table& table : tables_) {
    const TableSpec& spec = table.spec();
    if (spec.name != name) continue;
    require(spec.rows * spec.dim);
    Buffer<Id> ids;
    for (Id id = 0; id < spec.rows; ++id) {
      if (ranges_.partitions.contains(partition_of(id))) ids.push_back(id);
    }
    Buffer<float*> rows;
    table.find_or_create(ids, rows);
    for (size_t i = 0; i < ids.size(); ++i)
      std::copy_n(&values[ids[i] * spec.dim], spec.dim, rows[i]);
  }
}

}  // namespace oarlock
