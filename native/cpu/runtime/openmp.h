// Borrows a framework's OpenMP team. Its workers spin for milliseconds after each parallel op, so threads of
// our own would have to fight them for the cores. We link to no OpenMP runtime: it is looked up by name.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace sb::openmp {

// Finds the runtime that an already loaded library uses. Without one, team_size() stays 0.
void attach(const char* library_path);

int team_size();

// False in a forked child, where GNU OpenMP may wait for ever on threads that no longer exist.
bool usable();

// Tasks must not throw.
void run(int64_t count, FunctionRef<int64_t> task);

// Gives the whole team the standard floating-point environment, or gives each worker its own back.
void standardise_team(bool standard);

}  // namespace sb::openmp
