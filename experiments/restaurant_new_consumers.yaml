# Not in the paper: the ratings of consumers who have given none, predicted from their profiles.
#
# Each trial hides a fifth of the 138 consumers, with all their visits. The five trials hide each consumer once.
# A visit has the restaurant's 44 attributes, as in `restaurant`, and the
# 18 columns of the consumer's profile, such as budget, age and transport. Every method is fitted as `mlmtl fit`
# would fit it: `auto` takes the profile for attributes of the consumer, and the others take it for features.
name: restaurant_new_consumers
title: Restaurant & Consumer, consumers without ratings
note: No consumer of a test rating has a training rating.
seed: 0
trials: 5
sizes: [1]  # all visits of the other consumers
data: {kind: consumers}
variants:
  with profiles: {}
  without profiles: {profiles: false}
methods:
  - {name: mlmtl-nc, ranks: 3}
  - mean
  - pooled
  - boosting
  - auto
quick:
  trials: 1
  penalty: [10, 100]

claims:
  - says: From their profiles, auto predicts the ratings of new consumers better than the mean does.
    order: [auto, mean]
    variant: with profiles
    headline: true
  - says: For new consumers, auto is not significantly behind any other method, with profiles or without.
    not_behind: [auto, [mlmtl-nc, mean, pooled, boosting]]
