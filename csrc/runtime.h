// Threads and memory for the kernels.
#pragma once

#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "simd.h"

namespace partwhole {

// PyTorch's own loop, found at run time: nothing is linked, and torch.set_num_threads applies.
using TorchParallelFor = std::int32_t (*)(Index, Index, Index, void (*)(Index, Index, void*), void*);
inline TorchParallelFor torch_parallel_for = nullptr;

// Calls body(begin, end) on disjoint ranges that cover [0, count).
template <class Body>
void parallel_ranges(Index count, Body body) {
  const auto call = [](Index begin, Index end, void* context) {
    (*static_cast<Body*>(context))(begin, end);
    finish_streams();
  };
  if (torch_parallel_for(0, count, 1, call, &body)) throw std::runtime_error("a kernel's thread failed");
}

template <class Body>
void parallel_for(Index count, Body body) {
  parallel_ranges(count, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) body(task);
  });
}

// Zeroed, aligned memory. Large buffers ask for huge pages, since the kernels stride across them.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index size = 0) : size_(size), data_(nullptr, Free{alignment(size)}) {
    data_.reset(static_cast<T*>(::operator new(size * sizeof(T), alignment(size))));
#ifdef __linux__
    if (size * sizeof(T) >= kHugePage) madvise(data(), size * sizeof(T), MADV_HUGEPAGE);
#endif
    clear();
  }

  void clear() { std::memset(data(), 0, size_ * sizeof(T)); }
  Index size() const { return size_; }
  T* data() const { return data_.get(); }
  T& operator[](Index index) const { return data()[index]; }

 private:
  static constexpr std::size_t kHugePage = 2 << 20;
  static std::align_val_t alignment(Index size) {
    return std::align_val_t{size * sizeof(T) >= kHugePage ? kHugePage : 64};
  }
  struct Free {
    std::align_val_t alignment;
    void operator()(T* pointer) const { ::operator delete(pointer, alignment); }
  };

  Index size_;
  std::unique_ptr<T, Free> data_;
};

}  // namespace partwhole
