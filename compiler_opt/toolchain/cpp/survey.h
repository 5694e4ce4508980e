// What one module shows of how the rest of the program uses its functions.
#ifndef COMPILER_OPT_SURVEY_H
#define COMPILER_OPT_SURVEY_H

#include "functions.h"

namespace compiler_opt {

/// Fills in the `Surveyed` of each function that `M` defines. `Known` must
/// have been made from `M` as it is now.
void survey(const llvm::Module &M, Functions &Known);

} // namespace compiler_opt
#endif
