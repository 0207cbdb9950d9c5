// Runs the core without Python. It prints each instruction set with its float32 lanes, and then answers each
// case on standard input (see case.h) with a line of `array=digest` words.
//
//   --heap    keep arrays on the heap, for sanitizers
//   --values  print each array's values instead of its digest
#include <iostream>
#include <set>
#include <stdexcept>

#include "case.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb::test {
namespace {

void serve(const std::set<std::string>& options) {
  for (const std::string& isa : available_isas()) {
    select_isa(isa);
    std::cout << isa << '=' << kernels<float>().lanes << ' ';
  }
  std::cout << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    Case c(line, options.contains("--heap"));
    select_isa(c.word("isa"));
    set_thread_count(static_cast<int>(c.integer("threads")), true);
    run(c);
    for (auto& [name, array] : c.arrays) {
      std::cout << name << '=' << array.describe(options.contains("--values")) << ' ';
      if (!array.gaps_are_untouched())
        throw std::logic_error("memory between the elements was written: " + name);
    }
    std::cout << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace sb::test

int main(int count, char** arguments) {
  try {
    sb::test::serve({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
