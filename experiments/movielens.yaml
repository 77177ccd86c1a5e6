# The protocol of Lu et al. (2017) on ml-latest-small: the ten genres with the most ratings are the tasks,
# and the user, the film and the film's tags are the views. The poster's own extract is unobtainable.
#
# The poster leaves these open:
#   - a film with several genres. Its ratings are copied into each, and all copies of a rating stay on one
#     side of the split and share a weight of 1. `--set data.split=task` splits each genre on its own,
#     which leaks test ratings into training;
#   - the tag view. It has the lower-cased tags given to two films or more, in rows of length one;
#   - the search. Each method walks its own penalties on the validation rows. The rank is 20.
#
# Predictions are clipped to 0.5-5. item2 only classifies, so it is absent.
name: movielens
title: MovieLens, genres as tasks
note: On ml-latest-small, not the poster's extract. All copies of a rating are on one side of the split.
seed: 0
trials: 10
sizes: [0.1, 0.2, 0.3]  # training shares; 10% is for validation and 40% for testing
data: {kind: movielens, split: rating}
metrics: [rmse]
average: tasks
methods:
  - rmtfl
  - fm
  - tf
  - csl-mtmv
  - mfm-t
  - mfm-f
  - mfm-f-s
  # Baselines, and our method. pooled is the user + film + tag bias model.
  - mean
  - task-mean
  - pooled
  - boosting
  - mfm-bayes
claims:
  - says: MFM improves on the best method compared by 6-10%. (Checked as mfm-f, at least 6% in RMSE on MovieLens.)
    source: &poster Lu et al. (2017), on stand-in data
    order: [mfm-f, [rmtfl, fm, tf, csl-mtmv]]
    margin: 0.06
    headline: true
  - says: The MFMs consistently outperform the methods compared.
    source: *poster
    order: [[mfm-t, mfm-f, mfm-f-s], [rmtfl, fm, tf, csl-mtmv]]
  - says: MFM-F-S performs best of the three MFMs.
    source: *poster
    order: [mfm-f-s, [mfm-t, mfm-f]]
    mostly: true
  - says: CSL-MTMV performs worse than rMTFL.
    source: *poster
    order: [rmtfl, csl-mtmv]
  - says: The results on FOX, DBLP, Amazon and the poster's own MovieLens extract.
    source: Lu et al. (2017)
    untestable: Those data sets are unobtainable.
  - says: mfm-f beats a model of user, film and tag biases, which the poster did not try.
    order: [mfm-f, pooled]
quick:
  trials: 1
  sizes: [0.3]
  ranks: 3
  data: {users: 5, genres: 3}
