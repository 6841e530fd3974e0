"""The right parts in the wrong places: the example with which capsules are usually explained."""

from partwhole.data import FIGURE_CLASSES, DataSet, Split, make_figures
from partwhole.drawing.sheets import image_rows
from partwhole.models.abilities import ReportsReconstructionError
from partwhole.studies.comparison import COMPARED_MODELS, auroc, classifier, percent, predict_scores, training_set
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_TRAINING, _TEST_IMAGES = 20_000, 2000
_MISPLACED = {"All parts shuffled": 8, "Two parts swapped": 2}


def rejection(lab: Lab) -> dict[str, Table]:
    """Each AUROC tells intact figures from scrambled ones. No model has seen a scrambled one."""

    def data() -> DataSet:
        figures = make_figures(lab.scaled(_TRAINING, 40), seed=100 + lab.seed)
        return training_set(Split(figures.images, figures.labels), FIGURE_CLASSES)

    generated = {
        title: make_figures(lab.scaled(_TEST_IMAGES, 20), seed=1, misplaced=count)
        for title, count in {"Intact": 0, **_MISPLACED}.items()
    }
    splits = {title: Split(figures.images, figures.labels) for title, figures in generated.items()}
    labels, tables = generated["Intact"].labels, {title: Table() for title in _MISPLACED}
    is_face = labels == FIGURE_CLASSES.index("face")
    shown = {title.split()[0]: figures.images[is_face][:10] / 255 for title, figures in generated.items()}
    lab.keep("faces.png", image_rows(shown))
    for name, options in COMPARED_MODELS.items():
        model, cost = classifier(lab, "figures", data, epochs=1, validation=0, **options)
        true_scores = {
            title: predict_scores(model, split).gather(1, labels[:, None])[:, 0] for title, split in splits.items()
        }
        for title, table in tables.items():
            table[name] = {
                "AUROC, faces": auroc(true_scores["Intact"][is_face], true_scores[title][is_face]),
                "AUROC, all": auroc(true_scores["Intact"], true_scores[title]),
                "still over 0.5, %": percent(true_scores[title] > 0.5),
                **cost,
            }
            if isinstance(model, ReportsReconstructionError):
                errors = (
                    model.classify_with_error(generated[each].images.to(lab.device) / 255)[1]
                    for each in (title, "Intact")
                )
                table[name]["AUROC, by reconstruction"] = auroc(*errors)
    return tables


STUDY = Study("scrambled", "Is a face rejected when its parts are all there but misplaced?", (1, 1), by_name(rejection))
