#include "tools/emulator/parser/module_scope.hpp"

#include <cstring>

namespace attnjit::emulator {

void ModuleScope::declare_shared(Tokens& tokens) {
  shared_.emplace_back(tokens);
  tokens.expect(";");
}

void ModuleScope::declare_global(Tokens& tokens) {
  const Variable variable(tokens);
  globals_.emplace(variable.name, Global{variable, tokens});
  tokens.skip_past(";");
}

void ModuleScope::declare_function(Tokens& tokens) {
  const Tokens start = tokens;
  if (tokens.accept("(")) tokens.skip_past(")");
  const std::string_view name = tokens.next();
  while (tokens.peek() != ";" && tokens.peek() != "{") tokens.next();
  if (tokens.accept(";")) return;
  functions_.emplace(name, start);
  tokens.skip_block();
}

std::optional<std::uint64_t> ModuleScope::address_of_global(std::string_view name) {
  const auto found = globals_.find(name);
  if (found == globals_.end()) return std::nullopt;
  if (found->second.address == 0) initialise(found->second);
  return found->second.address;
}

std::optional<Tokens> ModuleScope::definition_of(std::string_view function) const {
  const auto found = functions_.find(function);
  return found != functions_.end() ? std::optional(found->second) : std::nullopt;
}

void ModuleScope::initialise(Global& global) {
  auto& [variable, tokens, address] = global;
  address = memory_.allocate(variable.bytes);
  std::memset(memory_.at(address, variable.bytes), 0, variable.bytes);
  if (!tokens.accept("=")) return;
  const bool is_list = tokens.accept("{");
  std::uint64_t element = address;
  do {
    const std::uint64_t value = read_initial_value(tokens);
    if (variable.element_bytes > sizeof value) tokens.fail("elements of 64 bits at most");
    std::memcpy(memory_.at(element, variable.element_bytes), &value, variable.element_bytes);
    element += variable.element_bytes;
  } while (tokens.accept(","));
  tokens.expect(is_list ? "}" : ";");
}

std::uint64_t ModuleScope::read_initial_value(Tokens& tokens) {
  if (tokens.at_number()) return tokens.number();
  tokens.expect("generic");
  tokens.expect("(");
  const auto address = address_of_global(tokens.peek());
  if (!address) tokens.fail("a global variable");
  tokens.next();
  tokens.expect(")");
  return *address + (tokens.accept("+") ? tokens.number() : 0);
}

}  // namespace attnjit::emulator
