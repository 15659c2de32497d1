// `tensmith opt`'s way through the compiler.
#include <array>

#include "compiler/compile.h"
#include "compiler/graph_stages.h"
#include "compiler/importing.h"
#include "compiler/quantization/quantization.h"
#include "compiler/target_options.h"
#include "ir/text.h"
#include "passes/registry.h"

namespace tensmith {

std::string run_passes(const std::filesystem::path& input, const std::vector<std::string>& passes,
                       const CompileOptions& options) {
  for (const std::string& name : passes) find_pass(name);
  const Target target = target_of(options);
  StageLog log(options);
  const bool from_text = is_text(input);
  std::vector<EntryReader> readers = readers_of({{.model = input}});
  if (from_text) readers.front().text_ir = input;
  Graph graph = std::move(import_entries(readers, options, log).front().graph);
  quantize_graphs(std::array{&graph}, options, target, log);
  for (const std::string& name : passes) graph = run_pass(find_pass(name), graph, log);
  log.finish();
  return to_string(graph, {.weights = from_text});
}

}  // namespace tensmith
