// The text of a PTX module as a tree. Every name is a view of that text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensmith::stand_in {

enum class Type : uint8_t {
  pred,
  b8,
  b16,
  b32,
  b64,
  u8,
  u16,
  u32,
  u64,
  s8,
  s16,
  s32,
  s64,
  f16,
  bf16,
  f16x2,
  bf16x2,
  tf32,
  f32,
  f64
};

std::optional<Type> type_named(std::string_view name);
uint32_t bytes_of(Type type);
inline bool is_signed(Type type) { return type >= Type::s8 && type <= Type::s64; }
inline bool is_float(Type type) { return type >= Type::f16; }

enum class Space : uint8_t { generic, global, constant, shared, local, parameter, registers };

struct Operand {
  // A list is {a, b}, (a, b) or a|b. An address is [name + offset].
  enum class Kind : uint8_t { name, number, list, address };

  Kind kind = Kind::name;
  bool negated = false;  // by ! or -
  std::string_view text;
  int64_t offset = 0;
  std::vector<Operand> items;
};

// The bits of a number, as an operand of that type.
uint64_t bits_of(const Operand& number, Type type);

struct Variable {
  std::string_view name;
  Space space = Space::registers;
  Type type = Type::b8;
  uint32_t alignment = 1;
  uint32_t bytes = 0;  // 0 for dynamic shared memory
  uint32_t range = 0;  // of registers: 8 for %r<8>
  std::vector<Operand> values;
};

struct Statement {
  enum class Kind : uint8_t { instruction, label, targets };

  Kind kind = Kind::instruction;
  uint32_t line = 0;
  std::string_view name;  // an instruction's includes its modifiers
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  std::optional<size_t> scope;  // an index of Function::scopes, in place of an instruction
};

struct Scope {
  std::vector<Variable> variables;
  std::vector<Statement> statements;
};

struct Function {
  std::string_view name;
  bool is_entry = false;
  uint32_t most_threads = 1024;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::vector<Scope> scopes;  // the body is the last
};

struct Syntax {
  int architecture = 0;
  std::vector<Variable> variables;
  std::vector<Function> functions;  // those that have a body
};

Syntax parse(std::string_view ptx);

// "line 12 of the PTX, `add.s32 %r1, %r2, 1;`"
std::string quote_line(std::string_view ptx, uint32_t line);

}  // namespace tensmith::stand_in
