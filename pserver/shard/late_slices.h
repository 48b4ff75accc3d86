#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/core/clock.h"

namespace oarlock {

// Finds the slices that keep holding steps up, from what a shard is seen to wait for. A slice is
// overdue once its step has lasted twice as long as a third of the slices took. It is late while
// the time for which it was overdue exceeds a tenth of all recent time, by some margin. So one
// short delay does not count, and neither does a step that is slow for everyone.
//
// It decides nothing about a step. A Server owns it, and calls it on its working thread.
class LateSlices {
 public:
  // `awaited` is the first slice that the shard lacks, and is empty while it waits for none.
  // `held_share` is the share of the step's slices that it has. Only the time between two calls
  // that find it waiting for the same counts, so call this after a wait and before the next
  // message.
  void note(Millis now, uint64_t step, std::optional<size_t> awaited, double held_share);

  std::vector<uint32_t> late() const;

 private:
  Millis noted_{0};
  uint64_t step_ = UINT64_MAX;
  std::optional<size_t> awaited_;
  Millis began_{0};
  std::optional<Millis> due_;
  std::map<size_t, double> overdue_;  // By slice, in milliseconds. It drains as time passes.
};

}  // namespace oarlock
