"""Every constant of the cleaner. Each is one of three kinds.

- derived: it follows from a definition.
- numerical: it bounds work, memory or rounding, and a nearby value gives much the same result.
- tuned: it was chosen by experiment, on the faces that docs/results.md names.
"""

import math

# Fitting
SAMPLE_PHOTOS = 30_000  # numerical: the most photos, or pairs of them, in one estimate, one batch or one job
SAMPLE_PER_LABEL = 40  # numerical: so that no huge label speaks for the set
TOLERANCE = 1e-3  # numerical: EM has converged when no parameter moves by more. It gets 1 / TOLERANCE steps
EPSILON = 1e-6  # numerical: keeps logarithms, divisions and atanh finite
PRIOR_COUNT = 5  # tuned: made-up observations that steady an estimate on a tiny set
CLEAR_SIGMAS = 4  # tuned: a deviation that chance does not explain

# Scores
LOGISTIC_SIGMAS = math.pi / math.sqrt(3)  # derived: the standard deviation of a logistic distribution of scale 1
RIDGE = 6  # tuned: times the mean variance, added to each variance before whitening
KEPT_VARIANCE = 0.95  # numerical: a large set keeps only the directions that hold this share of the variance
MIN_NORM_SPREAD = 0.02  # numerical: log norms that vary less are rounding, and say nothing of quality
COHORT = 1024  # numerical: the most people whom the crowding around a face is measured against
CROWD_SHARE = 0.02  # tuned: the nearest share of them are its crowd
CROWD_SIGMAS = 6.25  # tuned: a higher score may be of the same person, and is left out of the crowd
TAIL_SIGMAS = 2.65  # tuned: where the Gaussian of two people's scores gives way to an exponential tail
GROUP_GAIN = 0.67  # tuned: the most by which two groups of one person are expected to outscore two photos
KIN_PER_PERSON = 0.12  # tuned: the relatives and doubles that a person has in the set
KINSHIP = 0.3  # tuned: their score, as a share of one person's
CONDITION_SHARE = 0.7  # tuned: of the small groups of one person that a label holds apart, those that differ in kind

# Copies and frames
SHOT_COSINE = 0.75  # tuned: the frames of a long clip are at least this alike
CLOSER = 0.45  # tuned: 1 − cosine between frames over that between usual photos, and between copies over frames

# Labels
TILTS = (0, 0.65, 1.3)  # tuned: the sigmas by which a wrong label's person may resemble the face
MIN_STRANGERS = 0.008  # tuned: no set is taken to have a smaller share of strangers under random labels
MIN_ALIASES = 0.0005  # tuned: nor a smaller share of people who are under a second label
HOME_SHARE = 1 / 3  # tuned: a label that gives a person more of their photos is their home

# Sub-centers
CORE_SIGMAS = 4.5  # tuned: the photos of a new sub-center score this high on average
SURE = 0.99  # tuned: a photo that is placed with less probability may yet start a person of its own
CANDIDATES = 4  # numerical: the sub-centers that a search gives for a photo
SETTLED_LOG_RATIO = 9  # numerical: a photo that matches its person better needs no search
SMALL_SHARE = 1 / 8  # numerical: a group this much smaller than another barely moves its center

# Junk
SCATTERED_SHARE = 0.2  # tuned: a picture is scattered if no label holds more of its copies
MIN_DETECTION = 0.8  # tuned: under this score of the detector, a face is in doubt
ODD_SIGMAS = 2  # tuned: how unlike the usual person a scattered group must be, to be none
MIN_CROWDING_SPREAD = 0.2  # tuned: people's log sigmas are taken to vary at least this much

# Trust
MIN_SEPARATION = 1.5  # tuned: the d′ under which a teacher is weak
MIN_UNSEEN = 100  # tuned: fewer withheld photos cannot show how often a teacher that was trained here is wrong

# Outputs
HISTOGRAM_BINS = 80  # numerical: of cosines, in the summary
MIN_DOUBT = 1e-3  # numerical: a refused merge or a question that is less likely to matter is not recorded
PUBLISHED_SCALE = 64  # numerical: log-odds for each unit of cosine past a paper's threshold
