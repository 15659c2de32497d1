// Read-only data for host code. Every field of a table is one word: an int64 or a pointer.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include <string>
#include <vector>

#include "ir/error.h"
#include "ir/type.h"

namespace tensmith::cpu {

using Words = std::vector<llvm::Constant*>;

// Adds one of the runtime's structs to a table. Its fields are `head` and then `rest`.
template <class Record>
void append(Words& table, const Words& head, const Words& rest = {}) {
  if ((head.size() + rest.size()) * sizeof(int64_t) != sizeof(Record)) {
    bug("a table of the host code does not match the runtime's");
  }
  table.insert(table.end(), head.begin(), head.end());
  table.insert(table.end(), rest.begin(), rest.end());
}

// Equal data is stored once.
class HostConstants {
 public:
  explicit HostConstants(llvm::Module& module) : module_(module) {}

  llvm::Module& module() const { return module_; }

  llvm::Constant* integer(int64_t value) const {
    return llvm::ConstantInt::getSigned(llvm::Type::getInt64Ty(module_.getContext()), value);
  }
  llvm::Constant* null() const {
    return llvm::ConstantPointerNull::get(llvm::PointerType::getUnqual(module_.getContext()));
  }

  // These three give an address, which is null for an empty table.
  llvm::Constant* text(const std::string& text) {
    return store(llvm::ConstantDataArray::getString(module_.getContext(), text));
  }
  llvm::Constant* table(const Words& words) {
    return words.empty() ? null() : store(llvm::ConstantStruct::getAnon(words));
  }
  llvm::Constant* integers(const Ints& values) {
    return values.empty() ? null()
                          : store(llvm::ConstantDataArray::get(module_.getContext(), values));
  }

  // The module owns the result.
  llvm::GlobalVariable* define(llvm::Constant* contents, const std::string& name = "") const {
    return new llvm::GlobalVariable(module_, contents->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, contents, name);
  }

 private:
  llvm::Constant* store(llvm::Constant* contents) {
    llvm::GlobalVariable*& variable = stored_[contents];
    if (variable == nullptr) {
      variable = define(contents);
      variable->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
      variable->setAlignment(module_.getDataLayout().getABITypeAlign(contents->getType()));
    }
    return variable;
  }

  llvm::Module& module_;
  absl::flat_hash_map<llvm::Constant*, llvm::GlobalVariable*> stored_;
};

}  // namespace tensmith::cpu
