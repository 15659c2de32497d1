#include "tools/flags.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <cstdlib>

#include "compiler/target_options.h"
#include "ir/error.h"
#include "ops/optimizers.h"
#include "passes/registry.h"
#include "runtime/thread_count.h"
#include "tools/commands.h"
#include "tools/inspect/command.h"
#include "tools/minify/command.h"
#include "tools/profile/command.h"
#include "tools/usage.h"
#include "tools/verify/command.h"

namespace tensmith::tools {
namespace {

// A flag that may be repeated, with values of the form NAME=VALUE.
CLI::Option* add_assignments(CLI::App& app, const std::string& flag,
                             std::vector<std::string>& values, const std::string& form,
                             const std::string& alphabet, const std::string& help) {
  const auto check = [=](const std::string& text) {
    const size_t equals = text.rfind('=');
    const bool fits =
        equals != std::string::npos &&
        (alphabet.empty() || text.find_first_not_of(alphabet, equals + 1) == std::string::npos);
    return fits ? "" : concat("expected ", form, ", got '", text, "'");
  };
  return app.add_option(flag, values, help)->type_name(form)->check(check)->allow_extra_args(false);
}

void add_shapes(CLI::App& app, std::vector<std::string>& shapes, const std::string& help) {
  add_assignments(app, "--shape", shapes, "INPUT=1x3x224x224", "0123456789x?", help);
}

// Those that decide what the graph computes.
void add_graph_options(CLI::App& app, CompileOptions& options) {
  add_assignments(app, "--state", options.state, "INPUT=OUTPUT", "",
                  "Keep an input between calls, where this output replaces it; * is any text");
  app.add_option("--vjp", options.vjp, "Also compute the gradients of these inputs or parameters")
      ->type_name("NAME[,NAME...]")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--train", options.train, "Compile a training step with this optimizer")
      ->type_name("OPTIMIZER")
      ->check(known_to([](const std::string& name) { static_cast<void>(ops::Optimizer(name)); }));
  add_assignments(app, "--hyper", options.hyper, "NAME=VALUE", "",
                  "Set an option of the optimizer, or clip_norm or clip_value")
      ->needs("--train");
  app.add_option("--freeze", options.freeze, "Do not train these parameters; * is any text")
      ->type_name("NAME[,NAME...]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs("--train");
  add_assignments(app, "--operator", options.operators, "NAME=LIBRARY:FUNCTION", "",
                  "Call this C function for a custom PyTorch operator");
}

void add_model_options(CLI::App& app, CompileOptions& options) {
  add_assignments(app, "--dim", options.dims, "NAME=N|NAME=MIN..MAX", "0123456789.",
                  "Fix or bound a size: a symbol, or INPUT.AXIS");
  add_shapes(app, options.shapes, "Fix the sizes of an input; ? leaves one dynamic");
  add_graph_options(app, options);
  app.add_option_function<std::string>(
         "--dump", [&](const std::string& folder) { options.dump = folder; },
         "Write each stage's IR and time to this folder")
      ->type_name("DIR");
}

void add_quantization_options(CLI::App& app, CompileOptions& options) {
  app.add_option("--quantize", options.quantize, "int8, int8-weights or int4-weights")
      ->type_name("NAME");
  app.add_option_function<std::vector<std::string>>(
         "--calibrate",
         [&](const std::vector<std::string>& paths) {
           for (const std::string& path : paths) options.calibration.push_back({.name = path});
         },
         "Fix the scales of int8 activations from sample inputs: .npz or .npy files, or folders")
      ->type_name("PATH")
      ->needs("--quantize");
  app.add_option("--observer", options.observer, "How samples give a range: minmax or histogram")
      ->type_name("NAME")
      ->needs("--calibrate");
  app.add_option("--keep-float", options.keep_float, "Do not quantize these layers; * is any text")
      ->type_name("NAME[,NAME...]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs("--quantize");
}

void add_entry(CLI::App& app, std::string& entry) {
  app.add_option("--entry", entry, "The entry point to call; default: the first")
      ->type_name("NAME");
}

void add_library(CLI::App& app, ArtifactOptions& command) {
  app.add_option("LIBRARY", command.library, "A library or package made by `tensmith compile`")
      ->type_name("")
      ->required();
  app.add_option("--target", command.target, "One of a package's targets; default: the best")
      ->type_name("NAME");
}

void add_call_options(CLI::App& app, std::vector<std::string>& inputs) {
  app.add_option("-i,--input", inputs, "Read an input from a file, or all that an .npz file holds")
      ->type_name("NAME=FILE.npy|FILE.npz")
      ->check([](const std::string& text) {
        const bool fits = text.find('=') != std::string::npos || text.ends_with(".npz");
        return fits ? "" : concat("expected NAME=FILE.npy or FILE.npz, got '", text, "'");
      });
  app.add_option_function<int>(
         "--threads",
         [](int count) { setenv("TENSMITH_NUM_THREADS", std::to_string(count).c_str(), 1); },
         "Default: $TENSMITH_NUM_THREADS, or all processors")
      ->type_name("N")
      ->check(CLI::Range(1, runtime::max_threads).description(""));
}

void add_seed(CLI::App& app, uint64_t& seed, const std::string& help) {
  app.add_option("--seed", seed, help)->type_name("N")->check([](const std::string& text) {
    uint64_t number = 0;
    return absl::SimpleAtoi(text, &number) ? ""
                                           : concat("expected 0 to 2^64 - 1, got '", text, "'");
  });
}

// The command runs once all flags have been parsed and checked.
template <class Command>
std::pair<CLI::App&, Command&> add_command(CLI::App& parent, const std::string& name,
                                           const std::string& summary, const std::string& footer) {
  auto command = std::make_shared<Command>();
  CLI::App& app = *parent.add_subcommand(name, summary)->footer(footer);
  app.callback([command] { command->run(); });
  return {app, *command};
}

void add_compile(CLI::App& parent) {
  auto [app, command] = add_command<CompileCommand>(
      parent, "compile", "Compile a model to a shared library and its C header, or to a package",
      "Sizes that no flag fixes stay dynamic. Example:\n"
      "  tensmith compile model.onnx -o model.so --dim batch=1 --dim length=1..256");
  app.add_option("MODEL", command.model, "An ONNX or .pt2 file, or text IR in FILE.ir")
      ->type_name("")
      ->required();
  app.add_option("-o,--output", command.library,
                 "The library, whose header is put beside it, or the package")
      ->type_name("FILE.so|FILE.a|FILE.tsm")
      ->required();
  app.add_option("--name", command.options.name,
                 "Give the model as tensmith_NAME_model, so that several can be linked together")
      ->type_name("NAME");
  app.add_option(
         "--target", command.options.target,
         "native (default), x86-64-v2, x86-64-v3, x86-64-v4, aarch64, cuda:sm_80 or cuda:sm_90. "
         "Extensions may follow: x86-64-v3+vnni, x86-64-v4+vnni+bf16, aarch64+dotprod+bf16. "
         "A package takes several")
      ->type_name("NAME[,NAME...]")
      ->check(known_to(find_targets));
  app.add_option("--precision", command.options.precision,
                 "fp32 (default), or for faster and coarser products bf16, fp16, or on a GPU tf32")
      ->type_name("NAME");
  add_quantization_options(app, command.options);
  add_assignments(app, "--entry", command.entries, "NAME=MODEL", "",
                  "Add an entry point, which shares weights and state with the others");
  add_model_options(app, command.options);
  app.add_flag("--constant-defaults", command.options.constant_defaults,
               "Make constants of an ONNX model's optional inputs");
  app.add_flag("--json", command.json, "Print the library's report as JSON");
}

void add_run(CLI::App& parent) {
  auto [app, command] = add_command<RunCommand>(
      parent, "run", "Call a compiled model on .npy files",
      "Example:\n  tensmith run model.so --input ids=ids.npy mask=mask.npy --output results");
  add_library(app, command);
  app.add_option("-o,--output", command.folder, "Receives <output name>.npy for each output")
      ->type_name("DIR")
      ->required();
  add_entry(app, command.entry);
  add_call_options(app, command.inputs);
  app.add_option("--weights", command.weights,
                 "Replace the weights from a safetensors file, or from the shards of one")
      ->type_name("FILE");
  app.add_flag("--partial-weights", command.are_weights_partial,
               "Keep the parameters that those files lack")
      ->needs("--weights");
  add_seed(app, command.seed, "Of the random numbers, such as dropout's (0)");
  app.add_flag("--json", command.json, "List the files as JSON");
}

// With the flag first, or after a shell's pattern, the page would take the place of such a file.
std::string check_page_name(const std::string& file) {
  if (!names_model(file) && !names_artifact(file)) return "";
  return concat("'", file, "' names a library or a model; the page's file follows the flag, as in ",
                "`model.so --html model.html`");
}

void add_inspect(CLI::App& parent) {
  auto [app, command] = add_command<InspectCommand>(
      parent, "inspect", "Show a library's inputs, outputs, kernels, workspace and target",
      "None of the library's code runs, so it may be for another machine.");
  add_library(app, command);
  CLI::Option* json = app.add_flag("--json", command.json, "Print the whole report as JSON");
  app.add_option_function<std::string>(
         "--html", [&path = command.html](const std::string& text) { path = text; },
         "Write a page with the graph, the kernels' code and the memory plan; default: to the "
         "standard output")
      ->type_name("[FILE]")
      ->expected(0, 1)
      ->check(check_page_name)
      ->excludes(json);
  app.add_option("--profile", command.profile,
                 "Add the times and a roofline chart, from the output of `profile --json`")
      ->type_name("FILE")
      ->needs("--html");
}

void add_inputs(CLI::App& app, CallOptions& command) {
  add_call_options(app, command.inputs);
  add_assignments(app, "--dim", command.dims, "NAME=N", "0123456789",
                  "Choose a dynamic size: a symbol, or INPUT.AXIS");
  add_shapes(app, command.shapes, "Choose all sizes of an input");
}

void add_measure_options(CLI::App& app, MeasureOptions& command) {
  add_library(app, command);
  add_entry(app, command.entry);
  add_inputs(app, command);
  constexpr double kDay = 86400;
  CLI::Option* seconds = app.add_option("--seconds", command.seconds, "How long to measure (1)")
                             ->type_name("S")
                             ->check(CLI::Range(0.0, kDay).description(""));
  app.add_option("--runs", command.runs, "Measure this many calls instead")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->excludes(seconds);
  app.add_flag("--json", command.json, "Print the figures as JSON");
}

void add_bench(CLI::App& parent) {
  auto [app, command] = add_command<BenchCommand>(
      parent, "bench", "Measure a compiled model's latency",
      "An input without a file gets random floats in [-1, 1], or integers that are 1. Example:\n"
      "  tensmith bench model.so --dim batch=1 --dim length=128 --threads 4");
  add_measure_options(app, command);
}

void add_profile(CLI::App& parent) {
  auto [app, command] = add_command<ProfileCommand>(
      parent, "profile",
      "Measure each kernel's time, GFLOP/s and GB/s against this machine's peaks",
      "Inputs are chosen as for `bench`. Example:\n"
      "  tensmith profile model.so --dim batch=1 --trace trace.json");
  add_measure_options(app, command);
  app.add_option("--trace", command.trace, "Write one call's trace, which Perfetto opens")
      ->type_name("FILE");
  app.add_option("--html", command.html, "Write the page of `inspect --html`, with this profile")
      ->type_name("FILE")
      ->check(check_page_name);
}

void add_trial_options(CLI::App& app, TrialOptions& command) {
  add_inputs(app, command);
  add_graph_options(app, command.reading);
  add_seed(app, command.seed, "Of the random inputs, and of the model's random numbers (0)");
  constexpr int kMostCalls = 10000;
  app.add_option("--calls", command.calls, "For a model with state: make N calls (1)")
      ->type_name("N")
      ->check(CLI::Range(1, kMostCalls).description(""));
  app.add_flag("--json", command.json, "Print the report as JSON");
}

void add_verify(CLI::App& parent) {
  auto [app, command] = add_command<VerifyCommand>(
      parent, "verify",
      "Find the node where compiled code goes wrong or a NaN appears, or the lossiest layers",
      "A model is compiled, and compared with the interpreter. A library is compared with the\n"
      "model that --model names. A package's checksums are compared first, with or without it.\n"
      "An input without a file gets random values, which say less than real ones. Examples:\n"
      "  tensmith verify model.onnx --input ids=ids.npy\n"
      "  tensmith verify int8.so --model model.onnx --input ids=ids.npy --tolerance 0.05");
  app.add_option("FILE", command.library, "An ONNX, .pt2 or .ir file, or a library or package")
      ->type_name("")
      ->required();
  app.add_option("--model", command.model, "For a library: the float model of this entry point")
      ->type_name("FILE");
  app.add_option("--target", command.target,
                 "The one to compile a model for, or one of a package's; default: the best")
      ->type_name("NAME");
  add_entry(app, command.entry);
  add_trial_options(app, command);
  app.add_option("--tolerance", command.tolerance, "Fail if a relative error is greater, or NaN")
      ->type_name("X")
      ->check([](const std::string& text) {
        double number = 0;
        const bool fits = absl::SimpleAtod(text, &number) && number >= 0;
        return fits ? "" : concat("expected a number of 0 or more, got '", text, "'");
      });
  app.add_option("--top", command.top, "Name this many layers (10)")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));
}

void add_minify(CLI::App& parent) {
  auto [app, command] = add_command<MinifyCommand>(
      parent, "minify", "Shrink a failing model to a few nodes of text IR that fail alike",
      "A failure is a wrong result, a NaN, an internal error, a crash or a hang. Inputs are "
      "chosen\n"
      "as for `verify`. Example:\n"
      "  tensmith minify model.onnx --input ids=ids.npy -o repro.ir");
  app.add_option("MODEL", command.library, "An ONNX, .pt2 or .ir file")->type_name("")->required();
  app.add_option("-o,--output", command.output, "The small model, whose inputs are put beside it")
      ->type_name("FILE.ir")
      ->required();
  app.add_option("--target", command.target, "The one to compile for; default: native")
      ->type_name("NAME")
      ->check(known_to(find_targets));
  add_trial_options(app, command);
  constexpr double kLeast = 0.01, kDay = 86400;
  app.add_option("--timeout", command.timeout, "After how long a trial counts as a hang (60)")
      ->type_name("S")
      ->check(CLI::Range(kLeast, kDay).description(""));
}

void add_opt(CLI::App& parent) {
  std::string footer = "Passes:\n";
  for (const Pass& pass : graph_passes()) {
    footer += absl::StrFormat("  %-20s%s\n", concat(pass.name), concat(pass.description));
  }
  auto [app, command] = add_command<OptCommand>(
      parent, "opt", "Run passes on a graph, and print it as text IR",
      footer + "\nExample:\n  tensmith opt graph.ir --passes fold_constants,simplify");
  app.add_option("INPUT", command.input, "Text IR, or an ONNX or .pt2 file")
      ->type_name("")
      ->required();
  app.add_option("-p,--passes", command.passes, "The passes to run, in order")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(known_to(find_pass));
  app.add_option("-o,--output", command.output, "Default: the standard output")->type_name("FILE");
  add_model_options(app, command.options);
}

void add_ops(CLI::App& parent) {
  auto [app, command] = add_command<OpsCommand>(
      parent, "ops", "List the operators that tensmith compiles",
      "The in-place, out= and _foreach_ forms of a PyTorch operator come with it.");
  CLI::Option* json =
      app.add_flag("--json", command.json, "Print each operator's overloads as JSON");
  app.add_flag("--markdown", command.markdown, "Print the manual's coverage page")->excludes(json);
}

}  // namespace

void add_subcommands(CLI::App& app) {
  for (const auto add : {add_compile, add_run, add_inspect, add_bench, add_profile, add_verify,
                         add_minify, add_opt, add_ops})
    add(app);
}

}  // namespace tensmith::tools
