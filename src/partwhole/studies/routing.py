"""Table 1 of Sabour et al. 2017, and then the other ways to route and to train."""

from partwhole.studies.comparison import CNN, Options, accuracy, baseline, capsules, digit_model, mnist_test_sample
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_PAPER = {
    "1 iteration, no reconstruction": capsules(routing="uniform", reconstruction_weight=0),
    "1 iteration, with reconstruction": capsules(routing="uniform"),
    "3 iterations, no reconstruction": capsules(reconstruction_weight=0),
    "3 iterations, with reconstruction": capsules(),
    CNN: baseline(),
}
_OTHERS = {
    "Attention routing": capsules(routing="attention"),
    "Early exit": capsules(routing="early-exit"),
    "None of the above": capsules(none_of_the_above=True),
    "Shared matrices": capsules(share_weights=True),
    "Masked decoder": capsules(mask_ratio=0.15),
}


def _table(lab: Lab, variants: dict[str, Options]) -> dict[str, Table]:
    test, table = mnist_test_sample(lab), Table()
    for name, options in variants.items():
        model, cost = digit_model(lab, options)
        table[name] = {"error, %": 100 - accuracy(model, test), **cost}
    return {"MNIST": table}


def paper(lab: Lab) -> dict[str, Table]:
    return _table(lab, _PAPER)


def rules(lab: Lab) -> dict[str, Table]:
    return _table(lab, _OTHERS)


STUDY = Study("routing", "Do routing and reconstruction make a model more accurate?", (2, 7), by_name(paper, rules))
