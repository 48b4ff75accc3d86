#include <capnp/message.h>
#include <capnp/serialize.h>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/vector_math.h"
#include "common/net/codec.h"
#include "wire.capnp.h"

namespace oarlock {
namespace {

unsigned count_of(const auto& list) { return static_cast<unsigned>(list.size()); }

// A visitor that writes a Message's fields into a header, and collects its arrays as the payload.
class Encoder {
 public:
  explicit Encoder(wire::Header::Builder header) : header_(header) {}

  void operator()(const Pull& pull) {
    auto out = header_.initPull();
    out.setStep(pull.step);
    out.setRequest(pull.request);
    if (pull.previous) put(out.initPrevious(), *pull.previous);
    put_all(out.initIds(count_of(pull.ids)), pull.ids);
    out.setPurpose(static_cast<uint8_t>(pull.purpose));
  }

  void operator()(const Params& params) {
    auto out = header_.initParams();
    out.setStep(params.step);
    out.setRequest(params.request);
    put(out.initDense(), params.dense);
    put_all(out.initRows(count_of(params.rows)), params.rows);
  }

  void operator()(const Prefetch& prefetch) {
    auto out = header_.initPrefetch();
    out.setStep(prefetch.step);
    put_all(out.initIds(count_of(prefetch.ids)), prefetch.ids);
  }

  void operator()(const Push& push) { put(header_.initPush(), push); }

  void operator()(const GradientBucket& bucket) {
    auto out = header_.initGradientBucket();
    out.setStep(bucket.step);
    out.setFirstSlice(bucket.slice_range.first);
    out.setEndSlice(bucket.slice_range.end);
    out.setFirst(bucket.first);
    put(out.initValues(), bucket.values);
  }

  void operator()(const Prepared& prepared) {
    auto out = header_.initPrepared();
    out.setStep(prepared.step);
    out.setFinite(prepared.finite);
    out.setSave(prepared.save);
    out.setStop(prepared.stop);
    out.setPublish(prepared.publish);
    out.setCount(prepared.count);
    out.setLoss(prepared.loss);
    out.setDigest(prepared.digest);
    out.setBlockNorms({prepared.block_norms.data(), prepared.block_norms.size()});
    out.setPartitionNorms({prepared.partition_norms.data(), prepared.partition_norms.size()});
    put_all(out.initSurpluses(count_of(prepared.surpluses)), prepared.surpluses);
  }

  void operator()(const StaleStep& stale) {
    auto out = header_.initStaleStep();
    out.setStep(stale.step);
    put(out.initPrevious(), stale.previous);
  }

  void operator()(const Heartbeat& beat) {
    auto out = header_.initHeartbeat();
    out.setHost(beat.host);
    out.setPid(beat.pid);
    out.setEndpoint(beat.endpoint);
    out.setActivity(static_cast<uint8_t>(beat.progress.activity));
    out.setSubject(beat.progress.subject);
    out.setStep(beat.progress.step);
    out.setSamples(beat.progress.server.samples);
    out.setLoss(beat.progress.server.loss);
    out.setRows(beat.progress.server.rows);
    out.setDroppedMessages(beat.progress.server.dropped_messages);
    out.setSince(beat.progress.server.since);
    out.setSnapshot(beat.progress.server.snapshot);
    out.setWriting(beat.progress.server.writing);
    out.setBytes(beat.progress.server.bytes);
    out.setFull(beat.progress.server.full);
    out.setPace(beat.progress.worker.pace);
    out.setFinished(beat.progress.worker.finished);
    out.setGeneration(beat.progress.token.generation);
    out.setReplicaVersion(beat.progress.token.replica_version);
    if (beat.progress.server.halted) put(out.initHalted(), *beat.progress.server.halted);
    out.setLoneLimit(beat.progress.server.lone_limit);
    out.setTablePlace(static_cast<uint8_t>(beat.progress.server.table_place));
    out.setUnreached(
        {beat.progress.worker.unreached.data(), beat.progress.worker.unreached.size()});
    put_all(out.initSaved(count_of(beat.saved)), beat.saved);
    put_all(out.initDeltas(count_of(beat.deltas)), beat.deltas);
    const ServerProgress& server = beat.progress.server;
    out.setDelta(server.delta);
    out.setLateSlices({server.late_slices.data(), server.late_slices.size()});
    put(out.initSpill(), server.spill);
    put_all(out.initTables(count_of(server.tables)), server.tables);
    auto recent = out.initRecent(count_of(server.recent));
    for (unsigned i = 0; const auto& [name, value] : server.recent) {
      recent[i].setName(name);
      recent[i++].setValue(value);
    }
    out.setNumber(beat.number);
    out.setWork(beat.work);
    out.setTurns(beat.turns);
    out.setSignal(beat.signal);
    out.setPlan(beat.plan);
    put(out.initUsage(), beat.usage);
    if (beat.failure) {
      out.setFailure(beat.failure->message);
      out.setBadInput(beat.failure->bad_input);
      out.setOfReplica(beat.failure->of_replica);
    }
  }

