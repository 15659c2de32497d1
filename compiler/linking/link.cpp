#include "compiler/linking/link.h"

#include "codegen/cpu/host.h"
#include "compiler/file.h"
#include "compiler/linking/embedded.h"
#include "compiler/linking/lld_driver.h"
#include "compiler/linking/symbol_table.h"
#include "compiler/linking/system_libraries.h"
#include "ir/error.h"

namespace tensmith {

std::string link_library(std::span<const std::string> objects, int64_t weight_bytes,
                         const Target& target, std::string_view function) {
  // Nothing follows the weights in memory, so they can grow without moving anything. Their address
  // repeats that of .bss within a page, or else the file would be padded by the size of .bss.
  const std::string placement = concat(
      "SECTIONS { ", cpu::kWeightsSection,
      " ALIGN(CONSTANT(MAXPAGESIZE)) + ALIGN(ADDR(.bss) % CONSTANT(MAXPAGESIZE), 4096) : { KEEP(*(",
      cpu::kWeightsSection, ")) } } INSERT AFTER .bss;");
  const std::string exports =
      concat("{ global: tensmith_model; tensmith_attach_weights; tensmith_run_preparation; ",
             function, "; local: *; };");
  LinkCommand command;
  if (function != kModelFunction) command.add({concat("--defsym=", function, "=", kModelFunction)});
  command.add({"-Bsymbolic", "--no-undefined", "--gc-sections", "--hash-style=gnu",
               "--eh-frame-hdr", "-znow", "-znoexecstack", "--version-script",
               command.hold(exports), "--script", command.hold(placement)});
  // Addresses then agree with file offsets modulo a huge page, so the kernel can map those.
  if (weight_bytes >= kHugePageBytes) command.add({concat("-zmax-page-size=", kHugePageBytes)});
  command.add_objects(objects);
  command.add({"--undefined=tensmith_model", "--undefined=tensmith_attach_weights",
               "--undefined=tensmith_run_preparation"});
  for (const std::string_view archive : embedded_runtime(target, objects)) {
    command.add({command.hold(archive)});
  }
  command.add({"--as-needed"});
  for (const std::string& library : system_libraries(target)) command.add({command.hold(library)});
  std::string library = command.run();
  shorten_symbols(library);
  return library;
}

}  // namespace tensmith
