// The emulator must catch what hardware forgives. Most tests plant one fault in the real kernel.

#include <cmath>

#include "runtime/launch/forward.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/emulator/load_ptx.hpp"
#include "tests/emulator/small_kernel.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tools/emulator/numbers.hpp"

namespace attnjit::testing {
namespace {

using runtime::driver;

// What goes wrong when `original` in the kernel's source becomes `replacement`; empty if nothing.
std::string outcome_of_change(const std::string& original, const std::string& replacement,
                              std::string_view family = "hopper") {
  const auto inputs = Case{.queries = 150, .heads = 3, .scale = -0.1F}.inputs();
  reference::StagedCall staged(inputs);
  const runtime::Shape shape(staged.call);
  const runtime::ContextScope context;

  generator::Kernel kernel =
      generator::generate(variant_of(shape, generator::kHopper), 0,
                          {family, "block_n=32,stages=2,tile_in_registers=0"});
  const std::size_t at = kernel.source.rfind(original);
  REQUIRE(at != std::string::npos);
  kernel.source.replace(at, original.size(), replacement);
  const runtime::Image image = fetch_image(kernel, runtime::Format::ptx);
  const runtime::LoadedKernel loaded{kernel, image,
                                     load_ptx(image.compilation.image, kernel.entry_point)};
  driver().kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                kernel.shared_bytes, loaded.handle, 0);
  try {
    runtime::Queue queue(nullptr);
    const runtime::ForwardScratch scratch(shape, nullptr);
    runtime::Progress progress;
    runtime::launcher_of(family).forward(loaded, {runtime::Plan(runtime::device(0)),
                                                  {staged.call, shape},
                                                  shape,
                                                  scratch.tiles,
                                                  scratch.families,
                                                  scratch.parts,
                                                  queue,
                                                  progress});
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  const std::string fault = reference::compare(inputs, staged.outputs()).fault;
  return fault.empty() ? "" : "wrong result: " + fault;
}

TEST_CASE("the kernel that the faults are planted in is right", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  for (const char* const family : {"hopper", "portable"})
    CHECK(outcome_of_change("#line", "#line", family).empty());
}

TEST_CASE("an out-of-bounds or misaligned access is reported with its place", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(outcome_of_change("u32(row) < u32(span.slots)", "u32(row) <= u32(span.slots)"),
             contains("out-of-bounds") && contains("global memory") && contains("output.cuh:"));
  CHECK_THAT(
      outcome_of_change("warp * EpilogueBuffer::kBytes", "(warp + 1) * EpilogueBuffer::kBytes"),
      contains("out-of-bounds") && contains("shared memory") && contains("warp 11"));
  CHECK_THAT(outcome_of_change("own % across * 16", "own % across * 8"), contains("misaligned"));
}

TEST_CASE("a missing wait is caught", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  SECTION("for a product") {
    CHECK_THAT(outcome_of_change("ptx::wgmma_wait<1>();", ""), contains("wrong result"));
  }
  SECTION("for a copy") {
    CHECK_THAT(outcome_of_change("values_.wait();", ""), contains("still waits for 4096 bytes"));
  }
  SECTION("for a copy, until after its tile is used") {
    CHECK_THAT(outcome_of_change(
                   "queries_.wait();",
                   "queries_.tile().qk().template multiply<Config::kType>(-1, 8 + warp_ / 4);"
                   "queries_.wait(); return;"),
               contains("wrong result"));
  }
  SECTION("for a product, before its tile is released") {
    CHECK_THAT(outcome_of_change("wait_for_output();\n      values_.release();",
                                 "values_.release(); wait_for_output();"),
               contains("wrong result"));
  }
}

TEST_CASE("a missing wait or barrier around cp.async is caught", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  for (const char* const line : {"ptx::wait_for_copies<(kStages > 1 ? kStages - 2 : 0)>();",
                                 "__syncthreads();  // everybody's copies have landed"}) {
    CHECK_THAT(outcome_of_change(line, "//", "portable"), contains("wrong result"));
  }
}

TEST_CASE("a missing proxy fence is caught", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(outcome_of_change("ptx::fence_async_proxy();\n    ptx::named", "ptx::named"),
             contains("no fence.proxy.async"));
}

TEST_CASE("a deadlock is reported with every warp's place", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(outcome_of_change("reading_warps);", "reading_warps + 1);"),
             contains("deadlock") && contains("mbarrier.try_wait") && contains("producer.cuh:") &&
                 contains("forward.cuh:"));
  CHECK_THAT(outcome_of_change("if (group == kGroups - 1) pass_turn();", ""),
             contains("deadlock") && contains("bar.sync") && contains("ping_pong.cuh:"));
  CHECK_THAT(outcome_of_change("kConsumerRegisters = 240", "kConsumerRegisters = 248"),
             contains("deadlock") && contains("setmaxnreg"));
}

std::string ptx_kernel(const std::string& body, const std::string& target = "sm_90a") {
  return ".version 8.0\n.target " + target + "\n.address_size 64\n.visible .entry test() {\n" +
         ".reg .b32 a;\n" + body + "\n}";
}

TEST_CASE("what the emulator does not model is an error", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THROWS_WITH(load_ptx(ptx_kernel("fns.b32 a, a, a, a;"), "test"),
                    contains("unknown instruction fns.b32 at PTX line 6"));
  CHECK_THROWS_WITH(load_ptx(ptx_kernel("add.sat.s32 a, a, a;"), "test"),
                    contains("unknown instruction"));
  CHECK_THROWS_WITH(load_ptx(ptx_kernel("bra NOWHERE;"), "test"), contains("NOWHERE"));
  CHECK_THROWS_WITH(load_ptx(ptx_kernel("wgmma.fence.sync.aligned;", "sm_90"), "test"),
                    contains("needs sm_90a"));
  CHECK_THROWS_WITH(load_ptx(ptx_kernel("", "sm_100"), "test"), contains("does not run on sm_90"));
}

TEST_CASE("launches and tensor maps are held to the driver's limits", "[emulator]") {
  const runtime::ContextScope context;
  CUkernel kernel = load_ptx(ptx_kernel("ret;"), "test");
  const auto launch = [&](unsigned grid_y, unsigned threads, unsigned shared_bytes) {
    return driver().launch_kernel(reinterpret_cast<CUfunction>(kernel), 1, grid_y, 1, threads, 1, 1,
                                  shared_bytes, nullptr, nullptr, nullptr);
  };
  CHECK(launch(9, 1024, 48 << 10) == CUDA_SUCCESS);
  CHECK(launch(65536, 32, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch(1, 1025, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch(1, 32, 49 << 10) == CUDA_ERROR_INVALID_VALUE);
  CHECK(driver().kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 228 << 10,
                                      kernel, 0) == CUDA_ERROR_INVALID_VALUE);

  const DeviceBuffer memory(4096);
  const auto encode = [&](cuuint64_t rows, cuuint64_t stride, std::array<cuuint32_t, 2> box) {
    CUtensorMap map;
    const std::array<cuuint64_t, 2> sizes{64, rows};
    const std::array<cuuint32_t, 2> steps{1, 1};
    return driver().tensor_map_encode_tiled(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, memory.data(), sizes.data(), &stride, box.data(),
        steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CHECK(encode(8, 128, {64, 256}) == CUDA_SUCCESS);
  CHECK(encode(0, 128, {64, 8}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(8, 136, {64, 8}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(8, 128, {64, 257}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(8, 128, {128, 8}) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("the emulator and the reference agree on every 16-bit float and midpoint", "[emulator]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto format = dtype == DType::f16 ? emulator::Half::f16 : emulator::Half::bf16;
    auto tensor = reference::HostTensor::unwritten(dtype, {1});
    int disagreements = 0;
    for (std::uint16_t bits = 0; bits < 0xffff; ++bits) {
      const float value = emulator::widen(format, bits);
      const float midpoint = value + (emulator::widen(format, bits + 1) - value) / 2;
      if (!std::isfinite(midpoint)) continue;
      disagreements += emulator::narrow(format, value) == bits ? 0 : 1;
      for (const float x : {value, midpoint, std::nextafter(midpoint, 0.F), value * 1.7F}) {
        tensor.set(0, x);
        disagreements +=
            tensor.get(0) == emulator::widen(format, emulator::narrow(format, x)) ? 0 : 1;
      }
    }
    CHECK(disagreements == 0);
  }
}

}  // namespace
}  // namespace attnjit::testing
