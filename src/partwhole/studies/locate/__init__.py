"""Does a capsule with a true pose find its object, and notice when its parts are in the wrong places?"""

from partwhole.studies.locate.digits import digit_scenes, turned_digits
from partwhole.studies.locate.pieces import ablation, pieces, speed
from partwhole.studies.locate.swaps import swapped_faces, swapped_figures
from partwhole.studies.runner import Study, by_name

STUDY = Study(
    "locate",
    "Do votes for a frame find objects better than a CNN, template matching and SIFT?",
    (20, 140),
    by_name(turned_digits, digit_scenes, swapped_figures, swapped_faces, pieces, ablation, speed),
    takes="a folder with, for each kind of piece, KIND/train/CLASS/ and folders of scenes with a frames.csv",
)
