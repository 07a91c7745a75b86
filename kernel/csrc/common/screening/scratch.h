// What one cell of a request keeps in a device's memory while it settles.
#pragma once

#include "common/screening/doubt.h"
#include "common/screening/job.h"

namespace tokendraw::screening {

struct Scratch {
  Doubt* doubt;
  float* maxima;    // of the chunks, if the row has edits
  uint8_t* noises;  // each chunk's `noise_bound`
  Mark* marks;      // only with slots

  TD_HOST_DEVICE static int64_t bytes(int vocab, bool has_slots) {
    return sizeof(Doubt) + chunks(vocab) * (sizeof(float) + sizeof(uint8_t) + (has_slots ? kChunk * sizeof(Mark) : 0));
  }

  TD_HOST_DEVICE Scratch(const SettleJob& job, int cell) {
    const int vocab = job.draw.logits.vocab;
    doubt = reinterpret_cast<Doubt*>(job.scratch + cell * bytes(vocab, bool(job.draw.batch.slots)));
    maxima = reinterpret_cast<float*>(doubt + 1);
    noises = reinterpret_cast<uint8_t*>(maxima + chunks(vocab));
    marks = reinterpret_cast<Mark*>(noises + chunks(vocab));
  }

 private:
  // So many that every array, and the next cell's scratch, is aligned.
  TD_HOST_DEVICE static int chunks(int vocab) { return ceil_div(vocab, kChunk * alignof(Doubt)) * alignof(Doubt); }
};

}  // namespace tokendraw::screening
