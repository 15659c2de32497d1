/* Opens a .tsm package, and gives the model of the best target that this machine runs.
 *
 * A package is native code, and opening it runs that code: open only what you trust. Any thread may
 * call these functions. Errors and compatibility are as in tensmith_model.h.
 */
#ifndef TENSMITH_LOADER_H
#define TENSMITH_LOADER_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "tensmith_model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TensmithPackage TensmithPackage;

/* It may grow: zero it, and set `size` to its sizeof. */
typedef struct TensmithPackageOptions {
  size_t size;
  const char* target;    /* the name of one of the package's targets; null: the best that runs */
  int64_t check_weights; /* other than 0: read all weights, and compare their checksums */
} TensmithPackageOptions;

/* `options` may be null. The status is TENSMITH_FILE_ERROR for a file that is unreadable, damaged,
 * foreign or too new, and TENSMITH_UNSUPPORTED_MACHINE if no target runs here.
 *
 * The file stays mapped. It may be removed, or replaced by a rename, but not written to. */
TensmithStatus tensmith_package_open(const char* path, const TensmithPackageOptions* options,
                                     TensmithPackage** package, TensmithError* error);

/* Both results last until the package is closed. */
const TensmithModel* tensmith_package_model(const TensmithPackage* package);
const char* tensmith_package_target(const TensmithPackage* package);

/* Destroy the model's instances and release its derived models first. Null is ignored. */
void tensmith_package_close(TensmithPackage* package);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
