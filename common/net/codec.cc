#include "common/net/codec.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <cstring>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/vector_math.h"
#include "wire.capnp.h"

namespace oarlock {
namespace {

constexpr uint32_t kProtocol = 1;

unsigned count_of(const auto& list) { return static_cast<unsigned>(list.size()); }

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
    out.setCount(prepared.count);
    out.setLoss(prepared.loss);
    out.setDigest(prepared.digest);
    out.setSlice(prepared.slice);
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
    out.setSamples(beat.progress.samples);
    out.setLoss(beat.progress.loss);
    out.setRows(beat.progress.rows);
    out.setDroppedMessages(beat.progress.dropped_messages);
    out.setSince(beat.progress.since);
    out.setSnapshot(beat.progress.snapshot);
    out.setWriting(beat.progress.writing);
    out.setBytes(beat.progress.bytes);
    out.setFull(beat.progress.full);
    out.setPace(beat.progress.pace);
    out.setFinished(beat.progress.finished);
    out.setGeneration(beat.progress.token.generation);
    out.setReplicaVersion(beat.progress.token.replica_version);
    if (beat.progress.halted) put(out.initHalted(), *beat.progress.halted);
    out.setRoom(beat.progress.room);
    out.setUnreached({beat.progress.unreached.data(), beat.progress.unreached.size()});
    put_all(out.initSaved(count_of(beat.saved)), beat.saved);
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
    out.setRefusal(plan.refusal);
    out.setFirstSlice(plan.slices.first);
    out.setEndSlice(plan.slices.end);
    out.setAcknowledged(plan.acknowledged);
    if (plan.save_after) out.initSaveAfter().setNumber(*plan.save_after);
    if (plan.save_at) out.initSaveAt().setNumber(*plan.save_at);
    out.setStop(plan.stop);
    out.setExit(plan.exit);
    out.setFinish(plan.finish);
    out.setHold(plan.hold);
    out.setHalt(plan.halt);
    put(out.initLastDecision(), plan.last_decision);
    out.setBeat(static_cast<uint32_t>(plan.beat.count()));
  }

  void operator()(const Command& command) {
    auto out = header_.initCommand();
    out.setNumber(command.number);
    out.setKind(static_cast<uint8_t>(command.kind));
    out.setPath(command.path);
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
    put(out.initDense(), push.dense);
    auto ids = out.initIds(count_of(push.tables));
    auto values = out.initValues(count_of(push.tables));
    auto counts = out.initCounts(count_of(push.tables));
    put(out.initUsed(), push.used);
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
    out.setClip(decision.clip);
    out.setLoss(decision.loss);
    put_all(out.initOldestKept(count_of(decision.oldest_kept)), decision.oldest_kept);
  }

