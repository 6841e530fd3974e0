// Threads and memory for the kernels.
#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "simd.h"

namespace partwhole {

// PyTorch's parallel_for, looked up at run time: nothing is linked, and torch.set_num_threads applies.
using TorchParallelFor = std::int32_t (*)(Index, Index, Index, void (*)(Index, Index, void*), void*);
inline TorchParallelFor torch_parallel_for = nullptr;

// Calls start() on each thread, and the worker that it returns for each task in [0, count). A thread runs
// its own tasks in order, then steals from the end of the others' ranges, since cores seldom run equally fast.
template <class Start>
void parallel_workers(Index count, Start start) {
  constexpr Index kMaxShards = 256;
  const Index shards = std::min(count, kMaxShards);
  std::atomic<bool> taken[kMaxShards] = {};
  auto run = [&](Index begin, Index end) {
    auto worker = start();
    const auto take = [&](Index shard) {
      if (taken[shard].load(std::memory_order_relaxed) || taken[shard].exchange(true)) return;
      for (Index task = shard * count / shards; task < (shard + 1) * count / shards; ++task) worker(task);
    };
    for (Index shard = begin; shard < end; ++shard) take(shard);
    for (Index shard = begin + shards - 1; shard >= end; --shard) take(shard % shards);
    finish_streams();
  };
  const auto call = [](Index begin, Index end, void* context) { (*static_cast<decltype(run)*>(context))(begin, end); };
  if (torch_parallel_for(0, shards, 1, call, &run)) throw std::runtime_error("a kernel's thread failed");
}

template <class Body>
void parallel_for(Index count, Body body) {
  parallel_workers(count, [&] { return body; });
}

constexpr std::size_t kHugePage = 2 << 20;

// Asks Linux for transparent huge pages for the aligned part of the range, if it has one.
inline void advise_huge_pages([[maybe_unused]] std::uintptr_t address, [[maybe_unused]] std::size_t bytes) {
#ifdef __linux__
  const std::uintptr_t first = (address + kHugePage - 1) & -kHugePage, end = (address + bytes) & -kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// Zeroed, aligned memory. Large buffers ask for huge pages, since the kernels stride across them.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index size = 0) : size_(size), data_(nullptr, Free{alignment(size)}) {
    data_.reset(static_cast<T*>(::operator new(size * sizeof(T), alignment(size))));
    advise_huge_pages(reinterpret_cast<std::uintptr_t>(data()), size * sizeof(T));
    clear();
  }

  void clear() { std::memset(data(), 0, size_ * sizeof(T)); }
  Index size() const { return size_; }
  T* data() const { return data_.get(); }
  T& operator[](Index index) const { return data()[index]; }

 private:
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
