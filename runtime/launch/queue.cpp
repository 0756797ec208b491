#include "runtime/launch/queue.hpp"

#include <algorithm>
#include <cmath>

#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {

namespace {

bool can_start_early(const generator::Kernel& kernel) {
  constexpr int kFirstToCapture = 12030;  // older drivers cannot put such a launch in a graph
  return kernel.variant.architecture.capability >= 90 && driver().version >= kFirstToCapture;
}

CUresult start(const LoadedKernel& loaded, unsigned blocks, void* arguments, CUstream stream,
               bool is_early) {
  auto* const function = reinterpret_cast<CUfunction>(loaded.handle);
  const unsigned threads = loaded.kernel.threads;
  const unsigned shared_bytes = loaded.kernel.shared_bytes;
  if (!is_early)
    return driver().launch_kernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                                  &arguments, nullptr);
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &overlap, 1};
  return driver().launch_with_attributes(&config, function, &arguments, nullptr);
}

}  // namespace

void Queue::launch(const LoadedKernel& loaded, std::int64_t blocks,
                   std::span<const std::byte> arguments) {
  if (log_ != nullptr) log_->push_back({loaded, blocks, {arguments.begin(), arguments.end()}});
  driver().check(
      start(loaded, blocks * loaded.kernel.cluster_blocks, const_cast<std::byte*>(arguments.data()),
            stream_, last_pass_ && can_start_early(loaded.kernel)),
      "run the attention kernel");
  last_pass_ = loaded.kernel.variant.pass;
}

std::int64_t Queue::blocks_for_rows(const Device& device, double rows) {
  constexpr double kBlocksPerMultiprocessor = 8;
  return static_cast<std::int64_t>(std::min(std::ceil(rows / kernel::kHelperWarps),
                                            kBlocksPerMultiprocessor * device.multiprocessors));
}

void Queue::fill_with_zeros(const View& view) {
  if (view.bytes == 0) return;
  driver().check(driver().fill(device_address(view.data), 0, view.bytes, stream_),
                 "clear an output");
  last_pass_.reset();
}

}  // namespace attnjit::runtime
