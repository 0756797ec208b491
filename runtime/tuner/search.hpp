// The search for the fastest right schedule of each kernel of one call.
#pragma once

#include <functional>

#include "attnjit/tuning.hpp"
#include "generator/select/candidates.hpp"
#include "runtime/tuner/saved_timings.hpp"
#include "runtime/tuner/trial.hpp"

namespace attnjit::runtime {

// The microseconds that a kernel takes, once `enqueue` has launched it.
using Timer = std::function<double(const generator::Kernel&, const std::function<void()>& enqueue)>;

// Needs a current context for as long as it lives.
class Search {
 public:
  using Progress = std::function<void(std::string_view)>;

  // `usual` has the call's variant and its default schedules. `passes` are in their order.
  Search(const Attention& call, const Plan& usual, const Passes& passes, SavedTimings& saved,
         std::filesystem::path tuning_file, Timer timer, Progress progress);

  // `kept` says whether the first of the ranking should replace the present choice.
  KernelTuning tune(generator::Pass pass, const generator::Candidate& present);

 private:
  [[nodiscard]] Plan plan_with(const TriedSchedule& tried) const;
  [[nodiscard]] generator::Kernel kernel_of(const TriedSchedule& tried) const;
  const reference::Tensors& run_in_turn(Trial& trial, const Plan& plan);
  double time_once(const TriedSchedule& tried);

  void try_new(const std::vector<generator::Candidate>& candidates);
  void compile(std::span<TriedSchedule> round);
  void check_and_time(TriedSchedule& tried);
  void reject_wrong_leaders();
  void compare_with_present();

  const Plan& usual_;
  SavedTimings& saved_;
  std::filesystem::path tuning_file_;  // runs that share it take turns on the GPU
  Timer timer_;
  Progress progress_;
  double rounding_;
  reference::Inputs small_inputs_;
  Trial small_;
  Trial whole_;
  reference::Expectations expectations_;  // of the small trial
  reference::Tensors usual_outputs_;      // of the whole one

  generator::Pass pass_{};
  KernelTuning result_;
};

}  // namespace attnjit::runtime
