#include "compiler/explanation/explain.h"

#include "compiler/explanation/graph_fields.h"
#include "compiler/explanation/program_fields.h"
#include "compiler/launches.h"
#include "ir/error.h"

namespace tensmith::explanation {

std::string explain(std::span<Graph* const> graphs, const Program& program) {
  Tables tables;
  List entries;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const std::string before = graph_fields(*graphs[i], tables);
    entries.add("{", before, ",", program_fields(program, program.entries[i], tables), "}");
  }
  const std::vector<bool> launched = kernels_of_entries(program);
  List kernels;
  for (size_t i = 0; i < launched.size(); ++i) {
    kernels.add(launched[i] ? tables.text(to_string(program.kernels[i])) : kNone);
  }
  return concat("{", field("entries", entries), ",", field("kernels", kernels), ",",
                tables.fields(), "}");
}

}  // namespace tensmith::explanation
