#include "tests/sim/model.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <set>

#include "common/core/error.h"

namespace oarlock::sim {
namespace {

constexpr size_t kParameters = 3;
constexpr size_t kFloats = kParameters * kAlignedFloats;

const auto kByKey = [](Id a, Id b) { return key_of(a) < key_of(b); };
using Rows = std::map<Id, std::array<float, kDim>, decltype(kByKey)>;

struct Sum {
  void add(const Sum& right) {
    slice_range.end = right.slice_range.end;
    totals += right.totals;
    for (size_t i = 0; i < kFloats; ++i) dense[i] += right.dense[i];
    for (const auto& [id, values] : right.rows) {
      counts[id] += right.counts.at(id);
      const auto [place, fresh] = rows.try_emplace(id, values);
      for (size_t k = 0; k < kDim && !fresh; ++k) place->second[k] += values[k];
    }
  }

  Push to_push(uint64_t step, bool counted) const {
    std::vector<uint32_t> occurrences;
    std::vector<Id> ids;
    std::vector<float> values;
    for (const auto& [id, row] : rows) {
      ids.push_back(id);
      if (counted) occurrences.push_back(counts.at(id));
      values.insert(values.end(), row.begin(), row.end());
    }
    return {step,
            slice_range,
            totals,
            Array(dense),
            {{Array(std::move(ids)), Array(std::move(values)), Array(std::move(occurrences))}}};
  }

  SliceRange slice_range;
  Totals totals;
  std::vector<float> dense = std::vector<float>(kFloats);
  Rows rows;
  std::map<Id, uint32_t> counts;
};

void append_bits(std::vector<uint32_t>& bits, std::span<const float> values) {
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
}

// The rows that a slice changes. Some slices have none.
std::vector<Id> own_ids(const Model& model, uint64_t step, size_t slice) {
  const uint64_t number = step * model.slices + slice;
  if (model.async) return {number};
  std::vector<Id> ids(key_of(model.seed + number) % 4);
  for (size_t i = 0; i < ids.size(); ++i)
    ids[i] = key_of(number * 4 + i) % (model.first_ids + step) << 30;
  return ids;
}

// In asynchronous mode, the rows of the latest step that must be in what this step reads.
std::vector<Id> required_ids(const Model& model, uint64_t step) {
  std::vector<Id> ids;
  for (size_t slice = 0; model.staleness && step > *model.staleness && slice < model.slices;
       ++slice) {
    ids.push_back((step - *model.staleness - 1) * model.slices + slice);
  }
  return ids;
}

Sum slice_sum(const Model& model, uint64_t step, size_t slice, const Array<Id>& ids,
              const ParameterView& parameters) {
  const auto row = [&](Id id) {
    return parameters.tables[0] + (std::find(ids.begin(), ids.end(), id) - ids.begin()) * kDim;
  };
  Sum sum{{slice, slice + 1}, {.count = 1, .samples = 1}};
  if (model.async) {
    for (const Id id : required_ids(model, step)) {
      if (*row(id) != 1) throw Error("step {} read parameters that lack slice number {}", step, id);
    }
    std::fill(sum.dense.begin(), sum.dense.end(), -1);
    sum.rows[own_ids(model, step, slice)[0]] = {-1, -1};
    sum.counts[own_ids(model, step, slice)[0]] = 1;
    return sum;
  }
  // Everything that was read goes into every value.
  auto mix = static_cast<float>(key_of(step * 64 + slice) % 1000) / 100;
  for (size_t i = 0; i < kFloats; ++i) mix += parameters.dense[i];
  for (const Id id : own_ids(model, step, slice)) mix += row(id)[0] - 2 * row(id)[1];
  const auto next = [&] { return mix = std::fmod(mix * 7.3F + 1, 4.0F) - 2; };
  for (float& value : sum.dense) value = next();
  for (const Id id : own_ids(model, step, slice)) {
    sum.rows[id] = {next(), next()};
    ++sum.counts[id];
  }
  sum.totals.loss = next();
  if (step == model.nan_step && slice == model.seed % model.slices) {
    sum.dense[model.seed % kFloats] = NAN;
  }
  return sum;
}

}  // namespace

State State::of(Snapshot& snapshot) {
  const Store& store = snapshot.store();
  State state;
  for (const Block& block : store.blocks()) {
    for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
      append_bits(state.dense[block.parameter],
                  snapshot.dense_plane(plane).subspan(store.offset_of(block), block.size));
    }
  }
  for (size_t table = 0; table < store.all_tables().size(); ++table) {
    const size_t width = store.all_tables()[table].width();
    const auto emit = [&](std::span<const Id> ids, std::span<const float> rows) {
      for (size_t i = 0; i < ids.size(); ++i)
        append_bits(state.rows[ids[i] + table], rows.subspan(i * width, width));
    };
    snapshot.table(table).read(emit, [] {});
  }
  const EarlierWeights& earlier = snapshot.earlier();
  if (earlier.tables.empty()) return state;
  for (const Block& block : store.blocks()) {
    append_bits(state.earlier_dense[block.parameter],
                earlier.dense.slice(store.offset_of(block), block.size));
  }
  const auto& [ids, values, counts] = earlier.tables[0];
  for (size_t i = 0; i < ids.size(); ++i)
    append_bits(state.earlier_rows[ids[i]], values.slice(i * kDim, kDim));
  return state;
}

