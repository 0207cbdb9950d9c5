// One line of input: a family, then `name=value` words. A value is a word, numbers joined by commas, or an
// array as dtype:shape:strides:fill:seed.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "array.h"

namespace sb::test {

#define SB_NAME(name) #name,

class Case {
 public:
  Case(const std::string& line, bool on_heap);

  [[nodiscard]] const std::string& word(const std::string& name) const;
  [[nodiscard]] double real(const std::string& name) const { return std::stod(word(name)); }
  [[nodiscard]] int64_t integer(const std::string& name) const { return std::stoll(word(name)); }
  [[nodiscard]] bool flag(const std::string& name) const { return integer(name) != 0; }
  [[nodiscard]] std::vector<int64_t> integers(const std::string& name) const;

  // The value of an enum whose names are given in order.
  template <class Enum>
  [[nodiscard]] Enum choice(const std::string& name, std::initializer_list<const char*> names) const {
    return static_cast<Enum>(position(word(name), names));
  }

  [[nodiscard]] const View& operator[](const std::string& name) const;
  [[nodiscard]] const View* optional(const std::string& name) const;
  [[nodiscard]] void* optional_data(const std::string& name) const;

  std::string family;
  std::map<std::string, Array> arrays;

 private:
  static int position(const std::string& name, std::initializer_list<const char*> names);

  std::map<std::string, std::string> words_;
};

// Calls the driver of the case's family.
void run(const Case& c);

}  // namespace sb::test
