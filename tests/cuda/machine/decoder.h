// Turns an entry function's syntax into code. It keeps the names, the control flow and the calls;
// a function for each opcode (instructions.h) says through it what an instruction computes.
#pragma once

#include <initializer_list>
#include <map>
#include <span>
#include <unordered_map>

#include "cuda/machine/draft.h"

namespace tensmith::stand_in {

inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

inline Width width_of(Type type) {
  if (type == Type::pred) return Width::predicate;
  return bytes_of(type) == 8 ? Width::wide : Width::narrow;
}

struct ModuleContext {
  std::shared_ptr<const std::string> ptx;
  Syntax syntax;
  std::unordered_map<const Variable*, uint64_t> addresses;  // in global and constant memory
};

class Decoder {
 public:
  explicit Decoder(const ModuleContext& module) : module_(module) {}

  Code decode(const Function& entry);

  // Each modifier of the instruction must be taken. Types are taken from left to right.
  bool take(std::string_view modifier);
  // The index of the first that is there.
  std::optional<size_t> take_any(std::initializer_list<std::string_view> modifiers);
  size_t take_one(std::initializer_list<std::string_view> modifiers);
  void ignore_those_with(std::string_view prefix);
  Type take_type();
  [[noreturn]] void reject(const std::string& why = "unknown instruction") const;

  size_t operand_count() const { return statement_->operands.size(); }
  const Operand& operand(size_t index) const;
  // The items of a list of that length. One operand is a list of itself.
  std::span<const Operand> items(size_t index, size_t count) const;

  // Whether a register is named just once in the function.
  bool is_unused(const Operand& operand) const { return mentions_.at(operand.text) == 1; }

  Register read(const Operand& operand, Type type);
  Register read(size_t index, Type type) { return read(operand(index), type); }
  // The base of an address. Fills in the rest of it, given the instruction's space.
  Register read_address(size_t index, Details& details);
  Register constant(uint64_t bits, Width width = Width::narrow);
  Register temporary(Width width);
  Register carry();
  // The type says how to extend the value, should the operand be wider.
  void assign(const Operand& operand, Register value, Type type);
  void assign(size_t index, Register value, Type type) { assign(operand(index), value, type); }
  void copy(Register to, Register from);

  void emit(Run run, const std::vector<Register>& results, const std::vector<Register>& sources,
            Details details = {});
  // Its results go to the first operand, which is a list of that many.
  void emit_to_first(Run run, size_t count, Type type, const std::vector<Register>& sources,
                     Details details = {});
  // Emits an instruction with one result.
  Register compute(Run run, Width width, std::initializer_list<Register> sources);
  // What is emitted next waits for those threads.
  void await(Gate gate, std::optional<Register> members = {});

 private:
  struct Symbol {
    enum class Kind : uint8_t { value, range, variable, label, targets };

    Kind kind = Kind::value;
    uint32_t index = 0;  // of a register or a node
    const Variable* variable = nullptr;
    const Statement* statement = nullptr;
  };
  using Names = std::unordered_map<std::string_view, Symbol>;
  // An inlined call, or the entry.
  struct Frame {
    const Function* function;
    std::optional<uint32_t> return_node;
    std::vector<Names> scopes;
  };
  struct Place {
    Space space;
    uint64_t address;
  };

  Draft::Node& node() { return draft_.nodes[node_]; }
  uint32_t add_node();
  Register add_register(Draft::RegisterFacts facts);
  void end_node(Exit exit, std::vector<uint32_t> targets, uint32_t next);
  std::optional<Symbol> find(std::string_view name);
  Symbol find(std::string_view name, Symbol::Kind kind);
  Place place_of(const Variable& variable);
  Register read_name(std::string_view name, Width width);
  void declare(const Variable& variable);
  void count_mentions(const Operand& operand);
  void decode_body(Frame frame);
  void decode_scope(const Scope& scope);
  void decode_instruction(const Statement& statement);
  void decode_operation(std::string_view opcode);
  void fork(const Operand& guard, uint32_t target, uint32_t otherwise, uint32_t next);
  void branch_by_table();
  void call();

  const ModuleContext& module_;
  Code code_;
  Draft draft_;
  uint32_t node_ = 0;
  std::vector<Frame> frames_;
  std::unordered_map<const Variable*, Place> places_;
  std::map<std::pair<Width, uint64_t>, Register> constants_;
  std::unordered_map<std::string_view, Register> specials_;
  std::unordered_map<std::string_view, int> mentions_;  // in all the functions counted so far
  std::optional<Register> carry_;
  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
};

}  // namespace tensmith::stand_in
