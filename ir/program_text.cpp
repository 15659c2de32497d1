// The printed form of kernels and programs, for dumps and tests.
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <set>

#include "ir/error.h"
#include "ir/program.h"

namespace tensmith {
namespace {

template <class Items, class Print>
std::string join(const Items& items, Print print) {
  return absl::StrJoin(items, ", ",
                       [&](std::string* out, const auto& item) { *out += print(item); });
}

std::string loops(const Exprs& counters) {
  return join(counters, [](const Expr& counter) {
    return concat(to_string(counter), " < ", to_string(counter.extent().value_or(1)));
  });
}

std::string element_text(const Element& element) {
  if (const auto* real = std::get_if<double>(&element)) return absl::StrFormat("%.9g", *real);
  return concat(std::get<int64_t>(element));
}

std::string op_text(const Op& op) {
  const std::string operands = join(op.operands, [](int operand) { return concat("%", operand); });
  std::string place = concat("b", op.buffer, "[", to_string(op.index), "]");
  switch (op.kind) {
    case Op::Kind::constant:
      return element_text(op.value);
    case Op::Kind::index:
      return to_string(op.index);
    case Op::Kind::compute:
      return concat(name_of(op.prim), "(", operands, ")");
    case Op::Kind::load:
      return place;
    case Op::Kind::store:
      return concat(place, " <- ", operands);
    case Op::Kind::choose:
      return concat("choose(", operands, ")");
    case Op::Kind::accumulator:
      return "accumulator";
    case Op::Kind::lookup:
      return concat("let ", to_string(op.index), " < ", to_string(op.limit), " <- ", operands);
  }
  return {};
}

void print_body(std::string& out, const char* title, const Body& body) {
  if (body.empty()) return;
  out += concat("    ", title, ":\n");
  for (size_t position = 0; position < body.size(); ++position) {
    const Op& op = body[position];
    out += "      ";
    if (op.kind != Op::Kind::store && op.kind != Op::Kind::lookup) {
      out += concat("%", position, ": ", to_string(op.dtype), " = ");
    }
    out += op_text(op);
    if (!op.guard.empty()) {
      out += " if " + join(op.guard, [](const Expr& term) { return to_string(term) + " >= 0"; });
    }
    out += "\n";
  }
}

void print_stage(std::string& out, const Stage& stage) {
  constexpr std::array kKinds = {"map", "reduce", "ordered", "product"};
  out += concat("  ", kKinds[static_cast<size_t>(stage.kind)], " (", loops(stage.parallel), ")");
  if (stage.kind != Stage::Kind::map) {
    out += concat(" ", name_of(stage.combiner), " over (", loops(stage.serial), ")");
  }
  if (stage.kind == Stage::Kind::product) {
    out += concat(" rows ", stage.row_rank, " panel ", stage.panel);
  }
  out += "\n";
  print_body(out, "term", stage.term);
  print_body(out, "factor", stage.factor);
  print_body(out, "epilogue", stage.epilogue);
}

class FunctionPrinter {
 public:
  FunctionPrinter(std::string& out, const Function& function) : out_(out), function_(function) {}

  void print() {
    out_ += concat("function ", function_.name, " (workspace ",
                   to_string(function_.workspace_bytes), " bytes)\n");
    print(function_.steps);
  }

 private:
  void print(const Steps& steps) {
    ++depth_;
    for (const Step& step : steps) {
      std::visit([this](const auto& action) { this->print(action); }, step.action);
    }
    --depth_;
  }

