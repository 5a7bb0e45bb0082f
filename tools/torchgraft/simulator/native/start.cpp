// The device starts at its first use. As with a real runtime, that does not survive a fork.
#include <pthread.h>

#include "sim.h"

namespace sim {
namespace {

// The numbers are shared with devices.py.
enum class Runtime { NotStarted = 0, Started = 1, Forked = 2 };

std::atomic<Runtime> runtime{Runtime::NotStarted};

void note_fork() {
  if (runtime == Runtime::Started) runtime = Runtime::Forked;
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, &note_fork);

bool try_to_start() {
  auto state = runtime.load(std::memory_order_relaxed);
  if (state == Runtime::NotStarted) runtime = Runtime::Started;
  return state != Runtime::Forked;
}

}  // namespace

void start_device() {
  TORCH_CHECK(try_to_start(),
              "Cannot re-initialize NPU in forked subprocess. To use NPU with multiprocessing, "
              "you must use the 'spawn' start method");
}

SIM_EXPORT int sim_start() { return try_to_start(); }
SIM_EXPORT int sim_runtime_state() { return static_cast<int>(runtime.load()); }
SIM_EXPORT void sim_survive_fork() {
  if (runtime == Runtime::Forked) runtime = Runtime::Started;
}

}  // namespace sim
