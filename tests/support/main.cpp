// Kernels run on the GPU if there is one, and otherwise on the emulator.

#define CATCH_CONFIG_RUNNER
#include "runtime/cuda/driver.hpp"
#include "runtime/support/process.hpp"
#include "tests/support/catch.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  using namespace attnjit::runtime;
  if (environment("ATTNJIT_EMULATE").empty() && !why_no_gpu().empty()) {
    setenv("ATTNJIT_EMULATE", "sm_90a", 1);
  }
  setenv("ATTNJIT_CACHE_DIR", (own_directory() / "test-cache").c_str(), 0);
  setenv("ATTNJIT_TUNING", "/dev/null", 1);
  return Catch::Session().run(argc, argv);
}
