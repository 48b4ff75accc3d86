@0xbe8c1b1b60eb2b9b;
# The header frame of every message. The fields mirror common/protocol/messages.h, which explains
# them. All nodes of a job are of one build, so the schema may change from release to release.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("oarlock::wire");

# An array in the payload, which is the frames after the header joined end to end.
struct Span {
  offset @0 :UInt64;  # A multiple of 64.
  bytes @1 :UInt64;
  halves @2 :Bool;  # Floats, of which only the upper 16 bits are there.
}

struct RowAge {
  date @0 :UInt64;
  id @1 :UInt64;
}

struct Surplus {
  rows @0 :Int64;
  candidates @1 :Span;
}

struct CommitDecision {
  apply @0 :Bool;
  save @1 :Bool;
  stop @2 :Bool;
  clip @3 :Float64;
  loss @4 :Float64;
  oldestKept @5 :List(RowAge);
  publish @6 :Bool;
}

struct Pull {
  step @0 :UInt64;
  request @1 :UInt64;
  previous @2 :CommitDecision;
  ids @3 :List(Span);
  purpose @4 :UInt8;
}

struct Params {
  step @0 :UInt64;
  request @1 :UInt64;
  dense @2 :Span;
  rows @3 :List(Span);
}

struct Prefetch {
  step @0 :UInt64;
  ids @1 :List(Span);
}

struct Push {
  step @0 :UInt64;
  firstSlice @1 :UInt64;
  endSlice @2 :UInt64;
  loss @3 :Float64;
  count @4 :Float64;
  samples @5 :UInt64;
  dense @6 :Span;
  ids @7 :List(Span);
  values @8 :List(Span);
  slices @9 :UInt64;
  batch @10 :UInt64;
  clip @11 :Float64 = 1;
  counts @12 :List(Span);
  used @13 :Span;
  save @14 :Bool;
  scores @15 :Span;
}

struct GradientBucket {
  step @0 :UInt64;
  firstSlice @1 :UInt64;
  endSlice @2 :UInt64;
  first @3 :UInt64;
  values @4 :Span;
}

struct Prepared {
  step @0 :UInt64;
  finite @1 :Bool;
  save @2 :Bool;
  stop @3 :Bool;
  count @4 :Float64;
  blockNorms @5 :List(Float64);
  partitionNorms @6 :List(Float64);
  loss @7 :Float64;
  digest @8 :UInt64;
  surpluses @9 :List(Surplus);
  publish @10 :Bool;
}

struct SliceAck {
  step @0 :UInt64;
  slice @1 :UInt64;
}

struct StaleStep {
  step @0 :UInt64;
  previous @1 :CommitDecision;
}

struct Probe {
  number @0 :UInt64;
  step @1 :UInt64;
  firstSlice @2 :UInt64;
  endSlice @3 :UInt64;
  held @4 :Bool;
}

struct Command {
  number @0 :UInt64;
  kind @1 :UInt8;
  path @2 :Text;
  skipped @3 :List(Text);
  rates @4 :List(Rate);
}

struct Rate {
  name @0 :Text;
  hasLr @1 :Bool;
  lr @2 :Float64;
  frozen @3 :Bool;
}

struct CommandAck {
  number @0 :UInt64;
  bytes @1 :UInt64;
  checksum @2 :UInt64;
}

struct SavedPart {
  step @0 :UInt64;
  samples @1 :UInt64;
  bytes @2 :UInt64;
  checksum @3 :UInt64;
  modelStep @4 :UInt64;
  writer @5 :UInt64;
  last @6 :Bool;
  error @7 :Text;
  trainedLoss @8 :Float64;
  trainedCount @9 :Float64;
  trainedSamples @10 :UInt64;
  base @11 :Step;
}

struct DeltaPart {
  from @0 :UInt64;
  step @1 :UInt64;
  writer @2 :UInt64;
  state @3 :UInt8;
  checksum @4 :UInt64;
}

struct TableSize {
  rows @0 :UInt64;
  bytes @1 :UInt64;
}

struct Metric {
  name @0 :Text;
  value @1 :Float64;
}

# A step number in a struct, so that a field of this type can be null.
struct Step {
  number @0 :UInt64;
}

struct ResyncRequest {
  since @0 :UInt64;
  step @1 :Step;
}

struct ResyncSnapshot {
  since @0 :UInt64;
  part @1 :SavedPart;
  previous @2 :CommitDecision;
}

struct Replay {
  step @0 :UInt64;
  pushes @1 :List(Push);
  decision @2 :CommitDecision;
}

