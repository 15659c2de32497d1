// A body runs at many points at once, each a lane, and the interpreter does its arithmetic. All of
// a body's loads come before its store, so a stage whose parallel points depend on each other
// fails.
#include "codegen/kernel_simulator.h"

#include <algorithm>
#include <cstring>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/interpreter.h"

namespace tensmith::testing {
namespace {

std::byte* bytes_of(const TensorData& data) { return const_cast<std::byte*>(data.bytes.get()); }

TensorData evaluate_with(const std::vector<TensorData>& operands,
                         absl::FunctionRef<Value(const Values&)> build) {
  Graph graph;
  Values inputs;
  for (const TensorData& operand : operands) {
    inputs.push_back(graph.add_input({concat("x", inputs.size())}, operand.type()));
  }
  graph.add_output({"y"}, build(inputs));
  return interpret(graph, operands)[0];
}

int64_t combine(Expr::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Expr::Kind::add:
      return a + b;
    case Expr::Kind::mul:
      return a * b;
    case Expr::Kind::min:
      return std::min(a, b);
    case Expr::Kind::max:
      return std::max(a, b);
    default:
      return (kind == Expr::Kind::mod ? mod(a, b) : floor_div(a, b)).constant();
  }
}

// Points of an iteration space, and the value of each symbol there.
struct Lanes {
  int64_t count = 1;
  absl::flat_hash_map<Expr, Ints> symbols;

  Ints values(const Expr& expr) const {
    if (expr.is_constant()) return Ints(count, expr.constant());
    if (expr.kind() == Expr::Kind::symbol) {
      if (!symbols.contains(expr)) bug("'", expr.name(), "' has no value");
      return symbols.at(expr);
    }
    Ints result = values(expr.operands()[0]);
    const auto step = std::bind_front(combine, expr.kind());
    for (const Expr& operand : expr.operands().subspan(1)) {
      std::ranges::transform(result, values(operand), result.begin(), step);
    }
    return result;
  }

  // Negative where the guard fails.
  Ints slack(const Exprs& guard) const {
    Ints least(count);
    for (const Expr& term : guard) {
      std::ranges::transform(least, values(term), least.begin(), std::ranges::min);
    }
    return least;
  }

  // Each lane becomes `extent` lanes in a row.
  void spread(const Expr& counter, int64_t extent) {
    for (auto& [symbol, old] : symbols) {
      Ints repeated;
      for (int64_t value : old) repeated.insert(repeated.end(), extent, value);
      old = std::move(repeated);
    }
    count *= extent;
    Ints& fresh = symbols[counter] = Ints(count);
    for (int64_t lane = 0; lane < count; ++lane) fresh[lane] = lane % extent;
  }
};

class KernelSimulator {
 public:
  KernelSimulator(const Kernel& kernel, std::vector<Memory> buffers, const Substitution& sizes)
      : kernel_(kernel), buffers_(std::move(buffers)) {
    for (const Expr& symbol : kernel.symbols) {
      start_.symbols[symbol] = {substitute(symbol, sizes).constant()};
    }
  }

  // Backwards, since the outer points may run in any order.
  void run() {
    const Lanes outer = spread(start_, kernel_.outer);
    buffers_.resize(kernel_.buffers.size());
    for (int64_t lane = outer.count; lane-- > 0;) {
      std::vector<std::vector<std::byte>> locals(buffers_.size());
      for (size_t i = 0; i < buffers_.size(); ++i) {
        const auto& [dtype, size] = kernel_.buffers[i];
        if (!size) continue;
        locals[i].assign(start_.values(*size)[0] * bit_width(dtype) / 8, kUnwritten);
        buffers_[i] = locals[i];
      }
      Lanes point;
      for (const auto& [symbol, values] : outer.symbols) point.symbols[symbol] = {values[lane]};
      for (const Stage& stage : kernel_.stages) run_stage(stage, spread(point, stage.parallel));
    }
  }

 private:
  Lanes spread(Lanes lanes, const Exprs& counters) const {
    for (const Expr& counter : counters) {
      lanes.spread(counter, start_.values(extent_of(counter))[0]);
    }
    return lanes;
  }

  void run_stage(const Stage& stage, const Lanes& lanes) {
    if (lanes.count == 0) return;
    if (stage.kind == Stage::Kind::ordered) return run_ordered(stage, lanes);
    if (stage.kind != Stage::Kind::map) accumulator_ = fold(stage, lanes);
    run_body(stage.epilogue, lanes);
  }

  TensorData fold(const Stage& stage, const Lanes& lanes) {
    const Lanes all = spread(lanes, stage.serial);
    std::vector<TensorData> terms = {run_body(stage.term, all)};
    if (stage.kind == Stage::Kind::product) terms.push_back(run_body(stage.factor, all));
    return evaluate_with(terms, [&](const Values& x) {
      Value term = x[0];
      if (x.size() > 1) {
        const DType dtype = is_float(term.dtype()) ? compute_type(term.dtype()) : DType::i32;
        term = prims::apply(Prim::mul, {prims::convert(x[0], dtype), prims::convert(x[1], dtype)});
      }
      const absl::flat_hash_map<Prim, Prim> reductions = {{Prim::add, Prim::sum},
                                                          {Prim::mul, Prim::prod},
                                                          {Prim::maximum, Prim::amax},
                                                          {Prim::minimum, Prim::amin}};
      term = prims::reshape(term, {lanes.count, all.count / lanes.count});
      return prims::reshape(prims::reduce(reductions.at(stage.combiner), term, {1}), {lanes.count});
    });
  }

