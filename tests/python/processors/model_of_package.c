/* Lets call_model.c call the package that $PACKAGE names, and writes its target to stderr. */
#include <stdio.h>
#include <stdlib.h>

#include "tensmith_loader.h"

const TensmithModel* tensmith_model(void) {
  TensmithPackage* package = NULL;
  TensmithError error;
  const TensmithStatus status = tensmith_package_open(getenv("PACKAGE"), NULL, &package, &error);
  fputs(status == TENSMITH_OK ? tensmith_package_target(package) : error.message, stderr);
  if (status != TENSMITH_OK) exit(status);
  return tensmith_package_model(package);
}
