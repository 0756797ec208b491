#include "tools/emulator/parser/ptx.hpp"

#include "tools/emulator/fault.hpp"
#include "tools/emulator/parser/function_parser.hpp"

namespace attnjit::emulator {

Module parse_ptx(std::string_view text, GlobalMemory& memory) {
  if (text.starts_with("\177ELF")) {
    throw Fault(CUDA_ERROR_INVALID_IMAGE, "the emulator runs PTX, and this is a cubin");
  }
  Module module;
  ModuleScope scope(memory);
  std::vector<Tokens> kernels;  // read last, since they may call functions that follow them
  for (Tokens tokens(text); !tokens.peek().empty();) {
    const std::string_view word = tokens.peek();
    if (word == ".version" || word == ".address_size" || word == ".file") {
      tokens.skip_line();
    } else if (tokens.accept(".target")) {
      module.target = first_number_in(tokens.peek());
      module.exact_target = tokens.peek().ends_with('a');
      tokens.skip_line();
    } else if (tokens.accept(".section")) {
      tokens.skip_past("}");
    } else if (tokens.accept(".global") || tokens.accept(".const")) {
      scope.declare_global(tokens);
    } else if (tokens.accept(".shared")) {
      scope.declare_shared(tokens);
    } else if (tokens.accept(".func")) {
      scope.declare_function(tokens);
    } else if (tokens.accept(".entry")) {
      kernels.push_back(tokens);
      tokens.skip_block();
    } else if (!tokens.accept(".visible") && !tokens.accept(".extern") && !tokens.accept(".weak")) {
      tokens.fail("a directive that the emulator models");
    }
  }
  SourcePlaces places(text);
  for (const Tokens& kernel : kernels)
    module.functions.push_back(parse_kernel(kernel, places, scope));
  return module;
}

}  // namespace attnjit::emulator
