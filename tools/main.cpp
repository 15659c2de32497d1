// The command line's start, and its exit statuses.
#include <sysexits.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "ir/error.h"
#include "tools/commands.h"
#include "tools/completion/completion.h"
#include "tools/flags.h"
#include "tools/usage.h"

namespace tensmith::tools {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;
constexpr int kCompilerBug = EX_SOFTWARE;

int report_bad_usage(const CLI::App& app, const std::string& message) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  std::cerr << "error: " << message << "\nSee `tensmith "
            << (chosen.empty() ? "" : chosen.front()->get_name() + " ") << "--help`.\n";
  return kBadUsage;
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles PyTorch and ONNX models to fast, self-contained shared libraries.",
               "tensmith");
  app.set_version_flag("--version", "tensmith " TENSMITH_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->label("REQUIRED", "(required)");
  add_subcommands(app);
  add_completion(app);
  app.footer(
      "`tensmith SUBCOMMAND --help` lists a subcommand's flags.\n"
      "Exit status: 0 success, 1 bad model or input, 2 bad usage, 70 a bug in the compiler.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report_bad_usage(app, describe_mistake(app, error));
  } catch (const UsageError& error) {
    return report_bad_usage(app, error.what());
  }
  if (!app.get_subcommands().empty()) return EXIT_SUCCESS;
  std::cerr << app.help();
  return kBadUsage;
}

int report_failure(Error::Kind kind, const char* message) {
  if (kind == Error::Kind::user) {
    std::cerr << "error: " << message << '\n';
    return kBadInput;
  }
  std::cerr << "internal error: " << message << "\nThis is a bug in tensmith.\n";
  return kCompilerBug;
}

}  // namespace
}  // namespace tensmith::tools

int main(int argc, char** argv) {
  using tensmith::Error;
  using tensmith::tools::report_failure;
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes then gives an error like any other
  try {
    const int status = tensmith::tools::run_command_line(argc, argv);
    if (!std::cout.flush()) tensmith::fail("cannot write to the standard output");
    return status;
  } catch (const Error& error) {
    return report_failure(error.kind(), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return report_failure(Error::Kind::user, error.what());
  } catch (const std::bad_alloc&) {
    return report_failure(Error::Kind::user, "out of memory");
  } catch (const std::exception& error) {
    return report_failure(Error::Kind::internal, error.what());
  }
}
