// Every family, in order of priority. The generator's list and the launchers' are both made from
// this one, so neither can lack a family that the other has.
#pragma once

#define ATTNJIT_FOR_EACH_FAMILY(DO) \
  DO(pair)                          \
  DO(serving)                       \
  DO(decode)                        \
  DO(hopper)                        \
  DO(portable)

namespace attnjit::generator {

#define ATTNJIT_COUNT(name) +1  // NOLINT(bugprone-macro-parentheses): it makes a sum
inline constexpr int kFamilyCount = ATTNJIT_FOR_EACH_FAMILY(ATTNJIT_COUNT);
#undef ATTNJIT_COUNT

}  // namespace attnjit::generator
