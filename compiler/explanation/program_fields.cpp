#include "compiler/explanation/program_fields.h"

#include <algorithm>
#include <array>

#include "ir/input_symbols.h"
#include "ir/stored_sources.h"
#include "passes/analysis/lifetimes.h"

namespace tensmith::explanation {
namespace {

using Buffers = std::vector<int>;

Buffers read_by(const Launch& launch, const Kernel& kernel) {
  if (kernel.routine) {
    return {launch.buffers.begin(), launch.buffers.begin() + kernel.routine_operands};
  }
  Buffers read;
  for (const Stage& stage : kernel.stages) {
    for_each_op(stage, [&](const Op& op) {
      if (op.kind == Op::Kind::load && op.buffer < std::ssize(launch.buffers)) {
        read.push_back(launch.buffers[op.buffer]);
      }
    });
  }
  return read;
}

List list_of(const Buffers& buffers) {
  List list;
  for (const int buffer : buffers) list.add(buffer);
  return list;
}

List set_of(Buffers buffers) {
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return list_of(buffers);
}

// Lists the steps that touch memory, with those of branches and loops in line.
class StepLister {
 public:
  StepLister(const Program& program, const Function& entry, Tables& tables)
      : program_(program), tables_(tables) {
    list(entry.steps);
  }

  const List& steps() const { return steps_; }

  // The fields for the first and the last of the steps in that time.
  std::string span_of(const Lifetime& lifetime) const {
    const auto first = std::ranges::lower_bound(times_, lifetime.first) - times_.begin();
    const auto last = std::ranges::upper_bound(times_, lifetime.last) - times_.begin() - 1;
    return concat(field("first", static_cast<int>(first)), ",",
                  field("last", static_cast<int>(last)));
  }

 private:
  void list(const Steps& steps) {
    walk_in_time(steps, now_, [this](const auto& action) { visit(action); });
  }

  void list_inner(const Steps& steps) {
    ++depth_;
    list(steps);
    --depth_;
  }

  void add(std::string_view kind, const Buffers& reads, const Buffers& writes,
           std::span<const OriginRef> origins = {}, const std::string& more = "") {
    List positions;
    for (const OriginRef& origin : origins) {
      if (origin) positions.add(tables_.origin(origin));
    }
    steps_.add(R"({"kind":")", kind, "\",", field("depth", depth_), ",",
               field("reads", set_of(reads)), ",", field("writes", set_of(writes)), ",",
               field("origins", positions), more, "}");
    times_.push_back(now_);
  }

  void visit(const Launch& launch) {
    const Kernel& kernel = program_.kernels[launch.kernel];
    add("launch", read_by(launch, kernel), written_by(launch, kernel), launch.origins,
        concat(",", field("kernel", launch.kernel), ",",
               field("buffers", list_of(launch.buffers))));
  }
  void visit(const Allocate& /*allocate*/) {}
  void visit(const Check& /*check*/) {}
  void visit(const Copy& copy) { add("copy", {copy.from}, {copy.to}); }
  void visit(const Hold& hold) {
    add("hold", {hold.from, hold.earlier.value_or(hold.from)}, {hold.handle});
  }
  void visit(const Fetch& fetch) { add("fetch", {fetch.handle}, {fetch.to}); }
  void visit(const Save& save) { add("save", {save.input, save.places}, {save.to}); }
  void visit(const Bind& bind) { add("bind", {bind.buffer}, {}, {&bind.origin, 1}); }
  void visit(const Branch& branch) {
    add("branch", {branch.predicate}, {});
    list_inner(branch.then);
    list_inner(branch.otherwise);
  }
  void visit(const Loop& loop) {
    list_inner(loop.test);
    ++now_;
    add("loop", loop.turns ? Buffers() : Buffers{loop.predicate}, {});
    list_inner(loop.body);
  }

