// Kernels, and the call in which they are launched. Nothing here waits for the GPU.
#pragma once

#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "base/view.h"

namespace sb::cuda {

constexpr int kMostDevices = 64;

// An op that has no kernel for these arguments.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What the caller lends to a call.
class Host {
 public:
  virtual ~Host() = default;
  // Device memory that stays valid, in the order of the stream, until the call has ended.
  virtual void* allocate(int64_t bytes) = 0;
  // Gives an image that the driver can load.
  virtual std::string compile(const std::string& source, int architecture) = 0;
};

// While one lives, this thread's launches go to one stream of one GPU.
class Call {
 public:
  // A `cramped` call plans for one multiprocessor, so that small arrays take the routes of large ones.
  Call(int device, void* stream, Host& host, bool cramped);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  static const Call& current();

  const int device;
  void* const stream;
  Host& host;
  int architecture = 0, multiprocessors = 0;

 private:
  const Call* outer_;
};

// Compiled when a device first runs it.
class Kernel {
 public:
  // `type` is a struct of cuda/kernels/<header>.h, or of `definitions`, with kThreads, Arguments and run.
  Kernel(const char* header, const std::string& type, const std::string& definitions = "");

  template <class Arguments>
  void launch(int64_t blocks, int threads, const Arguments& arguments) const {
    static_assert(sizeof(Arguments) + sizeof(int64_t) <= 4096, "the most that a launch can carry");
    launch_with(blocks, threads, &arguments);
  }

  const std::string source;

 private:
  void launch_with(int64_t blocks, int threads, const void* arguments) const;

  mutable std::array<std::atomic<void*>, kMostDevices> functions_{};
};

// A dense array on the device, for the length of the call.
View temporary(DType dtype, const Dims& shape);

}  // namespace sb::cuda
