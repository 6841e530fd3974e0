import pytest
import torch

from partwhole.data import hold_out
from partwhole.data.readers import labels
from partwhole.data.readers.labels import Labelled, assemble
from partwhole.errors import InputError


def assembled(**splits):
    found = {name: Labelled(torch.zeros(len(names), 1, 1, 1), names) for name, names in splits.items()}
    return assemble("here", "test", found)


def test_numbers_in_class_names_sort_by_value():
    assert assembled(train=[("s10",), ("s2",), ("11",), ("9",)]).classes == ("9", "11", "s2", "s10")


def test_spellings_of_a_word_are_one_class_and_single_letters_are_not():
    data = assembled(train=[("Café",), ("Café",), ("a",), ("A",)], test=[("cafe\u0301",)])
    assert data.classes == ("A", "a", "Café")
    assert data.test.labels.tolist() == [2]
    assert "read as 'Café'" in data.notes[0]


def test_several_labels_in_any_split_make_masks_in_all():
    data = assembled(train=[("x",), ("y",)], test=[("y", "x"), ()])
    assert data.train.labels.tolist() == [[True, False], [False, True]]
    assert data.test.labels.tolist() == [[True, True], [False, False]]


def test_a_multi_label_split_is_stratified_by_each_images_rarest_label():
    data = assembled(train=[("common",)] * 40 + [("common", "rare")] * 5 + [()] * 5)
    assert hold_out(data.train, 0.2, seed=0)[1].labels.sum(0).tolist() == [9, 1]


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="10,001 classes, over the limit"):
        assembled(train=[(str(number),) for number in range(labels.MAX_CLASSES + 1)])
