// One call's work on a stream. Everything here needs the call's context to be current.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/call/view.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

struct LoggedLaunch {
  const LoadedKernel& loaded;
  std::int64_t blocks;
  std::vector<std::byte> arguments;
};

// From sm_90 on, a kernel that follows another of the same call starts early, and waits for that
// one inside. The first starts as usual, so whatever the caller wrote is there for all of them.
class Queue {
 public:
  // `log`, if given, gets a copy of each launch.
  explicit Queue(CUstream stream, std::vector<LoggedLaunch>* log = nullptr)
      : stream_(stream), log_(log) {}

  // `arguments` points to the struct that the kernel takes.
  template <class Arguments>
  void launch(const LoadedKernel& loaded, std::int64_t blocks, const Arguments* arguments) {
    launch(loaded, blocks, std::as_bytes(std::span(arguments, 1)));
  }
  void launch(const LoadedKernel& loaded, std::int64_t blocks,
              std::span<const std::byte> arguments);

  // For helpers that give each warp a row at a time. The rows are counted as a float, since their
  // number can pass any integer's range.
  template <class Arguments>
  void launch_over_rows(const Device& device, generator::Pass pass, double rows,
                        const Arguments* arguments) {
    if (rows > 0) launch(Plan(device).kernel(pass), blocks_for_rows(device, rows), arguments);
  }

  // For a contiguous tensor.
  void fill_with_zeros(const View& view);

  // None unless the last work was a kernel.
  [[nodiscard]] std::optional<generator::Pass> last_pass() const { return last_pass_; }

 private:
  static std::int64_t blocks_for_rows(const Device& device, double rows);

  CUstream stream_;
  std::vector<LoggedLaunch>* log_;
  std::optional<generator::Pass> last_pass_;
};

}  // namespace attnjit::runtime
