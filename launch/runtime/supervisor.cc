#include "launch/runtime/supervisor.h"

// Boost 1.74 uses <utility> without including it.
// clang-format off
#include <utility>
#include <boost/asio/io_context.hpp>
// clang-format on

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <future>

#include "common/core/storage/storage.h"
#include "launch/runtime/posix.h"

namespace oarlock {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

constexpr Millis kTick{50};
// Tools such as `timeout` send one signal twice: to the process, and to its group.
constexpr Millis kSameSignal{1000};

// Wakes the loop when a descriptor that someone else owns turns readable.
class ReadWatch {
 public:
  ReadWatch(asio::io_context& io, int descriptor) : stream_(io, descriptor) {}
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch() { stream_.release(); }

  void arm() {
    if (std::exchange(*armed_, true)) return;
    stream_.async_wait(asio::posix::stream_descriptor::wait_read,
                       [armed = armed_](const error_code&) { *armed = false; });
  }

 private:
  asio::posix::stream_descriptor stream_;
  std::shared_ptr<bool> armed_ = std::make_shared<bool>(false);  // A handler may outlive us.
};

void tell_of(const ExitStatus& exit_status, Coordinator& coordinator) {
  const Identity process{0, exit_status.incarnation, exit_status.node};
  if (exit_status.status == 0) return coordinator.on_script_success(process);
  if (exit_status.status) return coordinator.on_script_failure(process, exit_status.how);
  // A batch scheduler signals every process of a job.
  if (exit_status.signal == SIGTERM)
    return coordinator.on_script_stop(process, SIGTERM, exit_status.how);
  coordinator.on_exit(process, exit_status.how);
}

}  // namespace

struct Supervisor::State {
  void await_signal() {
    signals.async_wait([this](const error_code& error, int number) {
      if (error) return;
      insisted |= signal != 0 && steady_now() - signalled_at >= kSameSignal;
      if (signal == 0) {
        signal = number;
        signalled_at = steady_now();
      }
      await_signal();
    });
  }

  asio::io_context io;
  asio::signal_set signals{io};
  int signal = 0;
  Millis signalled_at{0};
  bool insisted = false;
  bool has_run = false;
  // Once the job runs, the first signal asks for a checkpoint, and that has to be waited for.
  StorageWait storage_wait{[this] {
    io.poll();
    if (has_run ? insisted : signal != 0) throw Interrupted{signal};
  }};
};

Supervisor::Supervisor(bool catch_signals) : state_(std::make_unique<State>()) {
  for (const int number : catch_signals ? stop_signal_numbers() : std::vector<int>())
    state_->signals.add(number);
  state_->await_signal();
}

Supervisor::~Supervisor() {
  if (state_->signal == 0) return;
  // The process is on its way out with its exit status, which one more signal must not replace.
  const sigset_t held = stop_signals();
  pthread_sigmask(SIG_BLOCK, &held, nullptr);
}

void Supervisor::poll() {
  state_->io.poll();
  if (state_->signal != 0) throw Interrupted{state_->signal};
}

void Supervisor::run(Coordinator& coordinator, Cluster& cluster, const Hooks& hooks) {
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go, and the job still checkpoint.
  state_->has_run = true;
  asio::io_context& io = state_->io;
  ReadWatch watch(io, cluster.descriptor());
  Outbox outbox;
  const auto deliver = [&] {
    for (const Outgoing& outgoing : outbox) cluster.send(outgoing);
    outbox.clear();
  };
  bool folder_task_done = false;
  std::future<std::function<void()>> folder_task;  // Last, so that leaving waits for it first.
  Millis next_tick{0};
  const auto turn = [&] {
    if (state_->insisted) {
      if (folder_task.valid() || cluster.in_process()) hooks.quit(state_->signal);
      throw Interrupted{state_->signal};
    }
    if (state_->signal != 0) coordinator.request_stop(state_->signal);
    for (const ProcessAction& action : coordinator.take_actions()) cluster.carry_out(action);
    const std::vector<Envelope> envelopes = cluster.receive();
    for (const Envelope& envelope : envelopes) coordinator.handle(envelope, outbox);
    const bool on_tick = steady_now() >= next_tick;
    if (cluster.signal() != 0) coordinator.request_stop(cluster.signal());
    for (const ExitStatus& exit_status : on_tick ? cluster.reap() : std::vector<ExitStatus>())
      tell_of(exit_status, coordinator);
    for (const NodeId& server : cluster.take_moves()) coordinator.move(server);
    if (std::exchange(folder_task_done, false)) folder_task.get()();
    coordinator.tick(steady_now(), outbox);
    deliver();
    if (on_tick) {
      hooks.report();
      next_tick = steady_now() + kTick;
    }
    if (auto next = coordinator.take_folder_task()) {
      folder_task = std::async(std::launch::async, [&, next = std::move(*next)] {
        std::function<void()> then = hooks.folder_task(next);
        asio::post(io, [&] { folder_task_done = true; });
        return then;
      });
    }
  };
  const auto wait = [&] {
    watch.arm();
    cluster.has_more() ? io.poll()
                       : io.run_one_until(std::chrono::steady_clock::time_point(next_tick));
  };
  for (turn(); !coordinator.over(); turn()) wait();
  if (folder_task.valid() || (coordinator.stalled() && cluster.in_process())) hooks.quit(0);
  hooks.report();
  coordinator.dismiss(outbox);
  deliver();
  for (; coordinator.awaits_scripts(); turn()) wait();
  // After a failure the children are killed, and joined nodes get this one message. A script may
  // first have a traceback to print.
  const bool scripts = coordinator.worker_kind() == WorkerKind::kScript;
  cluster.await_exit(scripts ? Millis(5000) : Millis(coordinator.failure() ? 20 : 2000));
}

}  // namespace oarlock
