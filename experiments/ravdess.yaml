# A stand-in for Figure 5 of Romera-Paredes et al. (2013): its protocol on the faces of RAVDESS actors.
# 136 landmark coordinates, 5 actors × 5 action units. Two target tasks are scored and two more are
# tuned on; none of the four has a training row.
#
# The data is every fourth frame of the happy and sad clips of actors 1 to 12. To use OpenFace files of
# your own, add `folder: PATH` under `data`.
#
# The paper leaves these open:
#   - the five action units and the five subjects: see `data`;
#   - the values of m, which counts the frames drawn for each of the 21 training tasks;
#   - which frames are scored. A subject with a target task gives up a quarter of their clips to testing,
#     and likewise for validation, so no scored frame or clip is in training under another unit;
#   - the preparation. Landmarks are Procrustes-aligned to the training frames' mean shape, z-scored by the
#     training rows and given a constant. Errors are on the intensities' own scale, 0 to 5.
#
# Every method searches its own settings on the same validation tasks. For the paper's methods that search is
# finer than the paper's powers of ten; `--set 'penalty=[1e-3,1e-2,1e-1,1,10,100,1e3,1e4,1e5,1e6]'` uses those.
name: ravdess
title: RAVDESS faces (a stand-in for shoulder pain), tasks without training rows
note: >-
  In this stand-in the faces are actors', and the intensities are OpenFace's estimates, not human FACS codes.
  The claims were made of the shoulder pain data, so a verdict here is no verdict on the paper's own figure.
seed: 0
trials: 30
sizes: [20, 50, 100]
data:
  kind: ravdess
  units: [4, 6, 7, 10, 12]
  subjects: 5  # those with the highest mean intensity of these units; or a list of names
  target_tasks: 2
  validation_tasks: 2
ranks: 10  # min(10, p), since a rank is cut to its mode's size
methods:
  - grr  # the grouped methods pool the subjects
  - gmtl-c
  - gmtl-nc
  - mlmtl-c
  - mlmtl-nc
  # Baselines, and our methods.
  - mean
  - task-mean
  - pooled
  - {name: boosting, bins: 32}  # about as accurate here as the default 255, and several times quicker
  - effects
  - auto
quick:
  sizes: [10]
  ranks: 3
  penalty: [10, 100]

claims:
  - says: On faces, the multilinear methods beat the grouped ones on tasks without rows.
    source: &paper Romera-Paredes et al. (2013), on stand-in data
    order: [[mlmtl-c, mlmtl-nc], [grr, gmtl-c, gmtl-nc]]
    headline: true
  - says: mlmtl-nc beats every grouped method with p < 0.01, for all m.
    source: *paper
    order: [mlmtl-nc, [grr, gmtl-c, gmtl-nc]]
    p: 0.01
  - says: mlmtl-nc generally beats mlmtl-c.
    source: *paper
    order: [mlmtl-nc, mlmtl-c]
    mostly: true
  - says: On tasks without rows, mlmtl-nc beats gradient boosting.
    order: [mlmtl-nc, boosting]
  - says: On tasks without rows, auto is not significantly behind gradient boosting at any size.
    not_behind: [auto, boosting]
