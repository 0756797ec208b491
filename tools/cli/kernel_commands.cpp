// attnjit generate and attnjit explain. Neither needs a GPU.

#include <fmt/ranges.h>

#include <filesystem>
#include <stdexcept>

#include "generator/text/spelling.hpp"
#include "runtime/call/choice.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/target.hpp"
#include "runtime/plan/tuning_file.hpp"
#include "runtime/reference/staged_call.hpp"
#include "runtime/support/refuse.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/fallback.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {
namespace {

using runtime::Target;

void require_pass_is_run(generator::Pass pass, const runtime::Shape& shape,
                         const generator::Variant& variant, const generator::Overrides& overrides) {
  const auto bias = shape.bias ? runtime::BiasGradient::any : runtime::BiasGradient::none;
  std::vector<std::string_view> names;
  for (const generator::Pass run : runtime::passes_of(
           stage_of(pass), variant,
           {.bias = bias, .tensors = runtime::every_gradient(shape).tensors}, overrides)) {
    if (run == pass) return;
    names.push_back(name_of(run));
  }
  runtime::refuse("--pass: this call has no {}; its {} has {}", name_of(pass), stage_of(pass),
                  fmt::join(names, ", "));
}

Attention call_of(const KernelOptions& options) {
  Attention call = options.call.call();
  call.schedule = options.schedule;
  return call;
}

struct Chosen {
  generator::Variant variant;
  generator::Kernel kernel;
};

Chosen choose(const KernelOptions& options, const Target& target) {
  using generator::Pass;
  const Attention call = call_of(options);
  const runtime::Shape shape(call);
  const generator::Variant variant =
      variant_of(shape, target.architecture, runtime::Matrices(call, shape).layout());
  const generator::Overrides overrides = runtime::overrides_of(call);
  const Pass pass = generator::parse_pass(runtime::plain_spelling(options.pass));
  if (pass != Pass::append_kv)
    runtime::require_family(call, variant,
                            is_helper(pass) ? Pass::forward : lead_of(stage_of(pass)));
  const bool finds_blocks = pass == Pass::find_runs || pass == Pass::build_blocks;
  if (finds_blocks && !variant.has_mask_function())
    runtime::refuse("--pass: {} needs --mask", name_of(pass));
  if (pass == Pass::evaluate && !variant.functions)
    runtime::refuse("--pass: evaluate needs --mask or --score");
  if (is_gradient(pass)) require_pass_is_run(pass, shape, variant, overrides);
  return {variant.for_pass(pass), choose_kernel(variant.for_pass(pass), length_class(shape).bucket,
                                                overrides, target.gpu, *runtime::current_tuning())};
}

// For people, a line for each reason.
std::vector<std::string> lines_of(const std::vector<FamilyReasons>& families) {
  std::vector<std::string> lines;
  for (const auto& [family, reasons] : families) {
    if (reasons.empty()) lines.push_back(family + " can serve");
    for (const std::string& reason : reasons) lines.push_back(fmt::format("{} {}", family, reason));
  }
  return lines;
}

// Empty if nothing prevents it. Reading lists takes a driver, and a mask function a kernel.
std::string why_no_picture(const runtime::Shape& shape) {
  constexpr std::int64_t kMostEmulatedScores = std::int64_t{1} << 28;
  if (!shape.is_sparse()) return {};
  if (shape.blocks && shape.blocks.partial.counts.data == nullptr)
    return "the lists themselves are missing; give them with --tensors";
  const std::string no_gpu = fall_back_to_emulator();
  if (!runtime::emulated_architecture())
    return runtime::why_no_gpu().empty() ? "" : "there is no GPU, and the emulator is off";
  if (shape.blocks) return {};
  if (shape.mean_queries() * shape.mean_keys() > kMostEmulatedScores)
    return "the emulator draws mask functions of up to 16384 by 16384 scores";
  announce_fallback(no_gpu);
  return {};
}

std::optional<MaskPicture> picture_of(const ExplainOptions& options) {
  Attention call = call_of(options.kernel);
  const runtime::Shape shape(call);
  if (options.svg.empty() && !shape.is_sparse() && shape.band == generator::BandKind::none)
    return std::nullopt;
  if (const std::string reason = why_no_picture(shape); !reason.empty()) {
    if (!options.svg.empty()) runtime::refuse("--svg: {}", reason);
    progress("no picture: {}", reason);
    return std::nullopt;
  }
  if (options.has_block_size && !shape.blocks)
    progress("--block-size applies to block lists, and this call has none");
  std::optional<reference::StagedFunctions> staged;
  if (shape.is_sparse() && !shape.blocks) call.functions = staged.emplace(call.functions).functions;
  return draw_mask(call, options.drawn_batch, options.drawn_head);
}

std::string what_to_emit(const GenerateOptions& options) {
  if (!options.emit.empty()) return options.emit;
  const std::string extension =
      generator::lower_case(std::filesystem::path(options.output).extension().string());
  return extension == ".ptx" || extension == ".cubin" ? extension.substr(1) : "source";
}

}  // namespace

void generate(const GenerateOptions& options) {
  const std::string emit = what_to_emit(options);
  const bool to_file = !options.output.empty();
  if (to_file) check_output_path(options.output);
  if (!to_file && emit == "cubin") throw std::invalid_argument("a cubin needs a file: add -o FILE");

  const Target target = runtime::target_of(options.kernel.architecture);
  const generator::Kernel kernel = choose(options.kernel, target).kernel;
  const auto format = emit == "ptx" ? runtime::Format::ptx : runtime::Format::cubin;
  const std::string bytes =
      emit == "source" ? kernel.source
                       : fetch_image(kernel, format, target.newest_nvrtc).compilation.image;
  if (to_file) write_output(options.output, bytes);
  if (options.kernel.json) {
    Report report{{"kernel", kernel.entry_point}, {"emit", emit}, {"bytes", bytes.size()}};
    if (!to_file) report["text"] = bytes;
    print_report(report, true);
  } else if (!to_file) {
    fmt::print("{}", bytes);
  }
}

void explain(const ExplainOptions& all) {
  const KernelOptions& options = all.kernel;
  if (!all.svg.empty()) check_output_path(all.svg);
  const Target target = runtime::target_of(options.architecture);
  const auto [variant, kernel] = choose(options, target);
  const runtime::Image image = fetch_image(kernel, runtime::Format::cubin, target.newest_nvrtc);
  const Explanation explanation = runtime::explanation_of(call_of(options), variant, kernel, image);
  Report report = report_of(explanation);
  if (!options.json) report["families"] = lines_of(explanation.families);
  report["nvrtc"] = image.nvrtc_version;
  const std::optional<MaskPicture> picture = picture_of(all);
  if (picture && !all.svg.empty()) write_output(all.svg, picture->svg);
  if (picture && options.json) (report["mask"] = report_of(*picture)).erase("svg");
  print_report(report, options.json);
  if (picture && !options.json) fmt::print("\n{}", picture->text);
}

}  // namespace attnjit::cli
