// Reading a rare row, whose values have its marks and its filters' interval on top of the edits.
#pragma once

#include "common/marks.h"
#include "cuda/scan/edits.cuh"

namespace tokendraw::cuda {

// A group of this CTA's share, since only its owner sees a token's mark. It is the one copy of the code that reads such
// a row, at any alignment, which leaves each pass over one a short loop.
template <Dtype kDtype>
TD_OUT_OF_LINE Group load_amended(const SharedRow& row, int group, bool processed) {
  __builtin_assume(__isShared(&row));
  static_assert(kGroup * sizeof(Mark) == sizeof(uint64_t));
  const Editor editor{row};
  const Edits edits = editor.load(group);
  const bool has_marks = row.marked_chunks.may_have(chunk_of_group(group)) && group * kGroup < row.vocab;
  uint64_t marks = has_marks ? load_from_l2(reinterpret_cast<const uint64_t*>(row.marks.by_token) + group) : 0;
  const Reader<kDtype, false> reader{row.data, row.vocab};
  typename Reader<kDtype, false>::Loading loading[1];
  reader.template load_every<1>(group, loading);
  const Group raw = reader.arrived(loading[0]).unpack();
  if (!processed) return raw;

  Group x = editor.apply(edits, raw, group);
  TD_ROLLED
  while (marks) {
    const int place = (__ffsll(marks) - 1) / 8;
    const Mark mark = Mark(marks >> 8 * place);
    marks ^= uint64_t(mark) << 8 * place;
    if (!(edits.allowed >> place & 1)) continue;
    const float value =
        amended_logit(row, group * kGroup + place, pick(raw.values, place), pick(x.values, place), mark);
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) x[i] = i == place ? value : x[i];
  }
  const Interval unbanned = row.unbanned;
  for (float& value : x.values) value = unbanned.contains(value) ? value : -kInfinity;
  return x;
}

// One token with its value in the CTA that owns it, and 0 in the others.
template <class View>
TD_DEVICE Ranked amended_if_own(View view, int id) {
  if (!view.share.owns(id)) return 0;
  return ranked(pick(load_amended<View::kDtype>(view.row, group_of(id), true).values, id & (kGroup - 1)), id);
}

}  // namespace tokendraw::cuda
