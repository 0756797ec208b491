// attnjit run: attention on the tensors of a safetensors file.

#include <fmt/ranges.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <system_error>

#include "cache/files.hpp"
#include "runtime/host.hpp"
#include "runtime/plan.hpp"
#include "runtime/problem.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/safetensors.hpp"
#include "tools/reference/staged_call.hpp"

namespace attnjit::cli {
namespace {

reference::Inputs take_inputs(Tensors tensors, const RunOptions& options) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  // Ignoring a tensor, such as a bias, would give a wrong result.
  if (names != std::vector<std::string>{"k", "q", "v"}) {
    throw std::invalid_argument(
        fmt::format("expected the tensors q, k and v and no others, found {}",
                    names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  }
  return {std::move(tensors["q"]), std::move(tensors["k"]), std::move(tensors["v"]), options.causal,
          options.scale};
}

reference::Inputs read_inputs(const RunOptions& options) {
  try {
    return take_inputs(parse_safetensors(cache::read_file(options.input)), options);
  } catch (const std::system_error& error) {
    throw std::invalid_argument(error.what());
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", options.input, error.what()));
  }
}

// Returns why the emulator was chosen, if it was.
std::string fall_back_to_emulator() {
  if (!runtime::environment("ATTNJIT_EMULATE").empty()) return {};
  std::string reason = runtime::why_no_gpu();
  if (!reason.empty()) setenv("ATTNJIT_EMULATE", generator::name_of(generator::kHopper).c_str(), 1);
  return reason;
}

}  // namespace

void run(const RunOptions& options) {
  check_output_path(options.output);
  if (std::error_code absent; std::filesystem::equivalent(options.input, options.output, absent)) {
    throw std::invalid_argument(
        fmt::format("the output would replace the input, {}", options.input));
  }
  const reference::Inputs inputs = read_inputs(options);
  const runtime::Shape shape = runtime::shape_of(reference::describe(inputs));

  const std::string no_gpu = fall_back_to_emulator();
  const runtime::ContextScope context;
  const runtime::Device& device = runtime::device(context.ordinal());
  const runtime::LoadedKernel& loaded =
      runtime::plan_for(device, shape.variant(device.architecture), shape.bucket(),
                        options.schedule)
          .forward;
  if (!no_gpu.empty()) progress("no GPU ({}), so the emulator runs the kernel on the CPU", no_gpu);
  progress("{} {} in {:.1f} ms", loaded.kernel.entry_point,
           loaded.image.from_cache ? "loaded from the cache" : "compiled",
           1e3 * loaded.image.seconds);

  reference::StagedCall staged(inputs);
  staged.call.schedule = options.schedule;
  forward(staged.call);
  const reference::Outputs& outputs = staged.outputs();
  progress("ran on {}", device.name);

  Report report{{"device", device.name},
                {"emulated", runtime::driver().emulated},
                {"kernel", loaded.kernel.entry_point},
                {"schedule", to_text(loaded.kernel.schedule)},
                {"from_cache", loaded.image.from_cache},
                {"kernel_seconds", loaded.image.seconds}};
  if (options.check) {
    const reference::Comparison comparison = reference::compare(inputs, outputs);
    if (!comparison.fault.empty()) throw std::runtime_error("wrong result: " + comparison.fault);
    progress("within rounding of the float64 reference, relative error {:.1e}",
             comparison.relative_error);
    report["relative_error"] = comparison.relative_error;
  }
  write_output(options.output, serialise_safetensors({{"out", outputs.out}, {"lse", outputs.lse}}));
  if (options.json) print_report(report, true);
}

}  // namespace attnjit::cli