  void operator()(const Plan& plan) {
    auto out = header_.initPlan();
    out.setVersion(plan.version);
    out.setGeneration(plan.generation);
    out.setFirstStep(plan.first_step);
    out.setFirstSamples(plan.first_samples);
    out.setReplicas(static_cast<uint32_t>(plan.replicas));
    put_all(out.initServers(count_of(plan.servers)), plan.servers);
    out.setStarted(plan.started);
    out.setReplicaVersion(plan.replica_version);
    out.setTask(plan.task);
    out.setFirstSlice(plan.slices.first);
    out.setEndSlice(plan.slices.end);
    out.setAcknowledged(plan.acknowledged);
    if (plan.save_after) out.initSaveAfter().setNumber(*plan.save_after);
    if (plan.save_at) out.initSaveAt().setNumber(*plan.save_at);
    out.setDirective(static_cast<uint8_t>(plan.directive));
    put(out.initLastDecision(), plan.last_decision);
    out.setAvailable(plan.available);
    out.setPublished(plan.published);
    out.setPublishPeriod(plan.publish_period);
    if (plan.publish_after) out.initPublishAfter().setNumber(*plan.publish_after);
    if (plan.publish_at) out.initPublishAt().setNumber(*plan.publish_at);
  }

  void operator()(const HeartbeatAck& ack) {
    header_.initHeartbeatAck().setNextMillis(static_cast<uint32_t>(ack.next.count()));
  }

  void operator()(const Dismissal& dismissal) {
    auto out = header_.initDismissal();
    out.setFinished(dismissal.finished);
    out.setReason(dismissal.reason);
  }

  void operator()(const SliceAck& ack) {
    auto out = header_.initSliceAck();
    out.setStep(ack.step);
    out.setSlice(ack.slice);
  }

  void operator()(const CaughtUp& caught_up) { header_.initCaughtUp().setNumber(caught_up.step); }

  void operator()(const Command& command) {
    auto out = header_.initCommand();
    out.setNumber(command.number);
    out.setKind(static_cast<uint8_t>(command.kind));
    out.setPath(command.path);
    auto skipped = out.initSkipped(count_of(command.skipped));
    for (unsigned i = 0; i < skipped.size(); ++i) skipped.set(i, command.skipped[i]);
    auto rates = out.initRates(static_cast<unsigned>(command.rates.size()));
    for (unsigned i = 0; const auto& [name, rate] : command.rates) {
      auto each = rates[i++];
      each.setName(name);
      each.setHasLr(rate.lr.has_value());
      each.setLr(rate.lr.value_or(0));
      each.setFrozen(rate.frozen);
    }
  }

  void operator()(const CommandAck& ack) {
    auto out = header_.initCommandAck();
    out.setNumber(ack.number);
    out.setBytes(ack.bytes);
    out.setChecksum(ack.checksum);
  }

  void operator()(const Probe& probe) {
    auto out = header_.initProbe();
    out.setNumber(probe.number);
    out.setStep(probe.step);
    out.setFirstSlice(probe.slices.first);
    out.setEndSlice(probe.slices.end);
    out.setHeld(probe.held);
  }

  void operator()(const ResyncRequest& request) {
    auto out = header_.initResyncRequest();
    out.setSince(request.since);
    if (request.step) out.initStep().setNumber(*request.step);
  }

