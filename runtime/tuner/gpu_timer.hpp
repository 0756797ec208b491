// Times work on the null stream with events.
#pragma once

#include <functional>

#include "attnjit/device_buffer.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

// Throws std::runtime_error, naming the command, on the emulator and where there is no GPU.
void require_timing_gpu(std::string_view command);

// Needs a current context for as long as it lives.
class GpuTimer {
 public:
  GpuTimer();
  GpuTimer(const GpuTimer&) = delete;
  GpuTimer& operator=(const GpuTimer&) = delete;
  ~GpuTimer();

  // Empties L2 first. The GPU is still busy with that while `enqueue` runs, so the host's share
  // of a launch is not counted.
  double microseconds(const std::function<void()>& enqueue);

 private:
  const Driver& driver_;
  PFN_cuEventRecord_v2000 record_ = nullptr;
  PFN_cuEventElapsedTime_v2000 elapsed_ = nullptr;
  PFN_cuEventDestroy_v4000 destroy_ = nullptr;
  DeviceBuffer filler_;
  CUevent start_ = nullptr;
  CUevent end_ = nullptr;
};

}  // namespace attnjit::runtime
