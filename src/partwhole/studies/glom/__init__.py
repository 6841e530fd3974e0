"""Experiments on GLOM, for which the paper reports none."""

from partwhole.studies.glom.accounting import accounting
from partwhole.studies.glom.causes import causes
from partwhole.studies.glom.convergence import convergence
from partwhole.studies.glom.generalisation import generalisation
from partwhole.studies.glom.on_photographs import photograph_ablation, photograph_cost, photographs
from partwhole.studies.glom.readout import readout
from partwhole.studies.glom.variants import ablation, collapse
from partwhole.studies.runner import Study, by_name

STUDY = Study(
    "glom",
    "Are GLOM's islands the parts and wholes, and what makes them so?",
    (4, 20),
    by_name(readout, causes, convergence, collapse, generalisation, accounting, ablation)
    | by_name(photographs, photograph_ablation, photograph_cost),
    takes="photographs, in folders SET/train and SET/test with their masks, for three more experiments",
)
