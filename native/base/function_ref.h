// A borrowed callable: no allocation, and no template in the callee.
#pragma once

#include <type_traits>

namespace sb {

template <class... Args>
class FunctionRef {
 public:
  FunctionRef() = default;

  template <class F>
    requires std::is_invocable_v<const F&, Args...>
  FunctionRef(const F& f)
      : object_(&f),
        call_([](const void* object, Args... args) { (*static_cast<const F*>(object))(args...); }) {}

  void operator()(Args... args) const { call_(object_, args...); }
  explicit operator bool() const { return call_ != nullptr; }

 private:
  const void* object_ = nullptr;
  void (*call_)(const void*, Args...) = nullptr;
};

}  // namespace sb