struct Heartbeat {
  host @0 :Text;
  pid @1 :UInt32;
  endpoint @2 :Text;
  activity @3 :UInt8;
  subject @4 :UInt64;
  step @5 :UInt64;
  samples @6 :UInt64;
  loss @7 :Float64;
  rows @8 :UInt64;
  droppedMessages @9 :UInt64;
  saved @10 :List(SavedPart);
  signal @11 :UInt32;
  failure @12 :Text;
  badInput @13 :Bool;
  number @14 :UInt64;
  work @15 :UInt64;
  since @16 :UInt64;
  snapshot @17 :UInt64;
  writing @18 :Bool;
  pace @19 :Float64;
  finished @20 :UInt64;
  generation @21 :UInt64;
  replicaVersion @22 :UInt64;
  ofReplica @23 :Bool;
  turns @24 :UInt64;
  bytes @25 :UInt64;
  full @26 :Bool;
  plan @27 :UInt64;
  usage @28 :Usage;
  halted @29 :CommitDecision;
  loneLimit @30 :UInt64;
  unreached @31 :List(UInt32);
  tablePlace @32 :UInt8;
  delta @33 :UInt64;
  deltas @34 :List(DeltaPart);
  tables @35 :List(TableSize);
  recent @36 :List(Metric);
  spill @37 :Spill;
  lateSlices @38 :List(UInt32);
}

struct Spill {
  rows @0 :UInt64;
  diskBytes @1 :UInt64;
  movableBytes @2 :UInt64;
  missRate @3 :Float64;
  problem @4 :Text;
}

struct Usage {
  seconds @0 :List(Float64);
  samples @1 :UInt64;
  residentBytes @2 :UInt64;
  sentBytes @3 :UInt64;
  receivedBytes @4 :UInt64;
}

struct Replica {
  state @0 :UInt8;
  endpoint @1 :Text;
  incarnation @2 :UInt64;
  since @3 :UInt64;
  source @4 :UInt32;
}

struct Plan {
  version @0 :UInt64;
  servers @1 :List(Replica);
  firstSlice @2 :UInt64;
  endSlice @3 :UInt64;
  acknowledged @4 :UInt64;
  saveAfter @5 :Step;
  saveAt @6 :Step;
  directive @7 :UInt8;
  lastDecision @8 :CommitDecision;
  task @9 :UInt64;
  generation @10 :UInt64;
  firstStep @11 :UInt64;
  firstSamples @12 :UInt64;
  replicas @13 :UInt32;
  started @14 :Bool;
  replicaVersion @15 :UInt64;
  available @16 :UInt64;
  published @17 :UInt64;
  publishPeriod @18 :UInt64;
  publishAfter @19 :Step;
  publishAt @20 :Step;
}

struct HeartbeatAck {
  nextMillis @0 :UInt32;
}

struct Dismissal {
  finished @0 :Bool;
  reason @1 :Text;
}

struct ExitStatus {
  role @0 :UInt8;
  rank @1 :UInt32;
  incarnation @2 :UInt64;
  how @3 :Text;
  exited @4 :Bool;
  status @5 :Int32;
  signal @6 :Int32;
}

struct AgentReport {
  host @0 :Text;
  pid @1 :UInt32;
  exits @2 :List(ExitStatus);
  signal @3 :UInt32;
  leaving @4 :Bool;
  memory @5 :UInt64;
}

struct ProcessAssignment {
  role @0 :UInt8;
  rank @1 :UInt32;
  incarnation @2 :UInt64;
  place @3 :UInt32;
  sharers @4 :UInt32;
}

struct AgentPlan {
  version @0 :UInt64;
  processes @1 :List(ProcessAssignment);
  exit @2 :Bool;
  status @3 :Int32;
  reason @4 :Text;
}

struct NoteRequest {
  number @0 :UInt64;
  kind @1 :UInt8;
  name @2 :Text;
  text @3 :Span;
}

struct NoteReply {
  number @0 :UInt64;
  found @1 :Bool;
  text @2 :Span;
}

struct Header {
  protocol @0 :UInt32;
  job @1 :UInt64;
  generation @2 :UInt64;
  incarnation @3 :UInt64;
  role @4 :UInt8;
  rank @5 :UInt32;
  union {
    pull @6 :Pull;
    params @7 :Params;
    push @8 :Push;
    prepared @9 :Prepared;
    staleStep @10 :StaleStep;
    heartbeat @11 :Heartbeat;
    plan @12 :Plan;
    command @13 :Command;
    commandAck @14 :CommandAck;
    gradientBucket @15 :GradientBucket;
    resyncRequest @16 :ResyncRequest;
    resyncSnapshot @17 :ResyncSnapshot;
    replay @18 :Replay;
    probe @20 :Probe;
    agentReport @21 :AgentReport;
    agentPlan @22 :AgentPlan;
    sliceAck @23 :SliceAck;
    caughtUp @24 :Step;
    heartbeatAck @25 :HeartbeatAck;
    dismissal @26 :Dismissal;
    prefetch @27 :Prefetch;
    noteRequest @28 :NoteRequest;
    noteReply @29 :NoteReply;
  }
  replicaVersion @19 :UInt64;
}