  void operator()(const ResyncSnapshot& snapshot) {
    auto out = header_.initResyncSnapshot();
    out.setSince(snapshot.since);
    put(out.initPart(), snapshot.part);
    put(out.initPrevious(), snapshot.previous);
  }

  void operator()(const Replay& replay) {
    auto out = header_.initReplay();
    out.setStep(replay.step);
    put_all(out.initPushes(count_of(replay.pushes)), replay.pushes);
    put(out.initDecision(), replay.decision);
  }

  void operator()(const AgentReport& report) {
    auto out = header_.initAgentReport();
    out.setHost(report.host);
    out.setPid(report.pid);
    put_all(out.initExits(count_of(report.exits)), report.exits);
    out.setSignal(report.signal);
    out.setLeaving(report.leaving);
    out.setMemory(report.memory);
  }

  void operator()(const AgentPlan& plan) {
    auto out = header_.initAgentPlan();
    out.setVersion(plan.version);
    put_all(out.initProcesses(count_of(plan.processes)), plan.processes);
    out.setExit(plan.exit.has_value());
    out.setStatus(plan.exit.value_or(0));
    out.setReason(plan.reason);
  }

  void operator()(const NoteRequest& request) {
    auto out = header_.initNoteRequest();
    out.setNumber(request.number);
    out.setKind(static_cast<uint8_t>(request.kind));
    out.setName(request.name);
    put(out.initText(), request.text);
  }

  void operator()(const NoteReply& reply) {
    auto out = header_.initNoteReply();
    out.setNumber(reply.number);
    out.setFound(reply.found);
    put(out.initText(), reply.text);
  }

  Payload& payload() { return payload_; }

 private:
  void put(wire::Push::Builder out, const Push& push) {
    out.setStep(push.step);
    out.setFirstSlice(push.slice_range.first);
    out.setEndSlice(push.slice_range.end);
    out.setLoss(push.totals.loss);
    out.setCount(push.totals.count);
    out.setSamples(push.totals.samples);
    out.setSlices(push.slices);
    out.setBatch(push.batch);
    out.setClip(push.clip);
    out.setSave(push.save);
    put(out.initDense(), push.dense);
    auto ids = out.initIds(count_of(push.tables));
    auto values = out.initValues(count_of(push.tables));
    auto counts = out.initCounts(count_of(push.tables));
    put(out.initUsed(), push.used);
    put(out.initScores(), push.scores);
    for (unsigned t = 0; t < push.tables.size(); ++t) {
      put(counts[t], push.tables[t].counts);
      put(ids[t], push.tables[t].ids);
      put(values[t], push.tables[t].values);
    }
  }

  static void put(wire::SavedPart::Builder out, const SavedPart& part) {
    out.setStep(part.step);
    out.setSamples(part.samples);
    out.setBytes(part.bytes);
    out.setChecksum(part.checksum);
    out.setModelStep(part.model_step);
    out.setWriter(part.writer);
    out.setLast(part.last);
    out.setError(part.error);
    out.setTrainedLoss(part.trained.loss);
    out.setTrainedCount(part.trained.count);
    out.setTrainedSamples(part.trained.samples);
    if (part.base) out.initBase().setNumber(*part.base);
  }

  static void put(wire::DeltaPart::Builder out, const DeltaPart& part) {
    out.setFrom(part.from);
    out.setStep(part.step);
    out.setWriter(part.writer);
    out.setState(static_cast<uint8_t>(part.state));
    out.setChecksum(part.checksum);
  }

  static void put(wire::TableSize::Builder out, const TableSize& size) {
    out.setRows(size.rows);
    out.setBytes(size.bytes);
  }

  static void put(wire::Spill::Builder out, const SpillProgress& spill) {
    out.setRows(spill.rows);
    out.setDiskBytes(spill.disk_bytes);
    out.setMovableBytes(spill.movable_bytes);
    out.setMissRate(spill.miss_rate);
    out.setProblem(spill.problem);
  }

  static void put(wire::Usage::Builder out, const Usage& usage) {
    out.setSeconds({usage.seconds.data(), usage.seconds.size()});
    out.setSamples(usage.samples);
    out.setResidentBytes(usage.resident_bytes);
    out.setSentBytes(usage.sent_bytes);
    out.setReceivedBytes(usage.received_bytes);
  }

