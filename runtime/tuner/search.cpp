#include "runtime/tuner/search.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/reference/random_inputs.hpp"
#include "runtime/support/parallel.hpp"
#include "runtime/support/user_file.hpp"
#include "runtime/tuner/samples.hpp"

namespace attnjit::runtime {
namespace {

using generator::Candidate;
using generator::Pass;

constexpr int kRefinements = 2;
constexpr int kRankingRepeats = 7;
constexpr int kDecidingRepeats = 21;
constexpr double kLeastGain = 0.01;  // clocks drift by about as much between processes

bool has_backward(const Passes& passes) { return passes.end() - passes.begin() > 1; }

double rounding_of(const generator::Variant& variant) {
  if (variant.for_pass(Pass::forward).has_eight_bit_products()) return 0x1p-6;
  return std::max(reference::epsilon_of(variant.dtype),
                  variant.has(generator::Feature::tf32) ? 0x1p-10 : 0x1p-16);
}

Candidate candidate_of(const TriedSchedule& tried) { return {tried.family, tried.schedule}; }

void sort(std::vector<TriedSchedule>& ranking) {
  std::stable_sort(ranking.begin(), ranking.end(), [](const auto& a, const auto& b) {
    return a.microseconds.value_or(HUGE_VAL) < b.microseconds.value_or(HUGE_VAL);
  });
}

auto find(std::vector<TriedSchedule>& ranking, const Candidate& candidate) {
  return std::find_if(ranking.begin(), ranking.end(),
                      [&](const TriedSchedule& tried) { return candidate_of(tried) == candidate; });
}

}  // namespace

Search::Search(const Attention& call, const Plan& usual, const Passes& passes, SavedTimings& saved,
               std::filesystem::path tuning_file, Timer timer, Progress progress)
    : usual_(usual),
      saved_(saved),
      tuning_file_(std::move(tuning_file)),
      timer_(std::move(timer)),
      progress_(std::move(progress)),
      rounding_(rounding_of(usual.variant)),
      small_inputs_(reference::small_random_inputs(call, has_backward(passes))),
      small_(small_inputs_, true, usual, passes),
      whole_(reference::random_inputs(call, has_backward(passes)), false, usual, passes) {
  load_kernels(usual, passes);
  expectations_ = reference::expect(small_inputs_, run_in_turn(small_, usual));
  usual_outputs_ = run_in_turn(whole_, usual);
}

KernelTuning Search::tune(Pass pass, const Candidate& present) {
  pass_ = pass;
  const generator::Variant variant = usual_.variant.for_pass(pass);
  result_ = {.kernel = entry_point_of(variant),
             .ranking = {},
             .present = {present.family, present.schedule}};
  std::vector<Candidate> first = first_candidates(variant, usual_.bucket, usual_.overrides.family);
  first.push_back(present);
  try_new(first);
  for (int round = 0; round < kRefinements; ++round)
    try_new(neighbours_of(candidate_of(result_.ranking.front()), variant));
  reject_wrong_leaders();
  compare_with_present();
  return result_;
}

Plan Search::plan_with(const TriedSchedule& tried) const {
  Plan plan = usual_;
  plan.overrides = {tried.family, tried.schedule};
  return plan;
}

generator::Kernel Search::kernel_of(const TriedSchedule& tried) const {
  return generate(usual_.variant.for_pass(pass_), usual_.bucket, {tried.family, tried.schedule});
}

const reference::Tensors& Search::run_in_turn(Trial& trial, const Plan& plan) {
  take_turn_at(tuning_file_, [&] { trial.run(pass_, plan); });
  return trial.outputs();
}

double Search::time_once(const TriedSchedule& tried) {
  const Plan plan = plan_with(tried);
  return timer_(plan.kernel(pass_).kernel, [&] { whole_.enqueue(pass_, plan); });
}

void Search::try_new(const std::vector<Candidate>& candidates) {
  std::vector<TriedSchedule>& ranking = result_.ranking;
  const auto key_text = [&](const TriedSchedule& tried) {
    return key_of(kernel_of(tried), driver_format()).hex();
  };
  std::vector<TriedSchedule> round;
  for (const Candidate& candidate : candidates) {
    if (find(ranking, candidate) != ranking.end() || find(round, candidate) != round.end())
      continue;
    TriedSchedule tried{candidate.family, candidate.schedule};
    tried.microseconds = saved_.find(key_text(tried));
    (tried.microseconds ? ranking : round).push_back(tried);
  }
  compile(round);
  for (std::size_t i = 0; i < round.size(); ++i) {
    TriedSchedule& tried = round[i];
    if (tried.fault.empty()) check_and_time(tried);
    if (tried.microseconds) saved_.save(key_text(tried), *tried.microseconds);
    ranking.push_back(tried);
    progress_(fmt::format(
        "{}: timed {} of {}: {}", result_.kernel, i + 1, round.size(),
        tried.microseconds ? fmt::format("{:.1f} us", *tried.microseconds) : "rejected"));
  }
  sort(ranking);
}

void Search::compile(std::span<TriedSchedule> round) {
  const auto compile_one = [&](std::size_t i) {
    try {
      image_for(kernel_of(round[i]));
    } catch (const std::exception& error) {
      round[i].fault = error.what();
    }
  };
  run_in_parallel(round.size(), compile_one, [&](std::size_t i) {
    progress_(fmt::format("{}: compiled {} of {}", result_.kernel, i + 1, round.size()));
  });
}

void Search::check_and_time(TriedSchedule& tried) {
  tried.fault = reference::compare(expectations_, run_in_turn(small_, plan_with(tried))).fault;
  if (!tried.fault.empty()) return;
  std::vector<double> times(kRankingRepeats);
  take_turn_at(tuning_file_, [&] {
    for (double& time : times) time = time_once(tried);
  });
  tried.microseconds = median(times);
}

// Some faults need more tiles than the small trial has.
void Search::reject_wrong_leaders() {
  for (;; sort(result_.ranking)) {
    TriedSchedule& leader = result_.ranking.front();
    if (!leader.microseconds) {
      throw std::runtime_error(
          fmt::format("no schedule of {} works: {}", result_.kernel, leader.fault));
    }
    leader.fault =
        first_difference(run_in_turn(whole_, plan_with(leader)), usual_outputs_, rounding_);
    if (leader.fault.empty()) return;
    leader.microseconds.reset();
  }
}

// Afresh, since the least of many noisy timings is too low, and in turns, so that a drifting clock
// treats both alike.
void Search::compare_with_present() {
  TriedSchedule& leader = result_.ranking.front();
  TriedSchedule& present = *find(result_.ranking, candidate_of(result_.present));
  result_.kept = !present.microseconds;
  if (&leader != &present && present.microseconds) {
    std::vector<double> own;
    std::vector<double> others;
    take_turn_at(tuning_file_, [&] {
      for (int repeat = 0; repeat < kDecidingRepeats; ++repeat) {
        own.push_back(time_once(leader));
        others.push_back(time_once(present));
      }
    });
    leader.microseconds = median(own);
    present.microseconds = median(others);
    result_.noise_microseconds =
        std::max(median_deviation(own) + median_deviation(others), kLeastGain * median(others));
    result_.kept = median(others) - median(own) > result_.noise_microseconds;
  }
  result_.present = present;
}

}  // namespace attnjit::runtime
