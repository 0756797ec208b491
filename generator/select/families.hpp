// Which family gets a pass of a call, and why the others do not. Wherever `forced` is not empty, it
// names the only family that may serve.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "generator/spec/family.hpp"

namespace attnjit::generator {

// In order of priority.
std::span<const Family* const> families();

std::vector<std::string_view> family_names();

// Throws std::invalid_argument for an unknown name.
const Family& family_named(std::string_view name);

// The first that is written for decoding. Those families alone split the keys.
const Family& decoding_family();

// False for an empty or unknown name.
bool is_for_decoding(std::string_view name);

bool can_serve(const Family& family, const Variant& variant, std::string_view forced = {});

// The first that can, or null. Throws std::invalid_argument if `forced` is unknown.
const Family* family_for(const Variant& variant, std::string_view forced);

// Likewise, passing over those that yield.
const Family* fastest_family(const Variant& variant);

std::vector<std::string> reasons_to_decline(const Family& family, const Variant& variant,
                                            std::string_view forced);

// For a variant that none serves: the forced one, or else the one with the fewest reasons.
const Family& nearest_family(const Variant& variant, std::string_view forced);

// That family's reasons, as a sentence with no capital and no stop.
std::string text_of_reasons(const Variant& variant, std::string_view forced);

// Whether one kernel, dqkv, takes the place of dq and dkv.
bool fuses_backward(const Variant& variant, const Overrides& overrides);

// Whether dkvq runs first, and leaves dq and dkv only the heads that need correcting.
bool orders_backward(const Variant& variant, const Overrides& overrides);

// Whether one kernel, dkv, takes the place of dk and dv.
bool joins_dk_and_dv(const Variant& variant, const Overrides& overrides);

// Whether one kernel, dqkvbias, takes the place of all the backward's others.
bool fuses_pair_backward(const Variant& variant, const Overrides& overrides);

// Whether one kernel, dqbias, can take the place of dq and dbias.
bool fuses_bias_gradient(const Variant& variant, std::string_view forced);

}  // namespace attnjit::generator