void State::put_into(Store& store) const {
  for (const Block& block : store.blocks()) {
    for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
      std::memcpy(store.writable_dense_plane(plane) + store.offset_of(block),
                  &dense.at(block.parameter)[plane * block.size], block.size * sizeof(float));
    }
  }
  Buffer<float*> found;
  for (const auto& [place, bits] : rows) {
    const size_t table = store.all_tables().size() > 1 ? place % 2 : 0;
    const Id id = place - table;
    if (!store.ranges().partitions.contains(partition_of(id))) continue;
    store.all_tables()[table].find_or_create({&id, 1}, found);
    std::memcpy(found[0], bits.data(), bits.size() * sizeof(float));
  }
  if (earlier_dense.empty() && earlier_rows.empty()) return;
  std::vector<float> floats(store.ranges().floats.size());
  for (const Block& block : store.blocks()) {
    std::memcpy(&floats[store.offset_of(block)], earlier_dense.at(block.parameter).data(),
                block.size * sizeof(float));
  }
  Sum own;
  for (const auto& [id, bits] : earlier_rows) {
    if (store.ranges().partitions.contains(partition_of(id)))
      std::memcpy(own.rows[id].data(), bits.data(), kDim * sizeof(float));
  }
  store.set_earlier({Array(std::move(floats)), own.to_push(0, false).tables});
}

void State::merge(const State& other) {
  dense.insert(other.dense.begin(), other.dense.end());
  rows.insert(other.rows.begin(), other.rows.end());
  earlier_dense.insert(other.earlier_dense.begin(), other.earlier_dense.end());
  earlier_rows.insert(other.earlier_rows.begin(), other.earlier_rows.end());
}

State State::weights() const {
  State own{dense, rows};
  for (auto& [parameter, bits] : own.dense) bits.resize(kAlignedFloats);
  std::erase_if(own.rows, [](const auto& row) { return row.first % 2 == 1; });
  for (auto& [id, bits] : own.rows) bits.resize(kDim);
  return own;
}

void State::apply(const Delta& delta) {
  for (size_t p = 0; p < kParameters; ++p)
    append_bits(dense[p] = {}, {&delta.dense[p * kAlignedFloats], kAlignedFloats});
  const auto& [ids, values, removed] = delta.tables[0];
  for (size_t i = 0; i < ids.size(); ++i) append_bits(rows[ids[i]] = {}, {&values[i * kDim], kDim});
  for (const Id id : removed) rows.erase(id);
}