  const Program& program_;
  Tables& tables_;
  List steps_;
  std::vector<int> times_;  // of the steps, as a `Lifetime` counts them
  int now_ = 0;
  int depth_ = 0;
};

// By buffer, those that the memory plan worked with.
std::vector<std::optional<Lifetime>> planned_lifetimes(Function entry) {
  for (Buffer& buffer : entry.buffers) {
    if (buffer.home == Buffer::Home::workspace || buffer.home == Buffer::Home::arena) {
      buffer.home = Buffer::Home::temporary;
    }
  }
  std::vector<std::optional<Lifetime>> lifetimes(entry.buffers.size());
  for (const Lifetime& lifetime : temporary_lifetimes(entry)) lifetimes[lifetime.buffer] = lifetime;
  return lifetimes;
}

// A prepared tensor is named after the first parameter that it is made from.
std::vector<std::string> name_stored(const Program& program) {
  std::vector<std::string> names;
  names.reserve(program.stored.size());
  for (const Stored& tensor : program.stored) names.push_back(tensor.name);
  for (const auto& [slot, function] : program.preparations) {
    for (const int64_t source : stored_sources(function)) {
      if (names[slot].empty()) names[slot] = program.stored[source].name;
    }
  }
  return names;
}

List list_buffers(const Program& program, const Function& entry, const StepLister& steps,
                  Tables& tables) {
  const std::vector<std::string> stored_names = name_stored(program);
  const std::vector<std::optional<Lifetime>> lifetimes = planned_lifetimes(entry);
  const auto named = [&](std::string_view home, const std::string& name) {
    return concat(home, "\",", field("name", tables.text(name)));
  };
  const auto place_of = [&](const Buffer& buffer) -> std::string {
    switch (buffer.home) {
      case Buffer::Home::input: {
        const Input& input = entry.signature.inputs[buffer.slot];
        return named(input.initial_state ? "state" : "input", input.name);
      }
      case Buffer::Home::output:
        return named("output", entry.signature.outputs[buffer.slot].name);
      case Buffer::Home::stored: {
        constexpr std::array kKinds = {"literal", "parameter", "prepared"};
        return named(kKinds[static_cast<size_t>(program.stored[buffer.slot].kind)],
                     stored_names[buffer.slot]);
      }
      case Buffer::Home::workspace:
        return concat("workspace\",", field("offset", tables.size(buffer.offset)));
      case Buffer::Home::arena:
        return concat("arena\",", field("block", buffer.slot));
      case Buffer::Home::fetched:
        return "fetched\"";
      case Buffer::Home::temporary:
        break;
    }
    bug("the memory plan has left a buffer without a place");
  };
  List buffers;
  for (const Buffer& buffer : entry.buffers) {
    const std::optional<Lifetime>& lifetime = lifetimes[buffers.size()];
    const int type = tables.type(buffer.type);
    buffers.add(R"({"home":")", place_of(buffer), ",", field("type", type),
                lifetime ? "," + steps.span_of(*lifetime) : "", "}");
  }
  return buffers;
}

List list_symbols(const Function& entry, Tables& tables) {
  List symbols;
  for (const SymbolSolution& solution : solve_input_symbols(entry.input_types)) {
    List item;
    item.add(tables.size(solution.symbol));
    item.add(tables.text(entry.signature.inputs[solution.input].name));
    item.add(solution.axis);
    item.add(solution.scale);
    item.add(tables.size(solution.offset));
    symbols.add(item.json());
  }
  return symbols;
}

}  // namespace

std::string program_fields(const Program& program, const Function& entry, Tables& tables) {
  const StepLister steps(program, entry, tables);
  const List buffers = list_buffers(program, entry, steps, tables);
  const List symbols = list_symbols(entry, tables);
  return concat(field("steps", steps.steps()), ",", field("buffers", buffers), ",",
                field("symbols", symbols), ",",
                field("workspace", tables.size(entry.workspace_bytes)));
}

}  // namespace tensmith::explanation
