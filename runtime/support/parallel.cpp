#include "runtime/support/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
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

void run_with_stack(std::size_t bytes, const std::function<void()>& work) {
  using Task = std::packaged_task<void()>;
  Task task(work);
  std::future<void> result = task.get_future();
  const auto start = [](void* own) -> void* {
    (*static_cast<Task*>(own))();
    return nullptr;
  };
  pthread_attr_t attributes{};
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, start, &task);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  pthread_join(thread, nullptr);
  result.get();
}

}  // namespace attnjit::runtime
