// A program: kernels, the buffers that they work on, and the host steps that launch them.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/kernel.h"

namespace tensmith {

// Dense, row-major memory. Steps name a buffer by its position in `Function::buffers`.
struct Buffer {
  enum class Home : uint8_t {
    input,      // input number `slot` of the signature, state included
    output,     // output number `slot` of the signature; never one that updates an input
    stored,     // `Program::stored[slot]`
    temporary,  // not yet placed; the memory plan turns each into one of the two below
    workspace,  // at byte `offset` of the workspace
    arena,      // block number `slot`, which is sized at run time since its size depends on data
    fetched,    // where its `Fetch` finds it; read-only
  };

  Type type;
  Home home = Home::temporary;
  int slot = 0;
  Expr offset;
};

struct Step;
using Steps = std::vector<Step>;

struct Launch {
  int kernel = 0;
  std::vector<int> buffers;        // for the kernel's buffers, the local ones aside
  std::vector<OriginRef> origins;  // the nodes fused here; the first names the launch
  std::vector<OriginRef> faults;   // by fault number: the node whose index is out of range
  bool joins_next = false;         // the next step is a launch that may run at the same time
  Substitution sizes;              // for the kernel's symbols that stand for others here
};

// Provides the memory of an output or a temporary. It comes before the first use, in the same list
// of steps or an enclosing one, and after the binding of every symbol in the buffer's size.
struct Allocate {
  int buffer = 0;
};

struct Copy {
  int from = 0;
  int to = 0;  // of the same byte size
};

// Copies a buffer into an arena block of this step's own, after the bytes that it keeps of what an
// earlier handle names. The block's number is the new handle. The step owns the next block too, in
// which what it held before stays readable until it runs once more.
struct Hold {
  int from = 0;
  int handle = 0;  // a buffer of one f32, like the next
  std::optional<int> earlier;
  Expr kept_bytes;
  int block = 0;  // set by the memory plan
};

// Gives a buffer the memory that a handle names. The call fails unless that is of its size.
struct Fetch {
  int handle = 0;
  int to = 0;
};

// Keeps what the next launch that writes an input is about to overwrite there. If the call fails,
// the runtime puts it back, last first. It is in no branch or loop, and both of its temporaries
// last to the end of the call.
struct Save {
  int input = 0;
  int places = 0;  // i64[runs]: the first element of each run. Runs may repeat.
  int to = 0;      // [runs, elements of a run]
};

struct Bind {
  Expr symbol;     // its bounds are checked
  int buffer = 0;  // one i64
  OriginRef origin;
};

struct Check {
  Expr condition;  // the call fails when this is 0
  std::string message;
  OriginRef origin;
};

struct Branch {
  int predicate = 0;  // a buffer of one boolean
  Steps then;
  Steps otherwise;
};

// Runs `test`, then `body` and again from the start for as long as the predicate is true.
struct Loop {
  Steps test;
  int predicate = 0;
  Steps body;
  std::optional<Expr> turns;  // if known beforehand, in place of the test and the predicate
};

struct Step {
  std::variant<Launch, Allocate, Copy, Hold, Fetch, Save, Bind, Check, Branch, Loop> action;
};

// Inputs are updated after a `Save`, or else by the last steps, when nothing can fail any more.
struct Function {
  std::string name;
  Signature signature;
  std::vector<Type> input_types;
  std::vector<Type> output_types;
  std::vector<Buffer> buffers;
  Steps steps;
  Expr workspace_bytes;  // set by the memory plan, like the count below
  int arena_blocks = 0;
};

// A tensor that the artifact holds.
struct Stored {
  enum class Kind : uint8_t { literal, parameter, prepared };

  Kind kind = Kind::literal;
  std::string name;  // of a parameter, or of the default of an optional input
  TensorData data;   // a prepared tensor has a type but no bytes
};

// Makes one prepared tensor from parameters and literals: at compile time, and again when one of
// its parameters is replaced. The function has no inputs; it reads `stored` buffers.
struct Preparation {
  int stored = 0;
  Function function;
};

struct Program {
  std::vector<Kernel> kernels;  // no two equal
  std::vector<Stored> stored;
  std::vector<Function> entries;
  std::vector<Preparation> preparations;  // none reads a prepared tensor
};

// The lists of steps that a branch or a loop holds, in their order.
std::vector<Steps*> nested_steps(Step& step);
std::vector<const Steps*> nested_steps(const Step& step);

// Visits nested steps too.
void for_each_step(const Steps& steps, absl::FunctionRef<void(const Step&)> visit);
void edit_each_step(Steps& steps, absl::FunctionRef<void(Step&)> edit);

// The buffers of its function that a launch of this kernel writes to.
std::vector<int> written_by(const Launch& launch, const Kernel& kernel);

// For each input of the signature, whether an output updates it.
std::vector<bool> mutated_inputs(const Function& function);

std::string to_string(const Program& program);

}  // namespace tensmith
