#pragma once

namespace oarlock {

// mpirun kills a task's process group within a second of SIGTERM, too soon for a checkpoint. This
// returns in a child with a group of its own. The calling process stays behind as the task: it
// passes on the signals that stop a job, and exits as the child does. If it is killed, the child
// gets SIGTERM, unless it has had such a signal. Call it before any thread is started.
void leave_stand_in();

}  // namespace oarlock