  void run_ordered(const Stage& stage, Lanes lanes) {
    const Lanes order = spread(start_, stage.serial);
    for (int64_t step = 0; step < order.count; ++step) {
      for (const Expr& counter : stage.serial) {
        lanes.symbols[counter].assign(lanes.count, order.symbols.at(counter)[step]);
      }
      if (!stage.term.empty()) {
        const TensorData term = run_body(stage.term, lanes);
        accumulator_ = step == 0 ? term : evaluate_with({accumulator_, term}, [&](const Values& x) {
          return prims::apply(stage.combiner, x);
        });
      }
      run_body(stage.epilogue, lanes);
    }
  }

  TensorData run_body(const Body& body, Lanes lanes) {
    std::vector<TensorData> values;
    for (const Op& op : body) {
      std::vector<TensorData> operands;
      operands.reserve(op.operands.size());
      for (int operand : op.operands) operands.push_back(values[operand]);
      values.push_back(run_op(op, operands, lanes));
      if (values.back().dtype != op.dtype) bug("an operation does not have its stated type");
    }
    return values.back();
  }

  TensorData run_op(const Op& op, const std::vector<TensorData>& operands, Lanes& lanes) {
    switch (op.kind) {
      case Op::Kind::constant:
        return TensorData::of(op.dtype, {lanes.count}, std::vector(lanes.count, op.value));
      case Op::Kind::index: {
        const Ints values = lanes.values(op.index);
        return TensorData::of(DType::i64, {lanes.count},
                              std::vector<Element>(values.begin(), values.end()));
      }
      case Op::Kind::compute:
        return evaluate_with(operands, [&](const Values& x) {
          if (op.prim == Prim::bitcast) return prims::bitcast(x[0], op.dtype);
          return op.prim == Prim::convert ? prims::convert(x[0], op.dtype)
                                          : prims::apply(op.prim, x);
        });
      case Op::Kind::accumulator:
        return accumulator_;
      case Op::Kind::lookup:
        lanes.symbols[op.index] = look_up(op, operands[0], lanes);
        return operands[0];
      default:
        return move_elements(op, operands, lanes);
    }
  }

  static Ints look_up(const Op& op, const TensorData& given, const Lanes& lanes) {
    const Ints slack = lanes.slack(op.guard);
    const Ints limits = lanes.values(op.limit);
    Ints found(lanes.count);
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      const auto index = std::get<int64_t>(given.at(lane));
      if (index >= 0 && index < limits[lane]) {
        found[lane] = index;
      } else if (slack[lane] >= 0) {
        fail("index ", index, " is out of range for the size ", limits[lane]);
      }
    }
    return found;
  }

  // A load, a store or a choice.
  TensorData move_elements(const Op& op, const std::vector<TensorData>& operands,
                           const Lanes& lanes) {
    const int64_t width = bit_width(op.dtype) / 8;
    const Ints slack = lanes.slack(op.guard);
    const Ints positions = lanes.values(op.index);
    TensorData result = TensorData::zeros(op.dtype, {lanes.count});
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      const auto in = [&](const TensorData& data) { return bytes_of(data) + (lane * width); };
      if (op.kind == Op::Kind::choose) {
        std::memcpy(in(result), in(operands[slack[lane] >= 0 ? 0 : 1]), width);
      } else if (slack[lane] >= 0) {
        const Memory memory = buffers_[op.buffer];
        const int64_t offset = positions[lane] * width;
        if (offset < 0 || offset + width > std::ssize(memory)) {
          bug("element ", positions[lane], " lies outside buffer ", op.buffer, " of a kernel");
        }
        if (op.kind == Op::Kind::load) std::memcpy(in(result), &memory[offset], width);
        if (op.kind == Op::Kind::store) std::memcpy(&memory[offset], in(operands[0]), width);
      }
    }
    return result;
  }

  const Kernel& kernel_;
  std::vector<Memory> buffers_;
  Lanes start_;  // one lane, with the size symbols
  TensorData accumulator_;
};

// Distinct buffers may overlap only if both are just read.
void require_no_overlap(const Kernel& kernel, const std::vector<Memory>& buffers) {
  for (const Stage& stage : kernel.stages) {
    const Op& store = stage.epilogue.back();
    if (store.buffer >= std::ssize(buffers)) continue;
    const Memory written = buffers[store.buffer];
    const auto overlaps = [&](Memory other) {
      return std::max(written.data(), other.data()) <
             std::min(written.data() + written.size(), other.data() + other.size());
    };
    if (std::ranges::count_if(buffers, overlaps) > 1) bug("a kernel's buffers overlap");
  }
}

}  // namespace

void simulate(const Kernel& kernel, std::vector<Memory> buffers, const Substitution& sizes) {
  require_no_overlap(kernel, buffers);
  KernelSimulator(kernel, std::move(buffers), sizes).run();
}

}  // namespace tensmith::testing
