// The decoder's walk over scopes, branches and calls. Its operands are in operands.cpp.
#include "cuda/machine/decoder.h"

#include <algorithm>

#include "cuda/machine/instructions.h"
#include "cuda/machine/machine.h"

namespace tensmith::stand_in {
namespace {

const Opcodes& opcodes() {
  static const Opcodes all = [] {
    Opcodes table;
    for (auto* add : {add_arithmetic, add_bit_operations, add_conversions, add_accesses,
                      add_collectives, add_tensor_operations}) {
      add(table);
    }
    return table;
  }();
  return all;
}

}  // namespace

Code Decoder::decode(const Function& entry) {
  code_.name = entry.name;
  code_.ptx = module_.ptx;
  Names names;
  for (const Variable& parameter : entry.parameters) {
    const uint32_t offset = round_up(code_.parameter_bytes, parameter.alignment);
    code_.parameter_offsets.push_back(offset);
    code_.parameter_bytes = offset + parameter.bytes;
    places_[&parameter] = {Space::parameter, offset};
    names[parameter.name] = {.kind = Symbol::Kind::variable, .variable = &parameter};
  }
  add_node();
  decode_body({.function = &entry, .scopes = {std::move(names)}});
  finish(std::move(draft_), code_);
  return std::move(code_);
}

void Decoder::reject(const std::string& why) const {
  throw Violation(Violation::Kind::bad_ptx,
                  code_.name + ", " + quote_line(*module_.ptx, statement_->line) + ": " + why);
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<size_t> Decoder::take_any(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take(modifier)) return &modifier - modifiers.begin();
  }
  return std::nullopt;
}

size_t Decoder::take_one(std::initializer_list<std::string_view> modifiers) {
  const std::optional<size_t> index = take_any(modifiers);
  if (!index) reject();
  return *index;
}

void Decoder::ignore_those_with(std::string_view prefix) {
  std::erase_if(modifiers_,
                [&](std::string_view modifier) { return modifier.starts_with(prefix); });
}

Type Decoder::take_type() {
  for (std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) {
      take(modifier);
      return *type;
    }
  }
  reject();
}

void Decoder::emit(Run run, const std::vector<Register>& results,
                   const std::vector<Register>& sources, Details details) {
  Draft::Step& step = node().steps.emplace_back();
  step.instruction = {.run = run, .details = details, .line = statement_->line};
  for (Register result : results) step.operands.at(step.count++) = result;
  step.results = step.count;
  for (Register source : sources) step.operands.at(step.count++) = source;
}

void Decoder::emit_to_first(Run run, size_t count, Type type, const std::vector<Register>& sources,
                            Details details) {
  std::vector<Register> results(count);
  for (Register& result : results) result = temporary(width_of(type));
  emit(run, results, sources, details);
  for (size_t index = 0; index < count; ++index)
    assign(items(0, count)[index], results[index], type);
}

Register Decoder::compute(Run run, Width width, std::initializer_list<Register> sources) {
  const Register result = temporary(width);
  emit(run, {result}, sources);
  return result;
}

void Decoder::await(Gate gate, std::optional<Register> members) {
  if (gate == Gate::whole_warp && node().block.gate == gate) return;
  const uint32_t next = add_node();
  end_node(Exit::jump, {next}, next);
  node().block.gate = gate;
  node().block.gate_line = statement_->line;
  node().members = members;
}

uint32_t Decoder::add_node() {
  draft_.nodes.emplace_back();
  return draft_.nodes.size() - 1;
}

void Decoder::end_node(Exit exit, std::vector<uint32_t> targets, uint32_t next) {
  node().block.exit = exit;
  node().block.targets = std::move(targets);
  node_ = next;
}

void Decoder::count_mentions(const Operand& operand) {
  ++mentions_[operand.text];
  for (const Operand& item : operand.items) count_mentions(item);
}

void Decoder::decode_body(Frame frame) {
  for (const Scope& scope : frame.function->scopes) {
    for (const Statement& statement : scope.statements) {
      for (const Operand& operand : statement.operands) count_mentions(operand);
    }
  }
  const Scope& body = frame.function->scopes.back();
  frames_.push_back(std::move(frame));
  decode_scope(body);
  if (const std::optional<uint32_t> next = frames_.back().return_node) {
    end_node(Exit::jump, {*next}, *next);
  }
  frames_.pop_back();
}

