#include "passes/memory_plan.h"

#include <gtest/gtest.h>

#include <random>

namespace tensmith {
namespace {

Expr size_n() { return Expr::symbol("n"); }
Expr size_m() { return Expr::symbol("m"); }

Step launch(std::vector<int> buffers) { return {Launch{.buffers = std::move(buffers)}}; }

int add_temporary(Function& function, Steps& steps, Shape shape, DType dtype = DType::f32) {
  function.buffers.push_back({.type = {dtype, std::move(shape)}});
  const int buffer = static_cast<int>(function.buffers.size()) - 1;
  steps.push_back({Allocate{buffer}});
  return buffer;
}

// Each launch reads the previous buffer and writes the next.
Function chain(int length, absl::FunctionRef<Shape(int)> shape_of, int64_t alignment = 64) {
  Function function;
  for (int i = 0; i < length; ++i) {
    add_temporary(function, function.steps, shape_of(i));
    function.steps.push_back(i == 0 ? launch({i}) : launch({i - 1, i}));
  }
  plan_memory(function, alignment);
  return function;
}

// Runs the steps on bytes that remember who wrote them. A launch writes its last buffer and reads
// the others, every loop runs twice, and both arms of a branch run.
class Machine {
 public:
  Machine(const Function& function, int64_t n, int64_t m)
      : function_(function), n_(n), m_(m), owners_(value(function.workspace_bytes), -1) {}

  void run(const Steps& steps) {
    for (const Step& step : steps) {
      if (const auto* call = std::get_if<Launch>(&step.action)) {
        std::ranges::fill(bytes(call->buffers.back()), call->buffers.back());
        for (const int buffer : call->buffers) read(buffer);
      } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
        read(branch->predicate);
        run(branch->then);
        run(branch->otherwise);
      } else if (const auto* loop = std::get_if<Loop>(&step.action)) {
        for (int turn = 0; turn < 3; ++turn) {
          run(loop->test);
          read(loop->predicate);
          if (turn < 2) run(loop->body);
        }
      }
    }
  }

 private:
  int64_t value(const Expr& expr) const {
    return evaluate(expr, [&](const Expr& symbol) { return symbol == size_n() ? n_ : m_; });
  }

  std::span<int> bytes(int index) {
    const Buffer& buffer = function_.buffers[index];
    const int64_t offset = value(buffer.offset);
    const int64_t size = value(buffer.type.byte_size());
    EXPECT_EQ(buffer.home, Buffer::Home::workspace);
    EXPECT_EQ(offset % 64, 0);
    if (offset >= 0 && offset + size <= std::ssize(owners_)) {
      return std::span(owners_).subspan(offset, size);
    }
    ADD_FAILURE() << "buffer " << index << " lies outside the workspace";
    return {};
  }

  void read(int buffer) {
    const std::span<int> owned = bytes(buffer);
    EXPECT_EQ(std::ranges::count(owned, buffer), std::ssize(owned)) << "buffer " << buffer;
  }

  const Function& function_;
  int64_t n_, m_;
  std::vector<int> owners_;
};

void add_random_steps(Function& function, Steps& steps, std::vector<int> written, int depth,
                      std::mt19937& random) {
  const std::vector<Shape> shapes{{},
                                  {0},
                                  {5},
                                  {100},
                                  {33, 3},
                                  {size_n()},
                                  {size_n(), 17},
                                  {size_m(), 3},
                                  {size_n(), size_m()},
                                  {size_n(), size_n(), 2}};
  auto earlier = [&] {
    return written[written.size() - 1 - (random() % std::min<size_t>(written.size(), 6))];
  };
  for (int i = 0; i < 8; ++i) {
    const auto kind = written.empty() || depth == 2 ? 2 : random() % 8;
    if (kind == 0) {
      Loop loop{.predicate = add_temporary(function, steps, {}, DType::boolean)};
      loop.test.push_back(launch({earlier(), loop.predicate}));
      add_random_steps(function, loop.body, written, depth + 1, random);
      steps.push_back({std::move(loop)});
    } else if (kind == 1) {
      Branch branch{.predicate = earlier()};
      add_random_steps(function, branch.then, written, depth + 1, random);
      add_random_steps(function, branch.otherwise, written, depth + 1, random);
      steps.push_back({std::move(branch)});
    } else {
      const int result = add_temporary(function, steps, shapes[random() % shapes.size()]);
      steps.push_back(written.empty() ? launch({result}) : launch({earlier(), earlier(), result}));
      written.push_back(result);
    }
  }
}

TEST(MemoryPlan, NeverOverwritesALiveBuffer) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Function function;
    add_random_steps(function, function.steps, {}, 0, random);
    plan_memory(function);
    for (const auto& [n, m] : {std::pair(0, 5), {1, 1}, {3, 40}, {21, 2}}) {
      Machine(function, n, m).run(function.steps);
    }
  }
}

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  EXPECT_EQ(chain(50, [](int) { return Shape{250}; }).workspace_bytes, Expr(2 * 1024));
  EXPECT_EQ(chain(50, [](int) { return Shape{size_n(), 16}; }).workspace_bytes, size_n() * 128);
}

