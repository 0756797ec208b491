// A call's tensors by name, as files and Python give them.
#pragma once

#include <string>
#include <string_view>

#include "attnjit/attnjit.hpp"

namespace attnjit::runtime {

// The functions' tensors may have any name, so theirs get a prefix.
inline constexpr std::string_view kNamedPrefix = "tensors.";

inline std::string key_of_named(std::string_view name) {
  return std::string(kNamedPrefix).append(name);
}

template <class Lists, class Visit>
void for_each_list(Lists& lists, Visit visit) {
  visit("mask_block_cnt", lists.mask_block_cnt);
  visit("mask_block_idx", lists.mask_block_idx);
  visit("full_block_cnt", lists.full_block_cnt);
  visit("full_block_idx", lists.full_block_idx);
}

// Calls visit(name, tensor) for each input of the forward.
template <class Visit>
void for_each_input(Attention& call, Visit visit) {
  visit("q", call.q);
  visit("k", call.k);
  visit("v", call.v);
  visit("q_starts", call.q_starts);
  visit("kv_starts", call.kv_starts);
  visit("kv_lengths", call.kv_lengths);
  visit("page_table", call.page_table);
  visit("key_indices", call.key_indices);
  visit("q_scale", call.q_scale);
  visit("k_scale", call.k_scale);
  visit("v_scale", call.v_scale);
  visit("mask", call.mask);
  visit("key_mask", call.key_mask);
  visit("bias", call.bias);
  visit("alibi_slopes", call.alibi_slopes);
  visit("sinks", call.sinks);
  visit("dropout_state", call.dropout.state);
  for_each_list(call.blocks, visit);
  for (auto& [name, tensor] : call.functions.tensors) visit(key_of_named(name).c_str(), tensor);
}

// Likewise for every tensor of both passes, which is an Input or an Output.
template <class Visit>
void for_each_tensor(Attention& call, Gradients& gradients, Visit visit) {
  for_each_input(call, visit);
  visit("out", call.out);
  visit("lse", call.lse);
  visit("statistics", call.statistics);
  visit("mask_summary", call.mask_summary);
  visit("grad_out", gradients.out);
  visit("grad_lse", gradients.lse);
  visit("grad_q", gradients.q);
  visit("grad_k", gradients.k);
  visit("grad_v", gradients.v);
  visit("grad_bias", gradients.bias);
  visit("grad_sinks", gradients.sinks);
  for (auto& [name, tensor] : gradients.tensors)
    visit(("grad_" + key_of_named(name)).c_str(), tensor);
}

template <class Visit>
void for_each_tensor(Tangents& tangents, Visit visit) {
  visit("tangent_q", tangents.q);
  visit("tangent_k", tangents.k);
  visit("tangent_v", tangents.v);
  visit("tangent_bias", tangents.bias);
  visit("tangent_sinks", tangents.sinks);
  visit("tangent_out", tangents.out);
  visit("tangent_lse", tangents.lse);
}

template <class Visit>
void for_each_tensor(Append& call, Visit visit) {
  visit("k", call.k);
  visit("v", call.v);
  visit("k_cache", call.k_cache);
  visit("v_cache", call.v_cache);
  visit("slots", call.slots);
  visit("page_table", call.page_table);
  visit("kv_lengths", call.kv_lengths);
  visit("q_starts", call.q_starts);
  visit("k_scale", call.k_scale);
  visit("v_scale", call.v_scale);
  visit("rotary_cos", call.rotary_cos);
  visit("rotary_sin", call.rotary_sin);
  visit("positions", call.positions);
  visit("q", call.q);
  visit("q_out", call.q_out);
}

}  // namespace attnjit::runtime
