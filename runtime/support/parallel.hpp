#pragma once

#include <cstddef>
#include <functional>

namespace attnjit::runtime {

// Calls work(i) for each index, on so many threads or else on every core, and then finish(i) in
// order on this thread. An exception from either reaches the caller, once the work that has begun
// has ended.
void run_in_parallel(
    std::size_t count, const std::function<void(std::size_t)>& work,
    const std::function<void(std::size_t)>& finish = [](std::size_t) {}, unsigned jobs = 0);

// Runs the work on a thread with a stack of that size, waits for it, and passes on its exception.
void run_with_stack(std::size_t bytes, const std::function<void()>& work);

}  // namespace attnjit::runtime
