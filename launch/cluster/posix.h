#pragma once

#include <csignal>
#include <string>
#include <vector>

namespace oarlock {

// Those that ask a job to checkpoint and stop.
inline sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

// For exec. It points into `words`.
inline std::vector<char*> argument_vector(const std::vector<std::string>& words) {
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = const_cast<char*>(words[i].c_str());
  return argv;
}

}  // namespace oarlock
