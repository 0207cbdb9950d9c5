// Letting go of the GIL, in a way that survives the end of the interpreter.
#pragma once

#include <nanobind/nanobind.h>

#include <unistd.h>

#include <exception>

namespace sb {

// Before Python 3.14, a daemon thread that wants the GIL while the interpreter ends is unwound, which aborts
// the process at our first destructor that wants it too. This makes the thread sleep instead, as 3.14 does.
template <class Body>
[[gnu::noinline]] void sleep_if_unwound(const Body& body) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      while (!has_returned) pause();  // NOLINT(bugprone-infinite-loop): until the process ends
    }
  } guard;
  try {
    body();
  } catch (const std::exception&) {
    guard.has_returned = true;
    throw;
  }
  guard.has_returned = true;
}

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    sleep_if_unwound([this] { PyEval_RestoreThread(thread_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Takes the GIL back for the length of body().
  template <class Body>
  void interrupt(const Body& body) const {
    sleep_if_unwound([this] { PyEval_RestoreThread(thread_); });
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    } const release;
    sleep_if_unwound(body);
  }

 private:
  PyThreadState* thread_;
};

}  // namespace sb
