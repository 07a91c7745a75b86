// Compiles part of a file for an instruction set, so that the build needs no flags for it.
//
// Of several copies of an inline function the linker keeps any one. So what such a part defines is private to its file
// or always inlined, and the standard headers that it uses are included here, ahead of it.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define TD_PRAGMA(words) _Pragma(#words)

#ifdef __clang__
#define TD_BEGIN_TARGET(features) \
  TD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TD_END_TARGET TD_PRAGMA(clang attribute pop)
#else
#define TD_BEGIN_TARGET(features) TD_PRAGMA(GCC target(features))
#define TD_END_TARGET
#endif
