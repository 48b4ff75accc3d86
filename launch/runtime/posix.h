#pragma once

#include <csignal>
#include <string>
#include <vector>

namespace oarlock {

// The signals that ask a job to checkpoint and stop. Under nohup, a hang-up does not.
inline std::vector<int> stop_signal_numbers() {
  struct sigaction on_hangup {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler == SIG_IGN) return {SIGINT, SIGTERM};
  return {SIGINT, SIGTERM, SIGHUP};
}

inline sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : stop_signal_numbers()) sigaddset(&signals, number);
  return signals;
}

// A stop signal that is pending, or 0. For a process that blocks the stop signals.
inline int pending_stop_signal() {
  sigset_t pending;
  sigpending(&pending);
  for (const int number : stop_signal_numbers()) {
    if (sigismember(&pending, number) == 1) return number;
  }
  return 0;
}

// A null-terminated argv for exec. It points into `words`.
inline std::vector<char*> argument_vector(const std::vector<std::string>& words) {
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = const_cast<char*>(words[i].c_str());
  return argv;
}

}  // namespace oarlock
