// A set of an enum's values, in one word.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace attnjit::generator {

template <class Enum>
class EnumSet {
 public:
  static constexpr int kCapacity = 64;

  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (const Enum value : values) set(value);
  }

  [[nodiscard]] constexpr bool has(Enum value) const { return (bits_ & bit_of(value)) != 0; }
  [[nodiscard]] constexpr bool has_any(EnumSet others) const { return (bits_ & others.bits_) != 0; }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }

  constexpr void set(Enum value, bool is_in = true) {
    bits_ = is_in ? bits_ | bit_of(value) : bits_ & ~bit_of(value);
  }

  friend constexpr EnumSet operator|(EnumSet a, EnumSet b) { return of_bits(a.bits_ | b.bits_); }
  friend constexpr EnumSet operator&(EnumSet a, EnumSet b) { return of_bits(a.bits_ & b.bits_); }
  friend constexpr EnumSet operator-(EnumSet a, EnumSet b) { return of_bits(a.bits_ & ~b.bits_); }

  bool operator==(const EnumSet&) const = default;

 private:
  static constexpr std::uint64_t bit_of(Enum value) {
    return std::uint64_t{1} << static_cast<int>(value);
  }

  static constexpr EnumSet of_bits(std::uint64_t bits) {
    EnumSet made;
    made.bits_ = bits;
    return made;
  }

  std::uint64_t bits_ = 0;
};

}  // namespace attnjit::generator
