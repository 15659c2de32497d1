// Reads a .pt2 file, as torch.export.save writes it. Nothing in it is ever unpickled.
#pragma once

#include "frontend/captured.h"

namespace tensmith::pt2 {

captured::Model read_model(const captured::Source& source);

}  // namespace tensmith::pt2
