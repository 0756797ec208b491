#include "runtime/support/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace attnjit::runtime {
namespace {

std::mutex fork_gate;  // keeps new threads out while a fork waits
std::atomic<int> guarded_threads = 0;
thread_local int own_guards = 0;

// The wait has an end, since before glibc 2.36 a guarded thread that registers fork handlers of
// its own, as a library may when it starts, waits for this fork.
void close_gate() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  fork_gate.lock();
  while (guarded_threads > (own_guards > 0 ? 1 : 0) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void open_gate() { fork_gate.unlock(); }

[[maybe_unused]] const int fork_handlers = pthread_atfork(close_gate, open_gate, open_gate);

}  // namespace

ForkGuard::ForkGuard() {
  if (own_guards++ > 0) return;
  const std::lock_guard lock(fork_gate);
  ++guarded_threads;
}

ForkGuard::~ForkGuard() {
  if (--own_guards == 0) --guarded_threads;
}

}  // namespace attnjit::runtime
