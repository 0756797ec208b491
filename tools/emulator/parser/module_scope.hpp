// What a module declares outside its kernels.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/emulator/memory/global_memory.hpp"
#include "tools/emulator/parser/variable.hpp"

namespace attnjit::emulator {

class ModuleScope {
 public:
  explicit ModuleScope(GlobalMemory& memory) : memory_(memory) {}

  // Each reads a declaration from after its directive to its end.
  void declare_shared(Tokens& tokens);
  void declare_global(Tokens& tokens);
  void declare_function(Tokens& tokens);

  [[nodiscard]] const std::vector<Variable>& shared() const { return shared_; }

  // NVVM declares variables that it never uses, so each gets its memory when first asked for.
  std::optional<std::uint64_t> address_of_global(std::string_view name);

  // The text after ".func", if the module has the function's body.
  [[nodiscard]] std::optional<Tokens> definition_of(std::string_view function) const;

 private:
  struct Global {
    Variable variable;
    Tokens initialiser;
    std::uint64_t address = 0;
  };

  void initialise(Global& global);
  std::uint64_t read_initial_value(Tokens& tokens);

  GlobalMemory& memory_;
  std::vector<Variable> shared_;
  std::map<std::string, Global, std::less<>> globals_;
  std::map<std::string_view, Tokens> functions_;
};

}  // namespace attnjit::emulator
