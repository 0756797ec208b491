// Runs a few lines of PTX as a kernel, for tests of single instructions.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <vector>

#include "attnjit/device_buffer.hpp"
#include "runtime/cuda/device.hpp"
#include "tests/emulator/load_ptx.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {

using Words = std::vector<std::uint32_t>;

inline bool lacks_emulated_hopper() {
  const bool runs = runtime::driver().emulated && architecture() == generator::kHopper;
  if (!runs)
    WARN("skipped: these faults need the emulator as sm_90a, and would ruin a GPU's context");
  return !runs;
}

// The body may use the registers a to d and p, and finds these set:
//   words          the address of the words in global memory
//   tile           that of 256 bytes of shared memory
//   thread, block  its indices, with the predicates first_thread and first_block
struct SmallKernel {
  std::string body;
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned cluster = 0;  // its blocks, if the launch has that attribute
  std::string directives{};

  [[nodiscard]] std::string ptx() const {
    return fmt::format(R"(.version 8.3
      .target sm_90a
      .address_size 64
      .visible .entry test(.param .u64 argument) {} {{
        .shared .align 128 .b8 storage[256];
        .reg .b32 a, b, c, d, tile, thread, block;
        .reg .b64 words;
        .reg .pred p, first_thread, first_block;
        ld.param.u64 words, [argument];
        mov.u32 tile, storage;
        mov.u32 thread, %tid.x;
        mov.u32 block, %ctaid.x;
        setp.eq.u32 first_thread, thread, 0;
        setp.eq.u32 first_block, block, 0;
        {}
        ret;
      }})",
                       directives, body);
  }

  // Returns what the kernel makes of the words. Throws std::runtime_error if it faults.
  [[nodiscard]] Words run(Words words) const {
    const runtime::ContextScope context;
    const DeviceBuffer buffer(words.data(), words.size() * sizeof words[0]);
    void* address = buffer.data();
    void* argument = &address;
    CUlaunchAttribute attribute{};
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = {cluster, 1, 1};
    const CUlaunchConfig config{blocks, 1, 1,       threads,    1,
                                1,      0, nullptr, &attribute, cluster > 0 ? 1U : 0U};
    auto* const function = reinterpret_cast<CUfunction>(load_ptx(ptx(), "test"));
    runtime::driver().check(
        runtime::driver().launch_with_attributes(&config, function, &argument, nullptr),
        "run the kernel");
    buffer.copy_to(words.data());
    return words;
  }

  // What goes wrong on 64 zeros.
  [[nodiscard]] std::string fault() const {
    return message_of<std::runtime_error>([&] { static_cast<void>(run(Words(64))); });
  }
};

}  // namespace attnjit::testing
