#include "runtime/api/reports.hpp"

namespace attnjit::runtime {

Report report_of(const std::vector<FamilyReasons>& families) {
  Report report = Report::object();
  for (const auto& [family, reasons] : families) report[family] = reasons;
  return report;
}

Report report_of(const Explanation& explanation) {
  return {{"inputs", explanation.inputs},
          {"families", report_of(explanation.families)},
          {"kernel", explanation.kernel},
          {"family", explanation.family},
          {"architecture", explanation.architecture},
          {"schedule", explanation.schedule},
          {"schedule_source", explanation.schedule_source},
          {"threads", explanation.threads},
          {"registers", explanation.registers},
          {"shared_bytes", explanation.shared_bytes},
          {"spilled_bytes", explanation.spilled_bytes},
          {"warnings", explanation.warnings}};
}

Report report_of(const MaskPicture& picture) {
  return {{"query_block", picture.query_block},
          {"key_block", picture.key_block},
          {"blocks", picture.blocks},
          {"full_blocks", picture.full_blocks},
          {"partial_blocks", picture.partial_blocks},
          {"density", picture.density},
          {"text", picture.text},
          {"svg", picture.svg}};
}

Report report_of(const TriedSchedule& tried) {
  return {{"family", tried.family},
          {"schedule", tried.schedule},
          {"microseconds", tried.microseconds ? Report(*tried.microseconds) : Report()},
          {"fault", tried.fault}};
}

Report report_of(const KernelTuning& tuning) {
  return {{"kernel", tuning.kernel},
          {"kept", tuning.kept},
          {"noise_microseconds", tuning.noise_microseconds},
          {"present", report_of(tuning.present)},
          {"ranking", report_of(tuning.ranking)}};
}

Report report_of(const Warming& warming) {
  return {{"directory", warming.directory.string()},
          {"kernels", warming.kernels},
          {"missing", warming.missing}};
}

Report report_of(const CachedKernel& kernel) {
  return {{"file", kernel.file},
          {"bytes", kernel.bytes},
          {"written", kernel.written.time_since_epoch().count()},
          {"damaged", kernel.damaged},
          {"architecture", kernel.architecture},
          {"pass", kernel.pass},
          {"call", kernel.call.empty() ? Report() : Report::parse(kernel.call)},
          {"family", kernel.family},
          {"schedule", kernel.schedule},
          {"format", kernel.format},
          {"nvrtc", kernel.nvrtc}};
}

Report report_of(const Removal& removal) {
  return {{"files", removal.files}, {"bytes", removal.bytes}};
}

std::string json_text(const Report& report, int indent) {
  return report.dump(indent, ' ', false, Report::error_handler_t::replace);
}

}  // namespace attnjit::runtime
