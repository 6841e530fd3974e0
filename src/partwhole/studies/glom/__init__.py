"""Experiments on GLOM, for which the paper reports none."""

from partwhole.studies.glom.accounting import accounting
from partwhole.studies.glom.causes import causes
from partwhole.studies.glom.convergence import convergence
from partwhole.studies.glom.generalisation import generalisation
from partwhole.studies.glom.readout import readout
from partwhole.studies.glom.variants import ablation, collapse
from partwhole.studies.runner import Study, by_name

STUDY = Study(
    "glom",
    "Are GLOM's islands the parts and wholes, and what makes them so?",
    (4, 20),
    by_name(readout, causes, convergence, collapse, generalisation, accounting, ablation),
)
