// Chooses the instruction set at run time.
#include <atomic>
#include <stdexcept>

#include "cpu/api.h"
#include "cpu/simd/api.h"

namespace tokendraw::cpu {
namespace {

struct InstructionSet {
  const char* name;
  const simd::Loops* loops;
};

// Best first. Each asks for what its file is compiled for, but for F16C and POPCNT, which came before AVX2.
std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
      sets.push_back({"avx512", &simd::kAvx512Loops});
    }
    sets.push_back({"avx2", &simd::kAvx2Loops});
  }
#endif
  sets.push_back({"portable", &simd::kPortableLoops});
  return sets;
}

const std::vector<InstructionSet> supported = detect();
std::atomic<const InstructionSet*> in_use{&supported.front()};

}  // namespace

const simd::Loops& simd::loops() { return *in_use.load()->loops; }

std::string instruction_set() { return in_use.load()->name; }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported) names.push_back(set.name);
  return names;
}

void use_instruction_set(const std::string& name) {
  for (const InstructionSet& set : supported) {
    if (set.name != name) continue;
    in_use = &set;
    return;
  }
  throw std::invalid_argument("this processor has no instruction set called " + name);
}

}  // namespace tokendraw::cpu
