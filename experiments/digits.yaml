# The protocol of Lu et al. (2017) on handwritten digits in six views, standing in for the poster's FOX and
# DBLP sets, which are unobtainable. Each digit is a task against the rest.
#
# Our choices:
#   - a task has all images of its digit and twice as many others, for speed (FOX's have 1.4 to 7.6 times);
#   - an image is on the same side of the split in every task;
#   - views are z-scored by the training images. item2 needs non-negative features, so it takes the
#     positive and the negative part of each as two;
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
  - tf
  - {name: item2, signed: split}
  - csl-mtmv
  - mfm-t
  - mfm-f
  - mfm-f-s
  # Baselines, and our method. The first three cannot tell one digit's task from another's by the image.
  - {name: mean, in_figure: false}
  - {name: task-mean, in_figure: false}
  - {name: pooled, in_figure: false}
  - {name: boosting, leaves: 15, learning_rate: 0.3, bins: 16, rounds: [25, 50, 100]}  # kept small, for speed
  - mfm-bayes
quick:
  sizes: [0.1]
  ranks: 2
  data: {digits: [3, 5], views: [zer, mor]}
