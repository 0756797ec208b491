#include "runtime/tuner/gpu_timer.hpp"

namespace attnjit::runtime {
namespace {

constexpr std::size_t kFillerBytes = 256 << 20;  // several times any L2

}  // namespace

void require_timing_gpu(std::string_view command) {
  if (emulated_architecture()) {
    throw std::runtime_error(
        fmt::format("{} needs a GPU: the emulator checks results and gives no timings", command));
  }
  if (const std::string reason = why_no_gpu(); !reason.empty()) {
    throw std::runtime_error(
        fmt::format("{} needs a GPU, and none is available ({})", command, reason));
  }
}

GpuTimer::GpuTimer() : driver_(driver()), filler_(kFillerBytes) {
  PFN_cuEventCreate_v2000 create = nullptr;
  driver_.bind(create, "cuEventCreate", 2000);
  driver_.bind(record_, "cuEventRecord", 2000);
  driver_.bind(elapsed_, "cuEventElapsedTime", 2000);
  driver_.bind(destroy_, "cuEventDestroy", 4000);
  driver_.check(create(&start_, 0), "create an event");
  driver_.check(create(&end_, 0), "create an event");
}

GpuTimer::~GpuTimer() {
  destroy_(start_);
  destroy_(end_);
}

double GpuTimer::microseconds(const std::function<void()>& enqueue) {
  driver_.check(driver_.fill(device_address(filler_.data()), 0, kFillerBytes, nullptr), "empty L2");
  driver_.check(record_(start_, nullptr), "record an event");
  enqueue();
  driver_.check(record_(end_, nullptr), "record an event");
  driver_.check(driver_.stream_synchronize(nullptr), "run the attention kernel");
  float milliseconds = 0;
  driver_.check(elapsed_(&milliseconds, start_, end_), "read the time");
  return 1e3 * milliseconds;
}

}  // namespace attnjit::runtime