void Decoder::decode_scope(const Scope& scope) {
  Names& names = frames_.back().scopes.emplace_back();
  for (const Variable& variable : scope.variables) declare(variable);
  for (const Statement& statement : scope.statements) {
    if (statement.kind == Statement::Kind::label) {
      names[statement.name] = {.kind = Symbol::Kind::label, .index = add_node()};
    } else if (statement.kind == Statement::Kind::targets) {
      names[statement.name] = {.kind = Symbol::Kind::targets, .statement = &statement};
    }
  }
  for (const Statement& statement : scope.statements) {
    if (statement.scope) {
      decode_scope(frames_.back().function->scopes[*statement.scope]);
    } else if (statement.kind == Statement::Kind::label) {
      const uint32_t next = find(statement.name)->index;
      end_node(Exit::jump, {next}, next);
    } else if (statement.kind == Statement::Kind::instruction) {
      decode_instruction(statement);
    }
  }
  frames_.back().scopes.pop_back();
}

void Decoder::fork(const Operand& guard, uint32_t target, uint32_t otherwise, uint32_t next) {
  node().selector = read({.text = guard.text}, Type::pred);
  if (guard.negated) std::swap(target, otherwise);
  end_node(Exit::fork, {target, otherwise}, next);
}

// Any other instruction with a guard becomes a branch around it.
void Decoder::decode_instruction(const Statement& statement) {
  statement_ = &statement;
  modifiers_.clear();
  std::string_view opcode = statement.name;
  for (size_t dot; (dot = opcode.rfind('.')) != std::string_view::npos;
       opcode = opcode.substr(0, dot)) {
    modifiers_.insert(modifiers_.begin(), opcode.substr(dot + 1));
  }
  if (!statement.guard) return decode_operation(opcode);
  const uint32_t after = add_node();
  if (opcode == "bra") {
    ++node().block.cost;
    return fork(*statement.guard, find(operand(0).text, Symbol::Kind::label).index, after, after);
  }
  const uint32_t guarded = add_node();
  fork(*statement.guard, guarded, after, guarded);
  decode_operation(opcode);
  end_node(Exit::jump, {after}, after);
}

void Decoder::decode_operation(std::string_view opcode) {
  // The assembler leaves next to nothing of these.
  const bool is_free =
      opcode == "mov" || opcode == "cvta" || statement_->name.starts_with("ld.param");
  node().block.cost += !is_free;
  const std::optional<uint32_t> return_node = frames_.back().return_node;
  if (const auto found = opcodes().find(opcode); found != opcodes().end()) {
    found->second(*this);
    if (!modifiers_.empty())
      reject("unknown instruction, because of ." + std::string(modifiers_[0]));
  } else if (opcode == "bra") {
    end_node(Exit::jump, {find(operand(0).text, Symbol::Kind::label).index}, add_node());
  } else if (opcode == "brx") {
    branch_by_table();
  } else if (opcode == "call") {
    call();
  } else if (opcode == "ret" && return_node) {
    end_node(Exit::jump, {*return_node}, add_node());
  } else if (opcode == "ret" || opcode == "exit") {
    end_node(Exit::stop, {}, add_node());
  } else {
    reject();
  }
}

void Decoder::branch_by_table() {
  std::vector<uint32_t> targets;
  for (const Operand& label : find(operand(1).text, Symbol::Kind::targets).statement->operands) {
    targets.push_back(find(label.text, Symbol::Kind::label).index);
  }
  node().selector = read(0, Type::u32);
  node().block.exit_line = statement_->line;
  end_node(Exit::table, std::move(targets), add_node());
}

// The callee's parameters and results are other names for the caller's variables.
void Decoder::call() {
  const size_t name = operand(0).kind == Operand::Kind::list ? 1 : 0;
  const std::vector<Function>& functions = module_.syntax.functions;
  const auto callee = std::ranges::find(functions, operand(name).text, &Function::name);
  if (callee == functions.end()) reject("the module lacks " + std::string(operand(name).text));
  if (std::ranges::count(frames_, &*callee, &Frame::function) != 0) reject("a recursive call");
  Names names;
  const auto bind = [&](const std::vector<Variable>& formals, size_t index) {
    if (formals.empty()) return;
    const Operand* actual = items(index, formals.size()).data();
    for (const Variable& formal : formals) {
      names[formal.name] = find(actual++->text, Symbol::Kind::variable);
    }
  };
  bind(callee->results, 0);
  bind(callee->parameters, name + 1);
  decode_body({.function = &*callee, .return_node = add_node(), .scopes = {std::move(names)}});
}

}  // namespace tensmith::stand_in