  template <typename T>
  void put(wire::Span::Builder out, const Array<T>& array) {
    if constexpr (std::is_same_v<T, float>) {
      // Ordinary values end the search at once.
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

// Cap'n Proto checks lazily and throws, so everything is read out before anything is used.
class Decoder {
 public:
  Decoder(Frame head, Frame rest) : head_(std::move(head)), rest_(std::move(rest)) {}

  Message message(wire::Header::Reader in) const {
    switch (in.which()) {
      case wire::Header::PULL:
        return get(in.getPull());
      case wire::Header::PARAMS:
        return get(in.getParams());
      case wire::Header::PUSH:
        return get(in.getPush());
      case wire::Header::GRADIENT_BUCKET:
        return get(in.getGradientBucket());
      case wire::Header::PROBE:
        return get(in.getProbe());
      case wire::Header::RESYNC_REQUEST:
        return get(in.getResyncRequest());
      case wire::Header::RESYNC_SNAPSHOT:
        return get(in.getResyncSnapshot());
      case wire::Header::REPLAY:
        return get(in.getReplay());
      case wire::Header::PREPARED:
        return get(in.getPrepared());
      case wire::Header::STALE_STEP:
        return StaleStep{in.getStaleStep().getStep(), get(in.getStaleStep().getPrevious())};
      case wire::Header::HEARTBEAT:
        return get(in.getHeartbeat());
      case wire::Header::PLAN:
        return get(in.getPlan());
      case wire::Header::COMMAND:
        return get(in.getCommand());
      case wire::Header::AGENT_REPORT:
        return get(in.getAgentReport());
      case wire::Header::AGENT_PLAN:
        return get(in.getAgentPlan());
      case wire::Header::COMMAND_ACK:
        return CommandAck{in.getCommandAck().getNumber(), in.getCommandAck().getBytes(),
                          in.getCommandAck().getChecksum()};
    }
    throw Error("unknown kind of message");
  }

 private:
  template <typename Enum>
  static Enum up_to(Enum last, uint8_t value) {
    if (value > static_cast<uint8_t>(last)) throw Error("unknown enumerant");
    return static_cast<Enum>(value);
  }

  static Command get(wire::Command::Reader in) {
    return {in.getNumber(), up_to(Command::Kind::kRestoreWeights, in.getKind()), in.getPath()};
  }

  static CommitDecision get(wire::CommitDecision::Reader in) {
    CommitDecision decision{in.getApply(), in.getSave(), in.getStop(), in.getClip(), in.getLoss()};
    for (const auto age : in.getOldestKept())
      decision.oldest_kept.push_back({age.getDate(), age.getId()});
    return decision;
  }

  Pull get(wire::Pull::Reader in) const {
    return {in.getStep(), in.getRequest(),
            in.hasPrevious() ? std::optional(get(in.getPrevious())) : std::nullopt,
            arrays<Id>(in.getIds()), up_to(Purpose::kScoringRows, in.getPurpose())};
  }

  Params get(wire::Params::Reader in) const {
    return {in.getStep(), in.getRequest(), array<float>(in.getDense()),
            arrays<float>(in.getRows())};
  }

  Push get(wire::Push::Reader in) const {
    Push push{in.getStep(),
              {in.getFirstSlice(), in.getEndSlice()},
              {in.getLoss(), in.getCount(), in.getSamples()},
              array<float>(in.getDense())};
    push.slices = in.getSlices();
    push.batch = in.getBatch();
    push.clip = in.getClip();
    const auto ids = in.getIds();
    const auto values = in.getValues();
    const auto counts = in.getCounts();
    if (ids.size() != values.size() || ids.size() != counts.size()) throw Error("uneven tables");
    push.used = array<uint8_t>(in.getUsed());
    for (unsigned t = 0; t < ids.size(); ++t) {
      push.tables.push_back(
          {array<Id>(ids[t]), array<float>(values[t]), array<uint32_t>(counts[t])});
    }
    return push;
  }

  GradientBucket get(wire::GradientBucket::Reader in) const {
    return {in.getStep(),
            {in.getFirstSlice(), in.getEndSlice()},
            in.getFirst(),
            array<float>(in.getValues())};
  }

  Prepared get(wire::Prepared::Reader in) const {
    Prepared prepared{in.getStep(), in.getFinite(), in.getSave(), in.getStop(), in.getCount()};
    prepared.loss = in.getLoss();
    prepared.digest = in.getDigest();
    prepared.slice = in.getSlice();
    for (const double part : in.getBlockNorms()) prepared.block_norms.push_back(part);
    for (const double part : in.getPartitionNorms()) prepared.partition_norms.push_back(part);
    for (const auto surplus : in.getSurpluses())
      prepared.surpluses.push_back({surplus.getRows(), array<RowAge>(surplus.getCandidates())});
    return prepared;
  }

  static Heartbeat get(wire::Heartbeat::Reader in) {
    Heartbeat beat{.host = in.getHost(),
                   .pid = in.getPid(),
                   .endpoint = in.getEndpoint(),
                   .progress = {up_to(Activity::kNotFinite, in.getActivity()),
                                in.getSubject(),
                                in.getStep(),
                                in.getSamples(),
                                in.getLoss(),
                                in.getRows(),
                                in.getDroppedMessages(),
                                in.getSince(),
                                in.getSnapshot(),
                                in.getWriting(),
                                in.getBytes(),
                                in.getFull(),
                                in.getPace(),
                                in.getFinished(),
                                {in.getGeneration(), in.getReplicaVersion()}},
                   .signal = in.getSignal(),
                   .number = in.getNumber(),
                   .work = in.getWork(),
                   .turns = in.getTurns(),
                   .plan = in.getPlan(),
                   .usage = get(in.getUsage())};
    if (in.hasHalted()) beat.progress.halted = get(in.getHalted());
    beat.progress.room = in.getRoom();
    for (const uint32_t rank : in.getUnreached()) beat.progress.unreached.push_back(rank);
    for (const auto part : in.getSaved()) beat.saved.push_back(get(part));
    if (in.hasFailure())
      beat.failure = Failure{in.getFailure(), in.getBadInput(), in.getOfReplica()};
    return beat;
  }

  static Usage get(wire::Usage::Reader in) {
    Usage usage{
        {}, in.getSamples(), in.getResidentBytes(), in.getSentBytes(), in.getReceivedBytes()};
    const auto seconds = in.getSeconds();
    if (seconds.size() != usage.seconds.size()) throw Error("other phases");
    for (unsigned i = 0; i < seconds.size(); ++i) usage.seconds[i] = seconds[i];
    return usage;
  }

  static NodeId node_of(const auto& in) {
    return {up_to(Role::kWorker, in.getRole()), in.getRank()};
  }

  static AgentReport get(wire::AgentReport::Reader in) {
    AgentReport report{in.getHost(),   in.getPid(),     {},
                       in.getSignal(), in.getLeaving(), in.getMemory()};
    for (const auto each : in.getExits()) {
      report.exits.push_back({node_of(each), each.getIncarnation(), each.getHow(),
                              each.getExited() ? std::optional(each.getStatus()) : std::nullopt,
                              each.getSignal()});
    }
    return report;
  }

  static AgentPlan get(wire::AgentPlan::Reader in) {
    AgentPlan plan{in.getVersion(),
                   {},
                   in.getExit() ? std::optional(in.getStatus()) : std::nullopt,
                   in.getReason()};
    for (const auto each : in.getProcesses()) {
      plan.processes.push_back(
          {node_of(each), each.getIncarnation(), each.getPlace(), each.getSharers()});
    }
    return plan;
  }

  static SavedPart get(wire::SavedPart::Reader in) {
    return {in.getStep(),
            in.getSamples(),
            in.getBytes(),
            in.getChecksum(),
            in.getModelStep(),
            in.getWriter(),
            in.getLast(),
            in.getError(),
            {in.getTrainedLoss(), in.getTrainedCount(), in.getTrainedSamples()}};
  }

  static Probe get(wire::Probe::Reader in) {
    return {in.getNumber(), in.getStep(), {in.getFirstSlice(), in.getEndSlice()}, in.getHeld()};
  }

  static ResyncRequest get(wire::ResyncRequest::Reader in) {
    return {in.getSince(), in.hasStep() ? std::optional(in.getStep().getNumber()) : std::nullopt};
  }

  static ResyncSnapshot get(wire::ResyncSnapshot::Reader in) {
    return {in.getSince(), get(in.getPart()), get(in.getPrevious())};
  }

  Replay get(wire::Replay::Reader in) const {
    Replay replay{in.getStep(), {}, get(in.getDecision())};
    for (const auto push : in.getPushes()) replay.pushes.push_back(get(push));
    return replay;
  }

  static Plan get(wire::Plan::Reader in) {
    Plan plan{.version = in.getVersion(),
              .generation = in.getGeneration(),
              .first_step = in.getFirstStep(),
              .first_samples = in.getFirstSamples(),
              .replicas = in.getReplicas(),
              .started = in.getStarted(),
              .replica_version = in.getReplicaVersion(),
              .slices = {in.getFirstSlice(), in.getEndSlice()},
              .task = in.getTask(),
              .acknowledged = in.getAcknowledged(),
              .stop = in.getStop(),
              .exit = in.getExit(),
              .finish = in.getFinish(),
              .refusal = in.getRefusal(),
              .hold = in.getHold(),
              .beat = Millis(in.getBeat()),
              .halt = in.getHalt(),
              .last_decision = get(in.getLastDecision())};
    const auto servers = in.getServers();
    if (plan.replicas == 0 || servers.size() % plan.replicas != 0) throw Error("uneven replicas");
    for (const auto replica : servers) {
      if (replica.getSource() >= servers.size()) throw Error("an unknown source");
      plan.servers.push_back({up_to(Replica::State::kInSync, replica.getState()),
                              replica.getEndpoint(), replica.getIncarnation(), replica.getSince(),
                              replica.getSource()});
    }
    if (in.hasSaveAfter()) plan.save_after = in.getSaveAfter().getNumber();
    if (in.hasSaveAt()) plan.save_at = in.getSaveAt().getNumber();
    return plan;
  }

  template <typename T>
  Array<T> array(wire::Span::Reader in) const {
    if constexpr (std::is_same_v<T, float>) {
      if (in.getHalves()) return widened(array<uint16_t>(in));
    }
    const bool early = in.getOffset() < head_.size();
    const Frame& part = early ? head_ : rest_;
    const uint64_t offset = in.getOffset() - (early ? 0 : head_.size());
    const uint64_t bytes = in.getBytes();
    // The padding must be there too, or a few missing bytes would shift the arrays unnoticed.
    if (offset > part.size() || bytes > (part.size() - offset) / kAlignment * kAlignment ||
        offset % kAlignment != 0 || bytes % sizeof(T) != 0) {
      throw Error("an array lies outside the payload");
    }
    return {part.owner(), {reinterpret_cast<const T*>(part.data() + offset), bytes / sizeof(T)}};
  }

  template <typename T>
  std::vector<Array<T>> arrays(capnp::List<wire::Span>::Reader in) const {
    std::vector<Array<T>> result;
    for (const auto span : in) result.push_back(array<T>(span));
    return result;
  }

  Array<float> widened(const Array<uint16_t>& halves) const {
    // Arrays that overlap could ask for any amount of memory.
    widened_ += halves.size() * sizeof(uint16_t);
    if (widened_ > head_.size() + rest_.size()) throw Error("arrays overlap");
    const auto floats = std::make_shared<Buffer<float>>(halves.size());
    from_upper_halves(halves, floats->data());
    return Array<float>(floats);
  }

  Frame head_;
  Frame rest_;
  mutable size_t widened_ = 0;  // Bytes of those.
};

bool within_limits(std::span<const std::span<const std::byte>> frames) {
  size_t total = 0;
  for (const auto& frame : frames) {
    if (frame.size() > limits::kFrameBytes) return false;
    total += frame.size();
  }
  return total <= limits::kMessageBytes;
}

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

std::optional<Envelope> decode(std::span<const std::span<const std::byte>> frames,
                               ObjectPool<Buffer<std::byte>>& buffers) {
  if (frames.empty() || !within_limits(frames)) return std::nullopt;
  return decode(frames[0], {}, join_frames(frames.subspan(1), buffers));
}

std::optional<Envelope> decode(std::span<const std::byte> header_bytes, Frame head, Frame rest) {
  if (header_bytes.empty() || header_bytes.size() % sizeof(capnp::word) != 0) return std::nullopt;
  auto words = kj::heapArray<capnp::word>(header_bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), header_bytes.data(), header_bytes.size());
  try {
    // Each part is read once, so a header that takes much more reading than its size is hostile.
    capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 4 * words.size() + 64});
    const auto header = reader.getRoot<wire::Header>();
    if (header.getProtocol() != kProtocol ||
        header.getRole() > static_cast<uint8_t>(Role::kWorker)) {
      return std::nullopt;
    }
    const Identity sender{header.getJob(),
                          header.getIncarnation(),
                          {static_cast<Role>(header.getRole()), header.getRank()}};
    return Envelope{sender,
                    {header.getGeneration(), header.getReplicaVersion()},
                    Decoder(std::move(head), std::move(rest)).message(header)};
  } catch (const kj::Exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace oarlock
