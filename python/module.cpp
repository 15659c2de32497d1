// The extension module tensmith._native. The package's Python files make the public interface.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "compiler/compile.h"
#include "ir/error.h"
#include "ir/suggestion.h"
#include "python/arrays.h"
#include "python/build_identity.h"
#include "python/dlpack.h"
#include "python/fork_guard.h"
#include "python/loaded_model.h"
#include "python/released_gil.h"
#include "python/torch_library.h"
#include "runtime/dtypes.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

PyObject* user_error = nullptr;
PyObject* internal_error = nullptr;

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  auto raise = [](PyObject* type, std::string_view message) {
    // A name from a model file can be any bytes.
    nb::object text = nb::steal(
        PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace"));
    if (text) PyErr_SetObject(type, text.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error.kind() == Error::Kind::user ? user_error : internal_error, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    raise(user_error, error.what());
  }
}

void define_errors(nb::module_& module) {
  user_error = PyErr_NewExceptionWithDoc("tensmith.Error", "A bad model, option or input.", nullptr,
                                         nullptr);
  internal_error = PyErr_NewExceptionWithDoc("tensmith.InternalError", "A bug in the compiler.",
                                             user_error, nullptr);
  module.attr("Error") = nb::handle(user_error);
  module.attr("InternalError") = nb::handle(internal_error);
  nb::register_exception_translator(translate);
}

template <class Source>
Artifact compile_interruptibly(const Source& source, CompileOptions options) {
  ReleasedGil released;
  const ForkGuard guard;
  options.progress = [&](const Progress& progress) {
    if (progress.total == 0) guard.allow_fork();  // within a stage, other threads may be at work
    released.check_signals();
  };
  return compile(source, options);
}

// Python keeps the bytes alive for the call, and no result refers to them.
ModelBytes borrow(const nb::bytes& contents) {
  std::shared_ptr<const std::byte> bytes(static_cast<const std::byte*>(contents.data()),
                                         [](const std::byte*) {});
  return {bytes, contents.size()};
}

// Each model is a path, or bytes and how many of them are its file.
Artifact compile_entries(const nb::dict& models, const CompileOptions& options) {
  std::vector<EntrySource> entries;
  for (const auto& [name, model] : models) {
    EntrySource& entry = entries.emplace_back(EntrySource{nb::cast<std::string>(name)});
    if (nb::isinstance<nb::tuple>(model)) {
      ModelBytes file = python::borrow(nb::cast<nb::bytes>(model[0]));
      file.size = std::min(file.size, nb::cast<size_t>(model[1]));
      entry.model = std::move(file);
    } else {
      entry.model = nb::cast<std::filesystem::path>(model);
    }
  }
  return compile_interruptibly(entries, options);
}

Artifact artifact_from(const nb::bytes& library) {
  const std::string_view bytes(library.c_str(), library.size());
  const ReleasedGil released;
  const ForkGuard guard;
  return Artifact::from_bytes(bytes);
}

nb::object contents_of(const Artifact& artifact) {
  nb::object copy;
  artifact.with_bytes([&](std::string_view bytes) {
    copy =
        nb::steal(PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
  });
  if (!copy) throw nb::python_error();
  return copy;
}

std::vector<std::string> package_targets(const Artifact& artifact) {
  std::vector<std::string> names;
  if (const PackageSummary* package = artifact.package()) {
    for (const PackageSummary::Target& target : package->targets) names.push_back(target.name);
  }
  return names;
}

nb::tuple load(const Artifact& artifact) {
  const auto [model, target] = artifact.load();
  return nb::make_tuple(std::make_unique<LoadedModel>(model), target);
}

Artifact with_weights(const Artifact& artifact, const LoadedModel& loaded) {
  const Model model = loaded.model();  // another thread may replace it
  const ReleasedGil released;
  const ForkGuard guard;
  return artifact.with_weights(model.get(), loaded.compiled().get());
}

void define_compiler(nb::module_& module) {
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def_rw("target", &CompileOptions::target)
      .def_rw("name", &CompileOptions::name)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("quantize", &CompileOptions::quantize)
      .def_rw("observer", &CompileOptions::observer)
      .def_rw("keep_float", &CompileOptions::keep_float)
      .def("add_calibration_path",
           [](CompileOptions& options, const std::filesystem::path& path) {
             options.calibration.push_back({.name = path});
           })
      .def("add_calibration_bytes",
           [](CompileOptions& options, const std::string& name, const nb::bytes& npz) {
             options.calibration.push_back({name, std::string(npz.c_str(), npz.size())});
           })
      .def_rw("state", &CompileOptions::state)
      .def_rw("dims", &CompileOptions::dims)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("vjp", &CompileOptions::vjp)
      .def_rw("train", &CompileOptions::train)
      .def_rw("hyper", &CompileOptions::hyper)
      .def_rw("freeze", &CompileOptions::freeze)
      .def_rw("operators", &CompileOptions::operators)
      .def_rw("constant_defaults", &CompileOptions::constant_defaults)
      .def_rw("dump", &CompileOptions::dump);
  nb::class_<Artifact>(module, "Artifact")
      .def_static("open", &Artifact::open)
      .def_static("from_bytes", artifact_from)
      .def("contents", contents_of)
      .def("load", load)
      .def("with_target", &Artifact::with_target)
      .def("with_weights", with_weights)
      .def("check_weights", &Artifact::check_weights, nb::call_guard<ReleasedGil>())
      .def_prop_ro("chosen_target", &Artifact::chosen_target)
      .def_prop_ro("package_targets", package_targets)
      .def("without_descriptor", &Artifact::without_descriptor)
      .def("save", &Artifact::save, nb::call_guard<ReleasedGil, ForkGuard>())
      .def_prop_ro("report", &Artifact::report);
  module.def("did_you_mean", did_you_mean);
  module.def("build_id", build_id);
  module.def("native_target", describe_native_target);
  module.def("nvrtc_version", nvrtc_version);
  module.def("compile_entries", compile_entries);
  module.def("compile_traced", [](const std::string& text, const CompileOptions& options) {
    return compile_interruptibly(TracedText{text}, options);
  });
  module.def("describe_file", nb::overload_cast<const std::filesystem::path&>(describe_onnx));
  module.def("describe_bytes", [](const nb::bytes& model) { return describe_onnx(borrow(model)); });
}

void define_runtime(nb::module_& module) {
  module.attr("carriers") = load_numpy();
  nb::dict names;
  for (int32_t dtype = 1; dtype < runtime::dtype_count; ++dtype) {
    names[runtime::dtype_name(dtype)] = runtime::facts_of(dtype).numpy_name;
  }
  module.attr("dtype_names") = names;
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def("call", &LoadedModel::call)
      .def("call_with_optional", &LoadedModel::call_with_optional)
      .def("call_on_gpu", &LoadedModel::call_on_gpu)
      .def_rw("thread_limit", &LoadedModel::thread_limit)
      .def_prop_ro("has_used_state", &LoadedModel::has_used_state)
      .def("derive", &LoadedModel::derive)
      .def("derive_from_files", &LoadedModel::derive_from_files)
      .def("switch_to", &LoadedModel::switch_to, nb::rv_policy::none)
      .def("with_fresh_state", &LoadedModel::with_fresh_state)
      .def("read_state", &LoadedModel::read_state)
      .def("write_state", &LoadedModel::write_state)
      .def("save_state", &LoadedModel::save_state)
      .def("load_state", &LoadedModel::load_state)
      .def("reset_state", &LoadedModel::reset_state);
}

}  // namespace
}  // namespace tensmith::python

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // models held by globals or daemon threads are no leak
  module.attr("version") = TENSMITH_VERSION;
  tensmith::python::register_fork_hooks();
  tensmith::python::define_errors(module);
  tensmith::python::define_compiler(module);
  tensmith::python::define_runtime(module);
  tensmith::python::define_dlpack(module);
  tensmith::python::define_torch_library(module);
}
