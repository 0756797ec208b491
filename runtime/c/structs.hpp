// From the C interface's structs to those of C++. Bad ones throw std::invalid_argument.
#pragma once

#include "attnjit/attnjit.h"
#include "attnjit/cache.hpp"
#include "attnjit/neighbourhood.hpp"
#include "attnjit/tuning.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::c {

// What a progress function's wish to stop becomes.
struct Stopped : std::runtime_error {
  Stopped() : std::runtime_error("stopped by the progress function") {}
};

template <class Value>
Value* required(const char* name, Value* pointer) {
  if (pointer == nullptr) runtime::refuse("{}: expected a pointer, found NULL", name);
  return pointer;
}

inline const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

Input input_of(const char* name, const attnjit_tensor& tensor);
Output output_of(const char* name, const attnjit_tensor& tensor);

Attention from_c(const attnjit_attention* given);
Gradients from_c(const attnjit_gradients* given);
Tangents from_c(const attnjit_tangents* given);
Append from_c(const attnjit_append* given);
Neighbourhood from_c(const attnjit_neighbourhood* given);

// For these, null gives the defaults.
Functions from_c(const attnjit_functions* pointer);
OutputBlockLists output_lists_of(const attnjit_block_lists* given);
LengthRange from_c(const attnjit_length_range* given);
TuningOptions from_c(const attnjit_tuning_options* given);
CacheSettings from_c(const attnjit_cache_settings* given);
WarmOptions from_c(const attnjit_warm_options* given);
PruneOptions from_c(const attnjit_prune_options* given);

}  // namespace attnjit::c
