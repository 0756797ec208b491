#include "tools/emulator/instructions/delivery.hpp"

#include <algorithm>
#include <utility>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {

Delivery::Delivery(Decoder& decoder, std::size_t barrier_index)
    : destination_(decoder.operand(0)), barrier_(decoder.operand(barrier_index)) {
  decoder.require({"shared::cluster", "mbarrier::complete_tx::bytes"});
  std::size_t operands = barrier_index + 1;
  if (decoder.take("multicast::cluster")) multicast_mask_ = decoder.scalar(operands++);
  if (decoder.take("L2::cache_hint")) ++operands;
  decoder.demand(decoder.operand_count() == operands);
}

void Delivery::start(Warp& warp, int lane, std::vector<std::byte> data,
                     const std::function<void()>& before_landing) const {
  Block& sender = warp.block;
  const auto send = [&](std::uint32_t to, std::uint32_t barrier, std::vector<std::byte> bytes) {
    Block& receiver = sender.owner_of(to);
    if (&receiver != &sender.owner_of(barrier)) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                  "a copy's mbarrier is not in the block that it writes to");
    }
    const std::int64_t count = std::ssize(bytes);
    std::byte* const target = receiver.shared.at(address_in_owner(to), count);
    std::fill_n(target, count, std::byte{0xff});
    sender.memory_barrier_in_cluster(barrier).add_copy(
        count, [target, before_landing, bytes = std::move(bytes)] {
          if (before_landing) before_landing();
          std::copy(bytes.begin(), bytes.end(), target);
        });
  };
  const std::uint32_t to = destination(warp, lane);
  const std::uint32_t barrier = warp.address(barrier_, lane);
  if (!multicast_mask_) return send(to, barrier, std::move(data));
  auto ranks = static_cast<std::uint16_t>(warp.registers[*multicast_mask_][lane]);
  for (; ranks != 0; ranks &= ranks - 1) {
    const int rank = std::countr_zero(ranks);
    send(sender.address_in(rank, to), sender.address_in(rank, barrier), data);
  }
}

}  // namespace attnjit::emulator
