#include <capnp/message.h>
#include <capnp/serialize.h>

#include <algorithm>
#include <cstring>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/vector_math.h"
#include "common/net/codec.h"
#include "wire.capnp.h"

namespace oarlock {
namespace {

// Turns a header and its payload into a Message. Cap'n Proto checks lazily and throws, so
// everything is read out before anything is used.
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
      case wire::Header::HEARTBEAT_ACK:
        return HeartbeatAck{
            std::clamp(Millis(in.getHeartbeatAck().getNextMillis()), kShortestBeat, kLongestBeat)};
      case wire::Header::DISMISSAL:
        return Dismissal{in.getDismissal().getFinished(), in.getDismissal().getReason()};
      case wire::Header::SLICE_ACK:
        return SliceAck{in.getSliceAck().getStep(), in.getSliceAck().getSlice()};
      case wire::Header::CAUGHT_UP:
        return CaughtUp{in.getCaughtUp().getNumber()};
      case wire::Header::COMMAND:
        return get(in.getCommand());
      case wire::Header::AGENT_REPORT:
        return get(in.getAgentReport());
      case wire::Header::AGENT_PLAN:
        return get(in.getAgentPlan());
      case wire::Header::PREFETCH:
        return Prefetch{in.getPrefetch().getStep(), arrays<Id>(in.getPrefetch().getIds())};
      case wire::Header::NOTE_REQUEST:
        return get(in.getNoteRequest());
      case wire::Header::NOTE_REPLY:
        return NoteReply{in.getNoteReply().getNumber(), in.getNoteReply().getFound(),
                         array<char>(in.getNoteReply().getText())};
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
    Command command{in.getNumber(), up_to(Command::Kind::kSetRates, in.getKind()), in.getPath()};
    for (const auto name : in.getSkipped()) command.skipped.emplace_back(name);
    for (const auto rate : in.getRates()) {
      command.rates[rate.getName()] = {rate.getHasLr() ? std::optional(rate.getLr()) : std::nullopt,
                                       rate.getFrozen()};
    }
    return command;
  }

  NoteRequest get(wire::NoteRequest::Reader in) const {
    return {in.getNumber(), up_to(NoteRequest::Kind::kRemove, in.getKind()), in.getName(),
            array<char>(in.getText())};
  }

  static CommitDecision get(wire::CommitDecision::Reader in) {
    CommitDecision decision{in.getApply(), in.getSave(), in.getStop(), in.getClip(), in.getLoss()};
    for (const auto age : in.getOldestKept())
      decision.oldest_kept.push_back({age.getDate(), age.getId()});
    decision.publish = in.getPublish();
    return decision;
  }

  Pull get(wire::Pull::Reader in) const {
    return {in.getStep(), in.getRequest(),
            in.hasPrevious() ? std::optional(get(in.getPrevious())) : std::nullopt,
            arrays<Id>(in.getIds()), up_to(Purpose::kEarlier, in.getPurpose())};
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
    push.save = in.getSave();
    push.scores = array<RowScore>(in.getScores());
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
    prepared.publish = in.getPublish();
    prepared.digest = in.getDigest();
    for (const double part : in.getBlockNorms()) prepared.block_norms.push_back(part);
    for (const double part : in.getPartitionNorms()) prepared.partition_norms.push_back(part);
    for (const auto surplus : in.getSurpluses())
      prepared.surpluses.push_back({surplus.getRows(), array<RowAge>(surplus.getCandidates())});
    return prepared;
  }

  static Heartbeat get(wire::Heartbeat::Reader in) {
    Heartbeat beat{
        .host = in.getHost(),
        .pid = in.getPid(),
        .endpoint = in.getEndpoint(),
        .progress = {.activity = up_to(Activity::kNotFinite, in.getActivity()),
                     .subject = in.getSubject(),
                     .step = in.getStep(),
                     .token = {in.getGeneration(), in.getReplicaVersion()},
                     .server = {.samples = in.getSamples(),
                                .loss = in.getLoss(),
                                .rows = in.getRows(),
                                .dropped_messages = in.getDroppedMessages(),
                                .since = in.getSince(),
                                .snapshot = in.getSnapshot(),
                                .writing = in.getWriting(),
                                .bytes = in.getBytes(),
                                .full = in.getFull(),
                                .lone_limit = in.getLoneLimit(),
                                .table_place = up_to(TablePlace::kOutgrewGpu, in.getTablePlace())},
                     .worker = {.pace = in.getPace(), .finished = in.getFinished()}},
        .signal = in.getSignal(),
        .number = in.getNumber(),
        .work = in.getWork(),
        .turns = in.getTurns(),
        .plan = in.getPlan(),
        .usage = get(in.getUsage())};
    if (in.hasHalted()) beat.progress.server.halted = get(in.getHalted());
    for (const uint32_t rank : in.getUnreached()) beat.progress.worker.unreached.push_back(rank);
    for (const auto part : in.getSaved()) beat.saved.push_back(get(part));
    for (const auto part : in.getDeltas()) {
      beat.deltas.push_back({part.getFrom(), part.getStep(), part.getWriter(),
                             up_to(DeltaPart::State::kWritten, part.getState()),
                             part.getChecksum()});
    }
    ServerProgress& server = beat.progress.server;
    server.delta = in.getDelta();
    for (const uint32_t slice : in.getLateSlices()) server.late_slices.push_back(slice);
    const auto spill = in.getSpill();
    server.spill = {spill.getRows(), spill.getDiskBytes(), spill.getMovableBytes(),
                    spill.getMissRate(), spill.getProblem()};
    for (const auto size : in.getTables())
      server.tables.push_back({size.getRows(), size.getBytes()});
    for (const auto metric : in.getRecent()) server.recent[metric.getName()] = metric.getValue();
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
    return {.step = in.getStep(),
            .samples = in.getSamples(),
            .bytes = in.getBytes(),
            .checksum = in.getChecksum(),
            .model_step = in.getModelStep(),
            .writer = in.getWriter(),
            .last = in.getLast(),
            .error = in.getError(),
            .trained = {in.getTrainedLoss(), in.getTrainedCount(), in.getTrainedSamples()},
            .base = in.hasBase() ? std::optional(in.getBase().getNumber()) : std::nullopt};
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
              .directive = up_to(Directive::kHalt, in.getDirective()),
              .last_decision = get(in.getLastDecision()),
              .available = in.getAvailable(),
              .published = in.getPublished(),
              .publish_period = in.getPublishPeriod()};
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
    if (in.hasPublishAfter()) plan.publish_after = in.getPublishAfter().getNumber();
    if (in.hasPublishAt()) plan.publish_at = in.getPublishAt().getNumber();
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
  mutable size_t widened_ = 0;  // The bytes of bf16 that have been widened to floats so far.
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
