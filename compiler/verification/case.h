// A graph with values for its inputs, which the interpreter and compiled code can both run.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "compiler/options.h"
#include "ir/interpreter_watcher.h"

namespace tensmith::verification {

using interpreter::Tensors;

// The graph is plain: it has no state, no random numbers, and no complex or narrow types.
struct Case {
  std::shared_ptr<const Graph> graph;
  Tensors inputs;
  // After so long, the interpreter gives up a loop with an Error.
  std::chrono::duration<double> patience = std::chrono::duration<double>::max();
};

// State and the seed become inputs that outputs update, and complex and narrow types become pairs
// and bytes. `outer` still marks all of them.
struct PlainGraph {
  explicit PlainGraph(const Graph& source);

  std::shared_ptr<const Graph> graph;
  Signature outer;
};

// The code under test. A run gives every output, updates included, and leaves its inputs alone.
using Run = std::function<Tensors(const Tensors& inputs)>;
using Compile = std::function<Run(const Graph& plain)>;

Compile compiler_for(const CompileOptions& options);

// Has the interpreter run a case. It supplies the routines, by compiling each call alone.
class CaseWatcher : public interpreter::Watcher {
 public:
  CaseWatcher(const Case& subject, const Compile& compile) : subject_(subject), compile_(compile) {}

  std::vector<interpreter::Shadowed> run() {
    return interpret(*subject_.graph, subject_.inputs, *this);
  }

  Tensors call_routine(const interpreter::Step& step) override;
  void see_predicate(const Node& node, const interpreter::Shadowed& predicate) override;

 private:
  const Case& subject_;
  const Compile& compile_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::map<std::string, Run> runs_;  // by the text of their graphs
};

}  // namespace tensmith::verification
