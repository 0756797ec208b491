#include "tools/emulator/parser/function_parser.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

constexpr const char* kEndOfCall = "end of call";  // no label of PTX has a space

class FunctionParser {
 public:
  FunctionParser(const Tokens& tokens, SourcePlaces& places, ModuleScope& module)
      : tokens_(tokens), places_(places), module_(module) {
    function_.name = tokens_.next();
    for (const Variable& variable : module.shared()) declare_shared(variable);
    shared_scope_ = scopes_.front();
  }

  Function parse() {
    parse_header();
    parse_scope();
    refuse_unresolved_names(0);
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

  Extent parse_extent() {
    Extent extent{1, 1, 1};
    for (unsigned& size : extent) {
      size = tokens_.number();
      if (!tokens_.accept(",")) break;
    }
    return extent;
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
        function_.most_threads = volume(parse_extent());
      } else if (tokens_.accept(".reqnctapercluster")) {
        function_.cluster = parse_extent();
      } else if (tokens_.accept(".explicitcluster")) {
        function_.needs_cluster = true;
      } else if (tokens_.accept(".maxclusterrank")) {
        function_.most_blocks_in_cluster = tokens_.number();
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

  void refuse_unresolved_names(std::size_t first) const {
    if (first == unresolved_.size()) return;
    throw Fault(CUDA_ERROR_INVALID_PTX, "{}: the emulator does not know the name {}",
                function_.statements[unresolved_[first].statement].place, unresolved_[first].name);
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
    } else if (tokens_.accept(".param")) {
      const Variable variable(tokens_);
      const Register address = new_register();
      function_.presets.push_back({address, variable.place_in(function_.local_bytes)});
      call_parameters_.insert(address);
      declare(variable.name, address);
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
    if (name == "WARP_SZ") return constant(kWarpSize);
    if (const auto address = module_.address_of_global(name)) return constant(*address);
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
    if (statement.opcode == "call" || statement.opcode == "call.uni") return inline_call(statement);
    while (!tokens_.accept(";")) {
      if (!statement.operands.empty()) tokens_.expect(",");
      const std::size_t index = statement.operands.size();
      parse_operand(statement.operands.emplace_back(), index);
    }
    redirect_call_parameter(statement);
    if (statement.opcode == "ret" && !callees_.empty()) {
      statement.opcode = "bra";
      statement.operands.resize(1);
      unresolved_.push_back({kEndOfCall, function_.statements.size(), 0});
    }
    function_.statements.push_back(std::move(statement));
  }

  // A call's parameters differ from lane to lane, unlike a kernel's, so they are in local memory.
  void redirect_call_parameter(Statement& statement) const {
    const std::size_t space = statement.opcode.find(".param.");
    if (space == std::string::npos) return;
    const auto is_of_call = [&](const Operand& operand) {
      return !operand.registers.empty() && call_parameters_.contains(operand.registers.front());
    };
    if (!callees_.empty() ||
        std::any_of(statement.operands.begin(), statement.operands.end(), is_of_call)) {
      statement.opcode.replace(space, std::string_view(".param").size(), ".local");
    }
  }

  // "(a, b)", or nothing.
  std::vector<Register> parse_arguments() {
    std::vector<Register> addresses;
    if (!tokens_.accept("(")) return addresses;
    while (!tokens_.accept(")")) {
      const auto address = find_register(tokens_.peek());
      if (!address || !call_parameters_.contains(*address)) tokens_.fail("a .param variable");
      addresses.push_back(*address);
      tokens_.next();
      tokens_.accept(",");
    }
    return addresses;
  }

  void bind_parameters(const std::vector<Register>& arguments) {
    if (!tokens_.accept("(") && arguments.empty()) return;
    for (const Register address : arguments) {
      declare(Variable(tokens_).name, address);
      tokens_.accept(",");
    }
    tokens_.expect(")");
  }

  void inline_call(const Statement& call) {
    if (!call.guard.registers.empty()) tokens_.fail("a call without a guard");
    const std::vector<Register> results = parse_arguments();
    tokens_.accept(",");
    const std::string_view name = tokens_.next();
    const std::optional<Tokens> definition = module_.definition_of(name);
    if (!definition || !callees_.insert(name).second) {
      throw Fault(CUDA_ERROR_INVALID_PTX, "{}: the emulator cannot call {}, which {}", call.place,
                  name, definition ? "is recursive" : "has no body in the module");
    }
    tokens_.accept(",");
    const std::vector<Register> arguments = parse_arguments();
    tokens_.expect(";");

    const Tokens after_call = std::exchange(tokens_, *definition);
    auto caller_scopes = std::exchange(scopes_, {shared_scope_});
    auto caller_families = std::exchange(families_, {});
    parse_callee(results, arguments);
    families_ = std::move(caller_families);
    scopes_ = std::move(caller_scopes);
    tokens_ = after_call;
    callees_.erase(name);
  }

  void parse_callee(const std::vector<Register>& results, const std::vector<Register>& arguments) {
    const std::size_t first_reference = unresolved_.size();
    bind_parameters(results);
    tokens_.next();  // its name
    bind_parameters(arguments);
    tokens_.accept(".noreturn");
    tokens_.expect("{");
    parse_scope();
    scopes_.back().labels[kEndOfCall] = function_.statements.size();
    resolve_names(first_reference);
    refuse_unresolved_names(first_reference);
  }

  void parse_operand(Operand& operand, std::size_t index) {
    if (tokens_.peek() == "[" || tokens_.peek() == "{") {
      const std::string_view closing = tokens_.next() == "[" ? "]" : "}";
      do {
        parse_operand(operand, index);
      } while (tokens_.accept(","));
      if (closing == "]" && tokens_.accept("+")) operand.number = tokens_.number();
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
    if (tokens_.accept("|")) parse_operand(operand, index);
  }

  Tokens tokens_;
  SourcePlaces& places_;
  ModuleScope& module_;
  Function function_;
  Scope shared_scope_;  // the module's shared variables
  std::vector<Scope> scopes_{1};
  std::map<std::string, std::int64_t, std::less<>> families_;  // %r<100>
  std::map<std::uint64_t, Register> constants_;
  std::vector<Register> dynamic_shared_;
  std::vector<Reference> unresolved_;
  std::set<Register> call_parameters_;
  std::set<std::string_view> callees_;  // those being inlined
};

}  // namespace

Function parse_kernel(const Tokens& tokens, SourcePlaces& places, ModuleScope& module) {
  return FunctionParser(tokens, places, module).parse();
}

}  // namespace attnjit::emulator
