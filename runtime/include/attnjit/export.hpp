#pragma once

#define ATTNJIT_EXPORT __attribute__((visibility("default")))
