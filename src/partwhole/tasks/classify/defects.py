"""A classifier as an inspector: one defect score from its class scores, and what a threshold on that misses."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from partwhole.console.printing import format_number, print_fields, shown
from partwhole.data.readers.files import short_list
from partwhole.data.readers.labels import class_key
from partwhole.errors import InputError
from partwhole.models.abilities import THRESHOLD
from partwhole.models.base import Model


@dataclass(frozen=True)
class DefectRule:
    """Every class but the good one is a kind of defect."""

    classes: tuple[str, ...]
    good: int | None  # a multi-label model may have a class for each defect, and none for good
    threshold: float
    multi_label: bool

    @classmethod
    def of(cls, model: Model, good: str | None, threshold: float | None) -> "DefectRule | None":
        """None if neither is given."""
        if good is None and threshold is None:
            return None
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"The threshold is {threshold:g}; give a defect score from 0 to 1.")
        classes = tuple(model.classes)
        index = (
            None if good is None else {class_key(name): k for k, name in enumerate(classes)}.get(class_key(str(good)))
        )
        if index is None and (good is not None or not model.multi_label):
            cause = "A threshold needs the good class" if good is None else f"The run has no class {good!r}"
            raise InputError(f"{cause}; give --good one of {short_list(map(repr, classes))}.")
        if index is not None and len(classes) == 1:
            raise InputError(f"The run has no class but {good!r}, so it knows no defect; train one that does.")
        return cls(classes, index, THRESHOLD if threshold is None else float(threshold), model.multi_label)

    @property
    def kinds(self) -> list[int]:
        return [index for index in range(len(self.classes)) if index != self.good]

    def defect_scores(self, scores: Tensor) -> Tensor:
        """From class scores (..., classes) to float64 (...) in [0, 1], which is over 0.5 if a defect is predicted."""
        worst = scores[..., self.kinds].double().amax(-1)
        if self.multi_label:
            return worst
        # Capsule lengths need not sum to one, so 1 - good would disagree with the label, and a sum over the defects
        # would grow with their number. The margin does neither, and with a softmax over two classes it is P(defect).
        return (1 + worst - scores[..., self.good]) / 2

    def report(self, scores: Tensor, labels: Tensor) -> dict[str, Any]:
        """JSON values. One that is undefined for these images is None."""
        from sklearn.metrics import roc_auc_score  # slow to import

        present = (labels if labels.ndim == 2 else functional.one_hot(labels, len(self.classes)).bool())[:, self.kinds]
        defect_scores, is_good = self.defect_scores(scores), ~present.any(1)
        flagged, blamed = defect_scores > self.threshold, scores[:, self.kinds].argmax(1)

        def errors(defective: Tensor, alarms: Tensor) -> dict[str, Any]:
            images, missed, scored = int(defective.sum()), int((defective & ~flagged).sum()), defective | is_good
            has_both = images and is_good.any()
            return {
                "defective_images": images,
                "missed": missed,
                "miss_rate": missed / images if images else None,
                "false_alarms": int((alarms & is_good).sum()),
                "false_alarm_rate": float(alarms[is_good].double().mean()) if is_good.any() else None,
                "auroc": float(roc_auc_score(defective[scored], defect_scores[scored])) if has_both else None,
            }

        return {
            "good": None if self.good is None else self.classes[self.good],
            "threshold": self.threshold,
            "good_images": int(is_good.sum()),
            **errors(~is_good, flagged),
            "per_class": {
                self.classes[kind]: errors(present[:, column], flagged & (blamed == column))
                for column, kind in enumerate(self.kinds)
            },
        }


def print_defects(report: dict[str, Any]) -> None:
    def share(count: str, total: str, rate: str) -> str:
        return f"{report[count]:,} of {report[total]:,} ({format_number(report[rate], '.1%')})"

    print()
    print_fields(
        {
            "threshold": f"{report['threshold']:g}",
            "missed defects": share("missed", "defective_images", "miss_rate"),
            "false alarms": share("false_alarms", "good_images", "false_alarm_rate"),
            "defect AUROC": format_number(report["auroc"], ".4f"),
        }
    )
    kinds = {shown(name): row for name, row in report["per_class"].items()}
    width = max(len("defect"), *map(len, kinds))
    print(f"\n{'defect':{width}}  {'images':>7}  {'missed':>7}  {'false alarms':>12}  {'AUROC':>6}")
    for name, row in kinds.items():
        counts = f"{row['defective_images']:7,}  {row['missed']:7,}  {row['false_alarms']:12,}"
        print(f"{name:{width}}  {counts}  {format_number(row['auroc'], '.4f'):>6}")
