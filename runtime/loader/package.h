// An open package: its mapped file, and the library of the chosen target.
#pragma once

#include "runtime/loader/tensmith_loader.h"

namespace tensmith::runtime::loader {

// `tensmith_package_open` for a file that is open already, and that the caller may then close.
TensmithStatus open_package(int descriptor, const char* name, const TensmithPackageOptions& options,
                            TensmithPackage*& package, TensmithError* error);

}  // namespace tensmith::runtime::loader
