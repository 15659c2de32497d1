// runtime/routines/ says what the buffers and the integers of each routine are.
#include "codegen/cuda/routines/kernel.h"

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/point_launch.h"
#include "codegen/cuda/routines/fourier_kernel.h"
#include "codegen/cuda/routines/sort_kernel.h"

namespace tensmith::cuda {
namespace {

// A row of boxes has one block, so that is large. With more threads, f64 boxes would spill.
constexpr int kSuppressionThreads = 512;

DType operand_type(const Emission& emission) { return emission.kernel().buffers[0].dtype; }

void emit_ranks(Emission& emission, const RoutineCall& call) {
  const Expr& length = call.integers[0];
  const Expr& first = call.integers[1];
  const Expr& count = call.integers[2];
  Sorting sorting{.rows = call.tasks,
                  .length = length,
                  .key = operand_type(emission),
                  .keep = first + count,
                  .applies = min(count, 1)};
  sorting.key_at = [&](Writer& out, const Expr& row, const Expr& position) {
    return concat("b0[", out.index(row * length + position), "]");
  };
  sorting.take = [&](Writer& out) {
    out.line("const i64 place = rank - ", out.index(first), ";");
    out.line("if (place >= 0) b1[row * ", out.index(count), " + place] = item.position;");
  };
  emit_sort(emission, sorting);
}

// A thread takes a pack of columns through one bag.
class BagEmitter {
 public:
  BagEmitter(Emission& emission, const RoutineCall& call)
      : emission_(emission),
        call_(call),
        dtype_(operand_type(emission)),
        width_(call.integers[0]),
        bag_(Expr::counter("bag", call.tasks)),
        column_(Expr::counter("column", width_)),
        pack_(pack_dividing(width_, dtype_)) {}

  void emit_sums() {
    launch(dtype_, [&](Writer& out, const Points& points) {
      visit_rows(out, points, [&](size_t i, const std::string& value) {
        const std::string term = call_.integers[3] == 0 ? value : "b3[at] * " + value;
        out.line("results[", i, "] += counts ? ", term, " : 0;");
      });
    });
  }

  void emit_maxima() {
    launch(DType::i64, [&](Writer& out, const Points& points) {
      out.line(value_type(dtype_), " peaks[", pack_, "] = {};");
      visit_rows(out, points, [&](size_t i, const std::string& value) {
        out.block(concat("if (counts && (is_first || ", value, " > peaks[", i, "]))"), [&] {
          out.line("peaks[", i, "] = ", value, ";");
          out.line("results[", i, "] = b1[at];");
        });
      });
    });
  }

 private:
  // `fold` fills the array `results`.
  void launch(DType result, absl::FunctionRef<void(Writer&, const Points&)> fold) {
    const Body store =
        storing_to(emission_.kernel().routine_operands, result, bag_ * width_ + column_);
    launch_points(emission_, {{bag_, column_}, pack_}, [&](Writer& out, Points points) {
      out.line(value_type(result), " results[", pack_, "] = {};");
      fold(out, points);
      for (int64_t i = 0; i < pack_; ++i) points.accumulators.push_back(concat("results[", i, "]"));
      emit_body(out, store, points);
    });
  }

  // Rows that are skipped are read too: without a branch, several loads are under way at once.
  void visit_rows(Writer& out, const Points& points,
                  absl::FunctionRef<void(size_t, const std::string&)> visit) const {
    out.line("bool is_first = true;");
    out.line("#pragma unroll 4");
    out.block(concat("for (i64 at = b2[", out.index(bag_), "]; at < b2[", out.index(bag_ + 1),
                     "]; ++at)"),
              [&] {
                const Expr row = Expr::symbol("row of the table");
                out.bind(row, "b1[at]");
                out.line("const bool counts = b1[at] != ", out.index(call_.integers[1]), ";");
                const Texts values = emit_body(
                    out,
                    {{.kind = Op::Kind::load, .dtype = dtype_, .index = row * width_ + column_}},
                    points);
                for (size_t i = 0; i < values.size(); ++i) visit(i, values[i]);
                out.line("is_first = is_first && !counts;");
              });
  }

  Emission& emission_;
  const RoutineCall& call_;
  DType dtype_;
  Expr width_, bag_, column_;
  int64_t pack_;
};

// A thread for each row. Where an infinity meets a zero part, the order of the factors matters.
void emit_complex_product(Emission& emission, const RoutineCall& call) {
  const Expr& length = call.integers[0];
  const bool is_running = call.integers[1] != 0;
  const Expr row = Expr::counter("row", call.tasks);
  launch_points(emission, {{row}}, [&](Writer& out, const Points&) {
    const auto store = [&](const Expr& position) {
      out.line("reinterpret_cast<Complex<Part>*>(b1)[", out.index(position),
               "] = {Part(total.re), Part(total.im)};");
    };
    out.line("using Part = ", value_type(operand_type(emission)), ";");
    out.line("Complex<f64> total{1, 0};");
    out.loop(length, Writer::Unroll::freely, [&](const Expr& step) {
      out.line("const auto factor = reinterpret_cast<const Complex<Part>*>(b0)[",
               out.index(row * length + step), "];");
      out.line("total = total * Complex<f64>{factor.re, factor.im};");
      if (is_running) store(row * length + step);
    });
    if (!is_running) store(row);
  });
}

void emit_suppression(Emission& emission, const RoutineCall& call) {
  const Expr& count = call.integers[0];
  const int kept = emission.add_scratch(operand_type(emission), 4 * call.tasks * count);
  emission.launch({.blocks = call.tasks, .threads = kSuppressionThreads, .resident_blocks = 1},
                  [&](Writer& out) {
                    out.line("using Box = CornerBox<", value_type(operand_type(emission)), ">;");
                    out.line("const i64 count = ", out.index(count),
                             ", first = blockIdx.x * count;");
                    out.line("suppress_boxes<", kSuppressionThreads,
                             ">(reinterpret_cast<const Box*>(b0) + first,");
                    out.line("    count, *b1, b2[blockIdx.x], *b3, reinterpret_cast<Box*>(b", kept,
                             ") + first, b4 + first);");
                  });
}

}  // namespace

bool emit_routine(Emission& emission) {
  const std::optional<RoutineCall>& call = emission.kernel().routine;
  if (!call) bug("the kernel has no routine");
  if (call->name == "sort") {
    emit_ranks(emission, *call);
  } else if (call->name == "bag_sums") {
    BagEmitter(emission, *call).emit_sums();
  } else if (call->name == "bag_maxima") {
    BagEmitter(emission, *call).emit_maxima();
  } else if (call->name.starts_with("complex_product_")) {
    emit_complex_product(emission, *call);
  } else if (call->name == "nms") {
    emit_suppression(emission, *call);
  } else if (call->name == "fft") {
    emit_fourier_transform(emission, *call);
  } else {
    return false;
  }
  return true;
}

}  // namespace tensmith::cuda
