// LLVM's part of the pipeline: from a module to a relocatable object.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/target.h"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace tensmith::cpu {

// Those of the target's features whose intrinsics the module calls. It is compiled with no others,
// so LLVM cannot make it depend on one unasked.
std::vector<std::string> features_used(const llvm::Module& module, const Target& target);

// Serves one thread at a time.
class ObjectWriter {
 public:
  enum class Effort : uint8_t { quick, full };  // quick is for code that is not hot
  enum class Format : uint8_t { object, assembly };

  ObjectWriter(const Target& target, Effort effort);
  ~ObjectWriter();

  // Sets the triple and the data layout. Call it before adding anything to the module.
  void adopt(llvm::Module& module) const;
  // Verifies, optimizes and compiles.
  std::string write(llvm::Module& module, Format format = Format::object) const;

 private:
  Target target_;
  Effort effort_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace tensmith::cpu
