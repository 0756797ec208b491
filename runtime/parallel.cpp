#include "runtime/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace attnjit::runtime {

void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                     const std::function<void(std::size_t)>& finish, unsigned jobs) {
  std::vector<std::packaged_task<void()>> tasks;
  std::vector<std::future<void>> results;
  results.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    results.push_back(tasks.emplace_back([&work, i] { work(i); }).get_future());

  std::atomic<std::size_t> next = 0;
  if (jobs == 0) jobs = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::jthread> threads(std::min<std::size_t>(jobs, count));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = next++; i < count; i = next++) tasks[i]();
    });
  }
  try {
    for (std::size_t i = 0; i < count; ++i) {
      results[i].get();
      finish(i);
    }
  } catch (...) {
    next = count;
    throw;
  }
}

}  // namespace attnjit::runtime
