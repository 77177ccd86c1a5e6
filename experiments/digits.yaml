# The protocol of Lu et al. (2017) on handwritten digits in six views, standing in for the poster's FOX and
# DBLP sets, which are unobtainable. Each digit is a task against the rest.
#
# Our choices:
#   - a task has all images of its digit and twice as many others, for speed (FOX's have 1.4 to 7.6 times);
#   - an image is on the same side of the split in every task;
#   - views are z-scored by the training images. item2 needs non-negative features, so it takes the
#     positive and the negative part of each as two;
#   - centred views cannot express a task's base rate, so every method has an intercept;
#   - in the second variant an image lacks each view with a chance of 0.3, in training and testing alike;
#   - each method walks its own penalties, by validation AUC. The rank is 20.
name: digits
title: Handwritten digits in six views, one digit against the rest
note: On UCI Multiple Features, not the poster's data.
seed: 0
trials: 10
sizes: [0.1, 0.2, 0.3]  # training shares; 10% is for validation and 40% for testing
data: {kind: digits, negatives: 2}
variants:
  all views: {}
  views missing: {missing: 0.3}
metrics: [auc, acc, f1]
average: tasks
methods:
  - rmtfl
  - fm
  - {name: tf, intercept: true}
  - {name: item2, signed: split}
  - csl-mtmv
  - {name: mfm-t, intercept: true}
  - {name: mfm-f, intercept: true}
  - {name: mfm-f-s, intercept: true}
  # Baselines, and our method. The first three cannot tell one digit's task from another's by the image.
  - {name: mean, in_figure: false}
  - {name: task-mean, in_figure: false}
  - {name: pooled, in_figure: false}
  - {name: boosting, leaves: 15, learning_rate: 0.3, bins: 16, rounds: [25, 50, 100]}  # kept small, for speed
  - mfm-bayes
claims:
  - says: MFM improves on the best method compared by 6-10%. (Checked as mfm-f-s, at least 6% in F1.)
    source: &poster Lu et al. (2017), on stand-in data
    order: [mfm-f-s, [rmtfl, fm, tf, item2, csl-mtmv]]
    margin: 0.06
    metric: f1
  - says: The MFMs consistently outperform the methods compared.
    source: *poster
    order: [[mfm-t, mfm-f, mfm-f-s], [rmtfl, fm, tf, item2, csl-mtmv]]
    metric: [auc, acc, f1]
  - says: MFM-F-S performs best of the three MFMs.
    source: *poster
    order: [mfm-f-s, [mfm-t, mfm-f]]
    metric: [auc, acc, f1]
    mostly: true
  - says: The tasks' own linear term matters more for classification than for regression.
    source: *poster
    gain: [mfm-f, mfm-t]
    exceeds: movielens
  - says: IteM² and CSL-MTMV perform worse than rMTFL.
    source: *poster
    order: [rmtfl, [item2, csl-mtmv]]
    metric: [auc, acc, f1]
quick:
  trials: 1
  sizes: [0.1]
  ranks: 2
  data: {digits: [3, 5], views: [zer, mor]}
