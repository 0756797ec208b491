#include "generator/hopper.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "generator/source_text.hpp"
#include "generator/wgmma.hpp"

namespace attnjit::generator::hopper {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kMostSharedBytes = 227 * 1024;
constexpr int kBarrierBytesPerStage = 16;
constexpr std::int64_t kOutputPatchColumns = 64;

// How a block's 64K registers are shared out, per thread.
struct RegisterBudget {
  int producer;
  int consumer;
};

int consumer_groups(const Schedule& schedule) { return schedule.block_m / kGroupRows; }

RegisterBudget register_budget(const Schedule& schedule) {
  constexpr std::array<RegisterBudget, 3> kFromTwoGroups{{{24, 240}, {32, 160}, {32, 112}}};
  return kFromTwoGroups.at(consumer_groups(schedule) - 2);
}

// Scores, weights, output and perhaps queries; addresses and the softmax state need more.
std::int64_t matrix_registers(const Variant& variant, const Schedule& schedule) {
  return schedule.block_n / 2 + schedule.block_n / 4 + variant.value_size / 2 +
         (schedule.query_in_registers != 0 ? variant.head_size / 4 : 0);
}

int threads(const Schedule& schedule) { return (1 + consumer_groups(schedule)) * kGroupThreads; }

// ptxas holds each single wgmma to this count, though warpgroups trade registers before it runs.
int registers_at_launch(const Schedule& schedule) { return 65536 / threads(schedule) / 8 * 8; }

int shared_bytes(const Variant& variant, const Schedule& schedule) {
  const std::int64_t elements =
      variant.head_size * schedule.block_m * schedule.query_stages +
      (variant.head_size + variant.value_size) * schedule.block_n * schedule.stages +
      kOutputPatchColumns * schedule.block_m;
  const int stages = 2 * schedule.stages + consumer_groups(schedule) * schedule.query_stages;
  return static_cast<int>(elements) * bytes_of(variant.dtype) + stages * kBarrierBytesPerStage;
}

std::string wgmma_wrappers(const Variant& variant, const Schedule& schedule) {
  const std::set<std::pair<int, LeftOperand>> products{
      {schedule.block_n,
       schedule.query_in_registers != 0 ? LeftOperand::registers : LeftOperand::descriptor},
      {static_cast<int>(variant.value_size), LeftOperand::registers}};
  std::string text;
  for (const auto& [columns, left] : products) text += wgmma_wrapper(variant.dtype, columns, left);
  return text;
}

std::string instantiation(const Kernel& kernel) {
  const Variant& variant = kernel.variant;
  const Schedule& schedule = kernel.schedule;
  std::string constants;
  const auto define = [&](std::string_view name, auto value) {
    constants += fmt::format("  static constexpr auto {} = {};\n", name, value);
  };
  define("kType", fmt::format("attnjit::kernel::Element::{}", name_of(variant.dtype)));
  define("kHeadSize", variant.head_size);
  define("kValueSize", variant.value_size);
  define("kBoundedRight", variant.mask == MaskKind::causal);
  define("kBlockM", schedule.block_m);
  define("kBlockN", schedule.block_n);
  define("kStages", schedule.stages);
  define("kQueryStages", schedule.query_stages);
  define("kQueryInRegisters", schedule.query_in_registers != 0);
  define("kPingPong", schedule.ping_pong != 0);
  define("kConditionalRescale", schedule.conditional_rescale != 0);
  define("kPolynomialExp2", schedule.polynomial_exp2);
  define("kProducerRegisters", register_budget(schedule).producer);
  define("kConsumerRegisters", register_budget(schedule).consumer);
  define("kSharedBytes", kernel.shared_bytes);
  return fmt::format(R"cuda(struct Config {{
{}}};

extern "C" __global__ void __launch_bounds__({}, 1)
{}(const __grid_constant__ attnjit::kernel::ForwardArguments args) {{
  attnjit::kernel::hopper::forward<Config>(args);
}}
)cuda",
                     constants, kernel.threads, kernel.entry_point);
}

}  // namespace

std::vector<std::string> reasons_to_decline(const Variant& variant) {
  std::vector<std::string> reasons;
  if (variant.architecture != kHopper) {
    reasons.push_back(fmt::format("needs {} (H100, H200), found {}", name_of(kHopper),
                                  name_of(variant.architecture)));
  }
  if (variant.dtype != DType::f16 && variant.dtype != DType::bf16) {
    reasons.push_back(
        fmt::format("needs q, k and v in f16 or bf16, found {}", name_of(variant.dtype)));
  }
  if (variant.head_size != 64 && variant.head_size != 128 && variant.head_size != 256) {
    reasons.push_back(
        fmt::format("needs a head size of 64, 128 or 256, found {}", variant.head_size));
  }
  if (variant.value_size != variant.head_size) {
    reasons.push_back(fmt::format("needs v's head size to equal q's {}, found {}",
                                  variant.head_size, variant.value_size));
  }
  return reasons;
}

std::vector<std::string> reasons_to_decline(const Variant& variant, const Schedule& schedule) {
  constexpr int kLeastOtherRegisters = 16;
  constexpr int kRegistersBesideProduct = 30;
  std::vector<std::string> reasons;
  if (const int bytes = shared_bytes(variant, schedule); bytes > kMostSharedBytes) {
    reasons.push_back(fmt::format("needs {} bytes of shared memory, and a block has {}", bytes,
                                  kMostSharedBytes));
  }
  if (const auto registers = matrix_registers(variant, schedule) + kLeastOtherRegisters;
      registers > register_budget(schedule).consumer) {
    reasons.push_back(fmt::format("needs at least {} registers, and a thread has {}", registers,
                                  register_budget(schedule).consumer));
  }
  const std::int64_t widest = std::max<std::int64_t>(schedule.block_n, variant.value_size);
  if (const auto registers = widest / 2 + kRegistersBesideProduct;
      registers > registers_at_launch(schedule)) {
    reasons.push_back(fmt::format("needs {} registers for one product, and a thread starts with {}",
                                  registers, registers_at_launch(schedule)));
  }
  return reasons;
}

Kernel forward_kernel(const Variant& variant, const Schedule& schedule) {
  Kernel kernel{
      .variant = variant,
      .family = kFamily,
      .schedule = schedule,
      .entry_point =
          fmt::format("attnjit_forward_{}_d{}{}", name_of(variant.dtype), variant.head_size,
                      variant.mask == MaskKind::causal ? "_causal" : ""),
      .threads = threads(schedule),
      .shared_bytes = shared_bytes(variant, schedule),
      .source = {},
  };
  SourceText source;
  source.include("base.cuh");
  source.write("generated/wgmma.cuh", wgmma_wrappers(variant, schedule));
  source.include("hopper/forward.cuh");
  source.write("generated/kernel.cu", instantiation(kernel));
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator::hopper
