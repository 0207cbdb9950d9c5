#include "case.h"

#include <sstream>
#include <stdexcept>

namespace sb::test {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Dims parse_dims(const std::string& text) {
  Dims dims;
  for (const std::string& part : split(text, ',')) dims.push_back(std::stoll(part));
  return dims;
}

}  // namespace

Case::Case(const std::string& line, bool on_heap) {
  std::istringstream stream(line);
  stream >> family;
  for (std::string item; stream >> item;) {
    const std::string name = item.substr(0, item.find('=')), value = item.substr(item.find('=') + 1);
    const std::vector<std::string> parts = split(value, ':');
    if (parts.size() == 5) {
      const auto dtype = static_cast<DType>(position(parts[0], {SB_DTYPES(SB_NAME)}));
      arrays.try_emplace(name, dtype, parse_dims(parts[1]), parse_dims(parts[2]), parts[3],
                         std::stoull(parts[4]), on_heap);
    } else {
      words_[name] = value;
    }
  }
}

const std::string& Case::word(const std::string& name) const {
  const auto found = words_.find(name);
  if (found == words_.end()) throw std::invalid_argument("the case lacks " + name);
  return found->second;
}

std::vector<int64_t> Case::integers(const std::string& name) const {
  std::vector<int64_t> values;
  for (const std::string& part : split(word(name), ',')) values.push_back(std::stoll(part));
  return values;
}

const View& Case::operator[](const std::string& name) const {
  const View* view = optional(name);
  if (!view) throw std::invalid_argument("the case lacks " + name);
  return *view;
}

const View* Case::optional(const std::string& name) const {
  const auto found = arrays.find(name);
  return found == arrays.end() ? nullptr : &found->second;
}

void* Case::optional_data(const std::string& name) const {
  const View* view = optional(name);
  return view ? view->data : nullptr;
}

int Case::position(const std::string& name, std::initializer_list<const char*> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument("nothing is called " + name);
  return static_cast<int>(found - names.begin());
}

}  // namespace sb::test
