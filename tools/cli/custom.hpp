// Mask and score functions and block lists, as flags and files give them.
#pragma once

#include <functional>
#include <string>

#include "runtime/call/call_description.hpp"
#include "runtime/reference/reference.hpp"

namespace attnjit::cli {

// NAME=VALUE. As in C++, 30 is an int and 30.0 a float.
NamedScalar parse_scalar(std::string_view text);

// Gives the tensors that the functions read the prefix that reference::Inputs expects.
void mark_named_tensors(reference::Tensors& tensors, const Functions& functions);

// Takes that prefix out of the gradients' names.
void unmark_named_tensors(reference::Tensors& outputs);

// Gives the call the block lists in a file, and the tensors that its functions read. It ignores
// the others, so that the inputs and outputs of `run` serve.
void add_tensors_from(const std::string& file, runtime::CallDescription& call);

// Builds lists from the inputs' mask function, at their block size. Returns them too.
reference::Tensors add_built_lists(reference::Inputs& inputs, Sampling sampling);

// Runs the action, and names the flag in any refusal.
void blame_neighbourhood(const std::function<void()>& action);

// Gives the inputs a neighbourhood's function and lists. Returns the lists, and token_order.
reference::Tensors add_neighbourhood(reference::Inputs& inputs, std::string_view text);

}  // namespace attnjit::cli
