// Finds the fastest schedules for a call on the GPU at hand. docs/tuning.md has the method.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit {

struct TuningOptions {
  bool backward = false;         ///< Also tunes the backward's kernels.
  bool dry_run = false;          ///< Only lists the first round's schedules, which needs no GPU.
  std::string architecture{};    ///< For a dry run; by default this machine's, or else sm_90a.
  std::filesystem::path file{};  ///< For the results; by default the one that calls read.

  /// Gets a line for each step, on the calling thread. It may throw, to stop the run.
  std::function<void(std::string_view)> progress{};
};

struct TriedSchedule {
  std::string family;
  std::string schedule;
  std::optional<double> microseconds{};  ///< Absent in a dry run, and if it was rejected.
  std::string fault{};                   ///< Why it was rejected.
};

struct KernelTuning {
  std::string kernel;
  std::vector<TriedSchedule> ranking;  ///< The fastest first, and the rejected last.
  TriedSchedule present;               ///< What calls got before the run.
  double noise_microseconds = 0;       ///< Of the last comparison between those two.
  bool kept = false;                   ///< Whether the fastest went into the file.
};

/// Tunes each main kernel of the call, on random data in memory of its own. Of the call's data it
/// copies only the block lists and the functions' tensors, and any pointer may be null. Unlike
/// other calls, this allocates and synchronises.
ATTNJIT_EXPORT std::vector<KernelTuning> tune(const Attention& call,
                                              const TuningOptions& options = {});

/// Likewise for every call in a manifest.
ATTNJIT_EXPORT std::vector<KernelTuning> tune_manifest(const std::filesystem::path& manifest,
                                                       const TuningOptions& options = {});

}  // namespace attnjit
