// The end of a bulk copy into shared memory, of one block or of several in a cluster. The
// destination turns to NaN when the copy is issued, and gets its data when the barrier is waited
// for, so both an early read and a late one go wrong.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {

class Delivery {
 public:
  // The destination is the first operand. A mask of blocks and a cache policy may follow the
  // barrier.
  Delivery(Decoder& decoder, std::size_t barrier_index);

  [[nodiscard]] std::uint32_t destination(const Warp& warp, int lane) const {
    return warp.address(destination_, lane);
  }

  // `before_landing` may throw Fault if the source did not last.
  void start(Warp& warp, int lane, std::vector<std::byte> data,
             const std::function<void()>& before_landing = {}) const;

 private:
  const Operand& destination_;
  const Operand& barrier_;
  std::optional<Register> multicast_mask_;
};

}  // namespace attnjit::emulator