TEST(MemoryPlan, KeepsTheAlignmentThatIsAskedFor) {
  EXPECT_EQ(chain(3, [](int) { return Shape{40}; }, 128).workspace_bytes, Expr(2 * 256));
  EXPECT_EQ(chain(3, [](int) { return Shape{size_n(), 40}; }, 128).workspace_bytes, size_n() * 512);
}

TEST(MemoryPlan, PrefersTheMemoryFreedLast) {
  for (const Shape& shape : {Shape{16}, Shape{size_n(), 16}}) {
    Function function;
    for (int i = 0; i < 4; ++i) add_temporary(function, function.steps, shape);
    function.steps.push_back(launch({0, 1, 2}));
    function.steps.push_back(launch({2}));
    function.steps.push_back(launch({1, 3}));
    plan_memory(function);
    EXPECT_EQ(function.buffers[3].offset, function.buffers[2].offset);
  }
}

TEST(MemoryPlan, KeepsExpressionsShortForThousandsOfSizes) {
  const Function function = chain(5000, [](int i) {
    return i % 2 == 0 ? Shape{size_n(), 20 + i} : Shape{size_n(), size_m(), 1 + (i % 97)};
  });
  EXPECT_LT(to_string(function.workspace_bytes).size(), 200);
}

TEST(MemoryPlan, ASizeThatCanBeNegativeMovesNoOtherBuffer) {
  const Function function = chain(2, [](int i) { return Shape{size_n() - (i == 0 ? 5 : 0), 16}; });
  auto two = [](const Expr& /*symbol*/) { return int64_t{2}; };
  EXPECT_EQ(evaluate(function.buffers[1].offset, two), 0);
  EXPECT_EQ(evaluate(function.workspace_bytes, two), 128);
}

TEST(MemoryPlan, PutsSizesFromDataInArenaBlocks) {
  const Expr found = Expr::symbol("found");
  Function function;
  const int scalar = add_temporary(function, function.steps, {}, DType::i64);
  function.steps.push_back({Bind{.symbol = found, .buffer = scalar}});
  for (int i = 1; i <= 6; ++i) {
    add_temporary(function, function.steps, {found, size_n()});
    function.steps.push_back(launch({i - 1, i}));
  }
  plan_memory(function);
  EXPECT_EQ(function.workspace_bytes, Expr(64));
  EXPECT_EQ(function.arena_blocks, 2);
  for (int i = 1; i <= 6; ++i) {
    EXPECT_EQ(function.buffers[i].home, Buffer::Home::arena);
    EXPECT_EQ(function.buffers[i].slot, (i - 1) % 2);
  }
}

TEST(MemoryPlan, KeepsLargeArenaBlocksForLargeBuffers) {
  const Expr found = Expr::symbol("found");
  Function function;
  const int scalar = add_temporary(function, function.steps, {}, DType::i64);
  function.steps.push_back({Bind{.symbol = found, .buffer = scalar}});
  const int large = add_temporary(function, function.steps, {found, found, 16});
  function.steps.push_back(launch({scalar, large}));
  const int small = add_temporary(function, function.steps, {found});
  function.steps.push_back(launch({scalar, small}));
  const int other = add_temporary(function, function.steps, {found + 1, found, 8});
  function.steps.push_back(launch({small, other}));
  plan_memory(function);
  EXPECT_EQ(function.arena_blocks, 2);
  EXPECT_EQ(function.buffers[other].slot, function.buffers[large].slot);
}

}  // namespace
}  // namespace tensmith
