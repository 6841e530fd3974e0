"""Do a frame and parts find defects that patch matching misses?"""

from partwhole.studies.inspection.comparison import ablation, cost, detection, patchcore
from partwhole.studies.runner import Study, by_name

STUDY = Study(
    "inspection",
    "Do a frame and parts find defects that patch matching misses?",
    (2, 4),
    by_name(detection, ablation, patchcore, cost),
    takes="a data set in MVTec's layout, or a folder of several",
)
