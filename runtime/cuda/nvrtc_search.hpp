// Finds NVRTC without loading it, which takes longer than a whole warm start.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "generator/spec/variant.hpp"

namespace attnjit::runtime {

inline constexpr int kOldestNvrtc = 12;
inline constexpr int kNewestNvrtc = 13;

// NVRTC 13 dropped the architectures before sm_75.
constexpr int newest_nvrtc_for(generator::Architecture architecture, int newest_major) {
  return architecture.capability < 75 ? kOldestNvrtc : newest_major;
}

// The file that ATTNJIT_NVRTC names, if it is set. Otherwise the highest major version up to
// `newest_major`, from the places that docs/installation.md lists.
std::optional<std::filesystem::path> find_nvrtc(int newest_major);

// The message for when find_nvrtc finds none, with the remedy.
std::string nvrtc_missing(int newest_major);

// Tells builds of NVRTC apart by the size and the first page of the file, wherever it lies.
std::string nvrtc_fingerprint(const std::filesystem::path& library);

}  // namespace attnjit::runtime