  void print(const Launch& launch) {
    std::set<std::string> renamed;
    for (const auto& [symbol, value] : launch.sizes) {
      renamed.insert(concat(", ", to_string(symbol), " = ", to_string(value)));
    }
    const std::string sizes = absl::StrJoin(renamed, "");
    const bool named = !launch.origins.empty() && launch.origins.front();
    line(concat("k", launch.kernel, "(", join(launch.buffers, [&](int id) { return name(id); }),
                sizes, launch.joins_next ? ") &" : ")",
                named ? "  # " + launch.origins.front()->node : ""));
  }
  void print(const Allocate& allocate) {
    const Buffer& buffer = function_.buffers[allocate.buffer];
    std::string text = concat("allocate ", name(allocate.buffer), ": ", to_string(buffer.type));
    if (buffer.home == Buffer::Home::workspace) text += " at " + to_string(buffer.offset);
    if (buffer.home == Buffer::Home::arena) text += concat(" in block ", buffer.slot);
    line(text);
  }
  void print(const Copy& copy) { line(concat("copy ", name(copy.from), " to ", name(copy.to))); }
  void print(const Hold& hold) {
    line(concat("hold ", name(hold.from), " as ", name(hold.handle),
                hold.earlier ? " after " + name(*hold.earlier) : ""));
  }
  void print(const Fetch& fetch) {
    line(concat("fetch ", name(fetch.handle), " to ", name(fetch.to)));
  }
  void print(const Save& save) {
    line(concat("save ", name(save.input), " at ", name(save.places), " to ", name(save.to)));
  }
  void print(const Bind& bind) {
    line(concat("bind ", to_string(bind.symbol), " to ", name(bind.buffer)));
  }
  void print(const Check& check) { line("check " + to_string(check.condition)); }
  void print(const Branch& branch) {
    line("if " + name(branch.predicate));
    print(branch.then);
    line("else");
    print(branch.otherwise);
  }
  void print(const Loop& loop) {
    if (loop.turns) {
      line(concat("repeat ", to_string(*loop.turns), " times"));
    } else {
      line("loop");
      print(loop.test);
      line("while " + name(loop.predicate));
    }
    print(loop.body);
  }

  std::string name(int id) const {
    const Buffer& buffer = function_.buffers[id];
    if (buffer.home == Buffer::Home::input) return concat("input", buffer.slot);
    if (buffer.home == Buffer::Home::output) return concat("output", buffer.slot);
    if (buffer.home == Buffer::Home::stored) return concat("stored", buffer.slot);
    return concat("t", id);
  }

  void line(const std::string& text) { out_ += std::string(2 * depth_, ' ') + text + "\n"; }

  std::string& out_;
  const Function& function_;
  size_t depth_ = 0;
};

}  // namespace

std::string to_string(const Kernel& kernel) {
  int number = 0;
  std::string out = "(" + join(kernel.buffers, [&](const KernelBuffer& buffer) {
                      std::string text = concat("b", number++, ": ", to_string(buffer.dtype));
                      if (buffer.local_size)
                        text += concat(" local[", to_string(*buffer.local_size), "]");
                      return text;
                    });
  out += ")";
  if (!kernel.outer.empty()) out += concat(" for (", loops(kernel.outer), ")");
  out += "\n";
  for (const Stage& stage : kernel.stages) print_stage(out, stage);
  if (const auto& call = kernel.routine) {
    out += concat("  routine ", call->name, to_string(call->integers), " in ",
                  to_string(call->tasks), " tasks\n");
  }
  return out;
}

std::string to_string(const Program& program) {
  std::string out;
  for (const Function& entry : program.entries) FunctionPrinter(out, entry).print();
  for (size_t slot = 0; slot < program.stored.size(); ++slot) {
    constexpr std::array kKinds = {"literal", "parameter ", "prepared"};
    const Stored& stored = program.stored[slot];
    out += concat("stored", slot, ": ", to_string(stored.data.type()), " ",
                  kKinds[static_cast<size_t>(stored.kind)], stored.name, "\n");
  }
  for (const Preparation& preparation : program.preparations) {
    FunctionPrinter(out, preparation.function).print();
  }
  for (size_t number = 0; number < program.kernels.size(); ++number) {
    out += concat("kernel k", number, to_string(program.kernels[number]));
  }
  return out;
}

}  // namespace tensmith
