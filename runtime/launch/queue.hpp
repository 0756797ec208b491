// One call's work on a stream. Everything here needs the call's context to be current.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/call/view.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

// From sm_90 on, a kernel that follows another of the same call starts early, and waits for that
// one inside. The first starts as usual, so whatever the caller wrote is there for all of them.
class Queue {
 public:
  explicit Queue(CUstream stream) : stream_(stream) {}

  // `arguments` points to the struct that the kernel takes.
  void launch(const LoadedKernel& loaded, std::int64_t blocks, const void* arguments);

  // For helpers that give each warp a row at a time. The rows are counted as a float, since their
  // number can pass any integer's range.
  void launch_over_rows(const Device& device, generator::Pass pass, double rows,
                        const void* arguments) {
    launch_over_rows(Plan(device), pass, rows, arguments);
  }
  void launch_over_rows(const Plan& plan, generator::Pass pass, double rows, const void* arguments);

  // For a contiguous tensor.
  void fill_with_zeros(const View& view);

  // None unless the last work was a kernel.
  [[nodiscard]] std::optional<generator::Pass> last_pass() const { return last_pass_; }

 private:
  CUstream stream_;
  std::optional<generator::Pass> last_pass_;
};

}  // namespace attnjit::runtime
