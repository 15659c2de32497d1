// `tensmith compile` and `tensmith opt`.
#include <iostream>

#include "ir/error.h"
#include "tools/commands.h"
#include "tools/inspect/command.h"
#include "tools/output_files.h"
#include "tools/progress_line.h"

namespace tensmith::tools {

void CompileCommand::run() const {
  std::vector<EntrySource> sources = {{.model = model}};
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    sources.push_back({entry.substr(0, equals), entry.substr(equals + 1)});
  }
  compile_to_file(sources, library, ProgressLine(options).options());
  if (json) InspectCommand{{.library = library}, /*json=*/true}.run();
}

void OptCommand::run() const {
  std::error_code missing;
  if (std::filesystem::equivalent(input, output, missing)) {
    fail("cannot write '", output, "': it is the input itself");
  }
  OutputFiles files;
  const File* file = output.empty() ? nullptr : &files.add(output);
  const std::string text = run_passes(input, passes, ProgressLine(options).options());
  if (file == nullptr) {
    std::cout << text;
  } else {
    file->write(0, text);
    files.commit();
  }
}

}  // namespace tensmith::tools