  static void put(wire::ExitStatus::Builder out, const ExitStatus& exit_status) {
    out.setRole(static_cast<uint8_t>(exit_status.node.role));
    out.setRank(exit_status.node.rank);
    out.setIncarnation(exit_status.incarnation);
    out.setHow(exit_status.how);
    out.setExited(exit_status.status.has_value());
    out.setStatus(exit_status.status.value_or(0));
    out.setSignal(exit_status.signal);
  }

  static void put(wire::ProcessAssignment::Builder out, const ProcessAssignment& assignment) {
    out.setRole(static_cast<uint8_t>(assignment.node.role));
    out.setRank(assignment.node.rank);
    out.setIncarnation(assignment.incarnation);
    out.setPlace(assignment.place);
    out.setSharers(assignment.sharers);
  }

  static void put(wire::Replica::Builder out, const Replica& replica) {
    out.setState(static_cast<uint8_t>(replica.state));
    out.setEndpoint(replica.endpoint);
    out.setIncarnation(replica.incarnation);
    out.setSince(replica.since);
    out.setSource(replica.source);
  }

  void put(wire::Surplus::Builder out, const Surplus& surplus) {
    out.setRows(surplus.rows);
    put(out.initCandidates(), surplus.candidates);
  }

  static void put(wire::RowAge::Builder out, const RowAge& age) {
    out.setDate(age.date);
    out.setId(age.id);
  }

  void put(wire::CommitDecision::Builder out, const CommitDecision& decision) {
    out.setApply(decision.apply);
    out.setSave(decision.save);
    out.setStop(decision.stop);
    out.setPublish(decision.publish);
    out.setClip(decision.clip);
    out.setLoss(decision.loss);
    put_all(out.initOldestKept(count_of(decision.oldest_kept)), decision.oldest_kept);
  }

  template <typename T>
  void put(wire::Span::Builder out, const Array<T>& array) {
    if constexpr (std::is_same_v<T, float>) {
      // The test is cheap: it stops at the first value that bf16 does not hold.
      if (array.size() > kAlignedFloats && all_bf16(array)) {
        const auto halves = std::make_shared<Buffer<uint16_t>>(array.size());
        to_upper_halves(array, halves->data());
        out.setHalves(true);
        return put(out, Array<uint16_t>(halves));
      }
    }
    out.setOffset(payload_.add({array.owner(), std::as_bytes(std::span(array))}));
    out.setBytes(array.size() * sizeof(T));
  }

  template <typename List, typename Item>
  void put_all(List out, const std::vector<Item>& items) {
    for (unsigned i = 0; i < items.size(); ++i) put(out[i], items[i]);
  }

  wire::Header::Builder header_;
  Payload payload_;
};

}  // namespace

std::vector<Frame> Encoded::frames() const {
  std::vector<Frame> frames = {header};
  payload.cut(frames, limits::kFrameBytes);
  return frames;
}

Encoded encode(const Identity& sender, const FencingToken& token, const Message& message) {
  capnp::MallocMessageBuilder builder;
  auto header = builder.initRoot<wire::Header>();
  header.setProtocol(kProtocol);
  header.setJob(sender.job);
  header.setGeneration(token.generation);
  header.setReplicaVersion(token.replica_version);
  header.setIncarnation(sender.incarnation);
  header.setRole(static_cast<uint8_t>(sender.node.role));
  header.setRank(sender.node.rank);
  Encoder encoder(header);
  std::visit(encoder, message);

  const auto words = std::make_shared<kj::Array<capnp::word>>(capnp::messageToFlatArray(builder));
  Encoded encoded{{words, std::as_bytes(std::span(words->begin(), words->size()))},
                  std::move(encoder.payload())};
  if (encoded.header.size() > limits::kFrameBytes ||
      encoded.header.size() + encoded.payload.size() > limits::kMessageBytes) {
    throw InputError("a message would pass the limit of {} bytes; use more servers or workers",
                     limits::kMessageBytes);
  }
  return encoded;
}

}  // namespace oarlock
