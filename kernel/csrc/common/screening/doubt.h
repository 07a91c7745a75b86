// What is known of top-p over a row whose mass lies in a range, and the record of a row for which that is too little.
#pragma once

#include "common/row.h"

namespace tokendraw::screening {

// A token that leads the race among those from some floor up.
struct Leader {
  int id;
  float value;  // only top-p needs it
  float score;
};

struct MassRange {
  Mass settled;    // of tokens that have their exact logits
  Mass unsettled;  // of the bounds of at least all the others

  // A token is kept if its betters have under top-p of the mass. For the first test they must all have been settled.
  TD_HOST_DEVICE bool surely_keeps(float top_p, Mass betters) const {
    return betters < top_p_limit(top_p, settled - (settled >> kSlackBits));
  }

  TD_HOST_DEVICE bool surely_drops(float top_p, Mass betters) const {
    const Mass most = settled + unsettled;
    return betters >= top_p_limit(top_p, most) + (most >> kSlackBits);
  }

  // The sampler sums a row by chunks. That differs from a sum by tokens by under 2^-16 of it, and our estimate of the
  // bounds' weights by under 2^-18.
  static constexpr int kSlackBits = 15;
};

// A row whose leader lies too near the edge of the nucleus for the few logits that one thread or CTA can compute.
struct Doubt {
  static constexpr int kLeaders = 2;  // if the first is dropped, the next is seldom as near the edge

  Row row;
  int index;  // among the rows of logits
  LogitScale scale;
  float frontier;  // every token whose bound reaches it is to be settled
  Leader leaders[kLeaders];

  // What the parts of the row add up to.
  Mass betters[kLeaders];
  MassRange masses;
  uint32_t parts_done;
};

}  // namespace tokendraw::screening