uint64_t State::checksum() const {
  uint64_t hash = 0;
  for (const auto* part : {&dense, &rows, &earlier_dense, &earlier_rows}) {
    for (const auto& [key, values] : *part) {
      for (const uint32_t bits : values) hash = key_of(hash + key) ^ bits;
    }
  }
  return hash;
}

ParameterSpecs Model::specs() const {
  const Initializer initial{.spread = async ? 0.0F : 1.0F};
  return {seed,
          {{"a", {kAlignedFloats}, initial},
           {"b", {kAlignedFloats}, initial},
           {"c", {kAlignedFloats}, initial}},
          {{"t", kDim, initial}}};
}

StoreOptions Model::store() const {
  OptimizerOptions optimizer{.lr = 1};
  if (!async) optimizer = {.type = OptimizerType::kAdam, .lr = 0.1, .warmup_steps = 5};
  return {.specs = specs(),
          .dense_optimizer = optimizer,
          .table_optimizer = optimizer,
          .bounds = {bounds},
          .keeps_earlier = delays};
}

std::optional<Rates> Model::rates_at(uint64_t step) const {
  if (rates_every == 0 || step % rates_every != 0) return std::nullopt;
  Rates rates;
  uint64_t draw = key_of(seed + step);
  for (const char* name : {"a", "b", "c", "t"}) {
    if (draw % 3 > 0) rates[name] = {0.01 * static_cast<double>(draw % 7), draw % 3 == 1};
    draw = key_of(draw);
  }
  return rates;
}

Array<Id> Model::ids(uint64_t step, const Range& range) const {
  std::set<Id, decltype(kByKey)> all;
  for (size_t slice = range.first; slice < range.end; ++slice) {
    for (const Id id : own_ids(*this, step, slice)) all.insert(id);
  }
  for (const Id id : required_ids(*this, step)) all.insert(id);
  return Array(std::vector(all.begin(), all.end()));
}

std::vector<Push> Model::gradient(uint64_t step, const Range& range, const Array<Id>& pulled,
                                  const ParameterView& parameters) const {
  std::vector<Sum> open;
  for (size_t slice = range.first; slice < range.end; ++slice) {
    open.push_back(slice_sum(*this, step, slice, pulled, parameters));
    for (; open.size() > 1 &&
           are_siblings(open.end()[-2].slice_range, open.back().slice_range, slices);
         open.pop_back()) {
      open.end()[-2].add(open.back());
    }
  }
  std::vector<Push> pushes;
  pushes.reserve(open.size());
  for (const Sum& sum : open) pushes.push_back(sum.to_push(step, !bounds.admits_all()));
  return pushes;
}

std::vector<State> Model::serial_run() const {
  ThreadPool pool(1);
  Store whole(store(), pool);
  StepSum sum(whole, async ? 1 : slices, pool);
  std::vector<State> states;
  // With a delay each step's parameters are read before the step that precedes it is applied.
  Params ahead = whole.read(std::vector{ids(0, {0, slices})});
  for (uint64_t step = 0;; ++step) {
    Snapshot now(whole);
    states.push_back(State::of(now));
    if (step == steps || step == nan_step) return states;
    if (const std::optional<Rates> rates = rates_at(step)) whole.set_script_rates(*rates);
    for (size_t i = 0; i < (async ? slices : 1); ++i) {
      const Range range = async ? Range{i, i + 1} : Range{0, slices};
      const std::vector pulled = {ids(step, range)};
      const Params params =
          delays ? std::exchange(ahead, whole.read(std::vector{ids(step + 1, range)}))
                 : whole.read(pulled);
      Push push =
          gradient(step, range, pulled[0], {params.dense.data(), {params.rows[0].data()}})[0];
      push.slice_range = {0, range.size()};
      sum.add(std::move(push));
      Prepared prepared = sum.finish(true);
      prepared.surpluses = whole.surpluses(sum.gradient(), step);
      const CommitDecision decision = decide_commit({&prepared, 1}, clip_norm);
      whole.apply(sum.gradient(), step, decision.clip / prepared.count, decision.oldest_kept);
      sum.clear();
    }
  }
}

}  // namespace oarlock::sim
