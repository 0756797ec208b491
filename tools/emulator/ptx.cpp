#include "tools/emulator/ptx.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/source_places.hpp"
#include "tools/emulator/tokens.hpp"

namespace attnjit::emulator {
namespace {

int first_number_in(std::string_view text) {
  int number = 0;
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// ".align 8 .b8 name[64]"; an array of unstated length has no bytes.
struct Variable {
  std::string name;
  std::size_t alignment = 0;
  std::size_t bytes = 0;

  explicit Variable(Tokens& tokens) {
    std::size_t lanes = 1;
    while (tokens.peek().starts_with('.')) {
      const std::string_view word = tokens.next();
      if (word == ".align") {
        alignment = std::max<std::size_t>(alignment, tokens.number());
      } else if (word.starts_with(".v")) {
        lanes = first_number_in(word);
      } else if (const int bits = first_number_in(word)) {
        bytes = lanes * bits / 8;
      }
    }
    alignment = std::max<std::size_t>({alignment, bytes, 1});
    name = tokens.next();
    while (tokens.accept("[")) {
      bytes *= tokens.at_number() ? tokens.number() : 0;
      tokens.expect("]");
    }
  }

  // Appends the variable to a space that is `used` bytes long, and returns its offset.
  std::size_t place_in(std::size_t& used) const {
    const std::size_t offset = (used + alignment - 1) / alignment * alignment;
    used = offset + bytes;
    return offset;
  }
};

class FunctionParser {
 public:
  FunctionParser(Tokens& tokens, SourcePlaces& places, const std::vector<Variable>& module_shared)
      : tokens_(tokens), places_(places) {
    function_.name = tokens_.next();
    for (const Variable& variable : module_shared) declare_shared(variable);
  }

  Function parse() {
    parse_header();
    parse_scope();
    resolve_names(0);
    for (const Reference& reference : unresolved_) {
      throw Fault(CUDA_ERROR_INVALID_PTX, "{}: the emulator does not know the name {}",
                  function_.statements[reference.statement].place, reference.name);
    }
    for (const Register target : dynamic_shared_) {
      function_.presets.push_back({target, dynamic_shared_start(function_)});
    }
    return std::move(function_);
  }

 private:
  struct Scope {
    std::map<std::string, Register, std::less<>> registers;
    std::map<std::string, std::size_t, std::less<>> labels;
  };

  // A name that is no register, and so must be a label.
  struct Reference {
    std::string name;
    std::size_t statement;
    std::size_t operand;
  };

  Register new_register() { return function_.register_count++; }

  Register constant(std::uint64_t value) {
    const auto [entry, fresh] = constants_.try_emplace(value, function_.register_count);
    if (fresh) function_.presets.push_back({new_register(), value});
    return entry->second;
  }

  void declare(const std::string& name, Register target) {
    scopes_.back().registers[name] = target;
  }

  void declare_shared(const Variable& variable) {
    declare(variable.name,
            variable.bytes == 0
                ? dynamic_shared_.emplace_back(new_register())
                : constant(kSharedStart + variable.place_in(function_.static_shared_bytes)));
  }

  void parse_header() {
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      const Variable parameter(tokens_);
      const std::size_t offset = parameter.place_in(function_.parameter_bytes);
      function_.parameters.push_back({offset, parameter.bytes});
      declare(parameter.name, constant(offset));
      tokens_.accept(",");
    }
    while (!tokens_.accept("{")) {
      if (tokens_.accept(".maxntid")) {
        function_.most_threads = tokens_.number();
        while (tokens_.accept(",")) function_.most_threads *= tokens_.number();
      } else if (tokens_.accept(".minnctapersm")) {
        tokens_.number();
      } else {
        tokens_.fail("a directive that the emulator models");
      }
    }
  }

  void parse_scope() {
    scopes_.emplace_back();
    const std::size_t first_reference = unresolved_.size();
    while (!tokens_.accept("}")) {
      if (tokens_.accept("{")) {
        parse_scope();
      } else if (tokens_.peek().starts_with('.')) {
        parse_directive();
      } else {
        parse_statement();
      }
    }
    resolve_names(first_reference);
    scopes_.pop_back();
  }

  void resolve_names(std::size_t first) {
    const auto resolve = [&](const Reference& reference) {
      const auto label = scopes_.back().labels.find(reference.name);
      if (label == scopes_.back().labels.end()) return false;
      function_.statements[reference.statement].operands[reference.operand].number =
          static_cast<std::int64_t>(label->second);
      return true;
    };
    const auto begin = unresolved_.begin() + static_cast<std::ptrdiff_t>(first);
    unresolved_.erase(std::remove_if(begin, unresolved_.end(), resolve), unresolved_.end());
  }

  void parse_directive() {
    if (tokens_.accept(".loc")) return places_.read_location(tokens_);
    if (tokens_.accept(".reg")) {
      parse_registers();
    } else if (tokens_.accept(".shared")) {
      declare_shared(Variable(tokens_));
    } else if (tokens_.accept(".local")) {
      const Variable variable(tokens_);
      declare(variable.name, constant(variable.place_in(function_.local_bytes)));
    } else if (tokens_.accept(".pragma")) {
      tokens_.next();
    } else {
      tokens_.fail("a directive that the emulator models");
    }
    tokens_.expect(";");
  }

  void parse_registers() {
    tokens_.next();  // the type: every register has room for 64 bits
    do {
      const std::string name(tokens_.next());
      if (!tokens_.accept("<")) {
        declare(name, new_register());
        continue;
      }
      // NVVM numbers far more registers than it uses, so each is made when first named.
      families_.emplace(name, tokens_.number());
      tokens_.expect(">");
    } while (tokens_.accept(","));
  }

  std::optional<Register> find_register(std::string_view name) {
    const auto innermost = std::find_if(scopes_.rbegin(), scopes_.rend(), [&](const Scope& scope) {
      return scope.registers.contains(name);
    });
    if (innermost != scopes_.rend()) return innermost->registers.find(name)->second;
    const auto family = families_.find(name.substr(0, name.find_last_not_of("0123456789") + 1));
    const bool declared = family != families_.end() && first_number_in(name) < family->second;
    if (!declared && name != "_" && !name.starts_with('%')) return std::nullopt;
    const Register fresh = scopes_.front().registers[std::string(name)] = new_register();
    if (!declared && name != "_") function_.presets.push_back({fresh, 0, std::string(name)});
    return fresh;
  }

  void parse_statement() {
    Statement statement;
    statement.place = places_.current(tokens_.line());
    if (tokens_.accept("@")) parse_operand(statement.guard, 0);
    statement.opcode = tokens_.next();
    if (tokens_.accept(":")) {
      scopes_.back().labels[statement.opcode] = function_.statements.size();
      return;
    }
    while (!tokens_.accept(";")) {
      if (!statement.operands.empty()) tokens_.expect(",");
      const std::size_t index = statement.operands.size();
      parse_operand(statement.operands.emplace_back(), index);
    }
    function_.statements.push_back(std::move(statement));
  }

  void parse_operand(Operand& operand, std::size_t index) {
    if (tokens_.peek() == "[" || tokens_.peek() == "{") {
      const std::string_view closing = tokens_.next() == "[" ? "]" : "}";
      do {
        parse_operand(operand, index);
      } while (tokens_.accept(","));
      return tokens_.expect(closing);
    }
    if (tokens_.at_number()) {
      const std::int64_t value = tokens_.number();
      if (operand.registers.empty()) operand.number = value;
      return operand.registers.push_back(constant(value));
    }
    operand.negated = tokens_.accept("!");
    const std::string_view name = tokens_.next();
    if (const auto found = find_register(name)) {
      operand.registers.push_back(*found);
    } else {
      unresolved_.push_back({std::string(name), function_.statements.size(), index});
    }
    if (tokens_.accept("+")) operand.number = tokens_.number();
    if (tokens_.accept("|")) parse_operand(operand, index);
  }

  Tokens& tokens_;
  SourcePlaces& places_;
  Function function_;
  std::vector<Scope> scopes_{1};
  std::map<std::string, std::int64_t, std::less<>> families_;  // %r<100>
  std::map<std::uint64_t, Register> constants_;
  std::vector<Register> dynamic_shared_;
  std::vector<Reference> unresolved_;
};

}  // namespace

Module parse_ptx(std::string_view text) {
  if (text.starts_with("\177ELF")) {
    throw Fault(CUDA_ERROR_INVALID_IMAGE, "the emulator runs PTX, and this is a cubin");
  }
  Module module;
  SourcePlaces places(text);
  std::vector<Variable> shared;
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
    } else if (tokens.accept(".global")) {
      tokens.skip_past(";");  // NVVM declares some that it never uses; a use would be refused
    } else if (tokens.accept(".shared")) {
      shared.emplace_back(tokens);
      tokens.expect(";");
    } else if (tokens.accept(".entry")) {
      module.functions.push_back(FunctionParser(tokens, places, shared).parse());
    } else if (!tokens.accept(".visible") && !tokens.accept(".extern")) {
      tokens.fail("a directive that the emulator models");
    }
  }
  return module;
}

}  // namespace attnjit::emulator
