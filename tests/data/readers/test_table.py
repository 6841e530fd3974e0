from pathlib import Path

import pytest

from partwhole.data import open_data
from partwhole.data.readers.table.cells import MAX_BYTES
from partwhole.errors import InputError


@pytest.fixture
def table(tmp_path):
    def write(text, images="img/a.png img/b.png", name="labels.csv"):
        for image in images.split():
            (tmp_path / image).parent.mkdir(exist_ok=True)
            (tmp_path / image).touch()
        (tmp_path / name).write_bytes(text.replace("HERE", str(tmp_path)).encode())
        return tmp_path / name

    return write


def rows(data, split="train"):
    """Each image's folder and name, and its labels."""
    found = data.splits[split]
    places = [row.nonzero()[:, 0] if found.is_multi_label else [row] for row in found.labels]
    return {
        "/".join(Path(name).parts[-2:]): "+".join(data.classes[k] for k in labels)
        for name, labels in zip(found.names, places, strict=True)
    }


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/b.png,big dog\nimg/a.png,cat",
        "\ufeffFile Name;CLASS\r\nimg\\a.png;cat\r\n.\\img\\b.png;big dog\r\n",
        "sep=;\nimage;category\nimg/a.png;cat\nimg/b.png;big dog\n",
        "Pets, by image\n\npath\tlabel\n\t\nimg/a.png\tcat\n\nimg/b.png\tbig dog\n",
        "label | path\ncat | img/a.png\nbig dog | img/b.png\n",
        ',path,,label,\n0, "img/a.png" ,, cat ,\n1,\'img/b.png\',,"big dog",\n',
        'id,path,mask,class_id,class_name,notes\n1,img/a.png,m.png,0,cat,"x,\ny"\n2,img/b.png,n.png,1,big dog,\n',
        "img/a.png,cat\nimg/b.png,big dog\n",
        "Pets\ncat;img/a.png\nbig dog;img/b.png\n",
        "Bild,Tier\nimg/a.png,cat\nimg/b.png,big dog\n",
        "path,label\nHERE/img/a.png,cat\nHERE/img/b.png,big dog\n",
        "path,label\nC:\\Users\\me\\img\\a.png,cat\nC:\\Users\\me\\img\\b.png,big dog\n",
        "filename,label\na.png,cat\nb.png,big dog\n",
        "id_code,diagnosis\na,cat\nb,big dog\n",
        "StudyUID,class_id\na,cat\nb,big dog\n",
        "Images, labels\n\nFile,Species\nimg/a.png,cat\nimg/b.png,big dog\n",
        "Images, labels\nFile;Species\nimg/a.png;cat\nimg/b.png;big dog\n",
        "Name,My survey\nDate,2024\n\nBild,Art\nimg/a.png,cat\nimg/b.png,big dog\n",
        "Images, labels\npath,label,notes\nimg/a.png,cat\nimg/b.png,big dog,blurry\n",
        "path,label\nimg/a.png,cat\nIMG\\b.PNG,big dog\n",
        "image_id,label\na,cat\nb,big dog\n",
        "```csv\npath,label\nimg/a.png,cat\nimg/b.png,big dog\n```\n",
        "path,cat,big dog,date\nimg/a.png,1,0,2024-01-02\nimg/b.png,0,1,\n",
        "path,label\nimg/a.png,cat\npath,label\n./img/a.png,cat\nimg/b.png,big dog\n",
        "path,cat,big dog,owl,Remarks\nimg/a.png,1,0,,fine\nimg/b.png,0.0,1.0,,\n",
    ],
)
def test_the_same_table_in_many_forms(table, text):
    data = open_data(table(text))
    assert rows(data) == {"img/a.png": "cat", "img/b.png": "big dog"}
    assert data.train.names == sorted(data.train.names)
    assert data.train.images[0].is_file()
    assert not data.train.is_multi_label


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/a.png,cat\nimg/b.png,\nimg/a.png,dog\n",
        "path,labels\nimg/a.png,cat; dog\nimg/b.png,\n",
        "path;tags\nimg/a.png;cat|dog\nimg/b.png;NA\n",
        'path,labels\nimg/a.png,"cat,dog"\nimg/b.png,\nimg/a.png,cat\n',
        "path,labels\nimg/a.png,['cat' 'dog']\nimg/b.png\n",
        "path,labels\nimg/a.png,\"['cat', 'dog']\"\nimg/b.png,[]\n",
        "img/a.png,cat;dog\nimg/b.png,\n",
        "path,label1,label2\nimg/a.png,cat,dog\nimg/b.png,,\n",
        "path,cat,dog\nimg/a.png,1,TRUE\nimg/b.png,0,0\n",
    ],
)
def test_several_labels_make_the_task_multi_label(table, text):
    data = open_data(table(text))
    assert rows(data) == {"img/a.png": "cat+dog", "img/b.png": ""}
    assert "multi-label, since line" in data.notes[0]


@pytest.mark.parametrize("one", ["1.0", "1.000e+00"])
def test_a_number_is_one_class_however_it_is_written(table, one):
    assert open_data(table(f"path,label\nimg/a.png,1\nimg/b.png,{one}\n")).classes == ("1",)


@pytest.mark.parametrize("header", ["Split,path,label\n", "phase,path,label\n", ""])
def test_a_column_gives_the_splits(table, header):
    path = table(header + "Training,img/a.png,cat\nvalid,img/a.png,cat\ntest,img/b.png,train\n,img/b.png,dog\n")
    data = open_data(path)
    assert rows(data) == {"img/a.png": "cat", "img/b.png": "dog"}
    assert (rows(data, "validation"), rows(data, "test")) == ({"img/a.png": "cat"}, {"img/b.png": "train"})
    assert list(open_data(path, ("test",)).splits) == ["test"]


def test_tables_named_after_splits_take_bare_names_from_their_own_folder(table, tmp_path):
    table("id,label\n1,cat\n2,dog\n", "train/1.png train/2.png test/1.png test/3.png", "train.csv")
    table("id,label\n1,dog\n", "", "test.csv")
    data = open_data(tmp_path)
    assert (rows(data), rows(data, "test")) == ({"train/1.png": "cat", "train/2.png": "dog"}, {"test/1.png": "dog"})
    table("id,label\n1,cat\n3,dog\n", "", "train.csv")
    with pytest.raises(InputError, match="'3' on line 3"):
        open_data(tmp_path)


@pytest.mark.parametrize("text", ["path,label\nimg/b.png,\n", "path,width\nimg/b.png,9\n", "id\nb\n"])
def test_a_test_table_without_labels_is_left_out(table, tmp_path, text):
    table("path,label\nimg/a.png,cat\n", name="train.csv")
    table(text, name="test.csv")
    data = open_data(tmp_path)
    assert data.test is None
    assert "left out" in data.notes[0]


def test_include_picks_rows(table):
    path = table("path,label\nimg/a.png,cat\nimg/b.png,dog\n")
    assert rows(open_data(path, include="B*")) == {"img/b.png": "dog"}
    with pytest.raises(InputError, match="matches no image"):
        open_data(path, include="*.jpg")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no column of images"),
        ("label,pixel1,pixel2\n1,0,255\n", "no column of images"),
        ("path,label\n", "no rows"),
        ("path\nimg/a.png\n", "no labels"),
        ("path,split\nimg/a.png,train\n", "no labels"),
        ("Pets\n\npath,label\nimg/a.png,cat\nimg/b.png,\n", "Line 5 .* no label"),
        ("path,label\nimg/a.png,cat\n,dog\n", "Line 3 .* no path"),
        ("path,label,\nimg/a.png,cat,\nimg/b.png,cat,dog\n", "Line 3 .* quotes"),
        ("path,label\nimg/a.png,EU\nimg/b.png,NA\n", "Line 3 .* NA.* read as missing"),
        ("path;label\nimg/a.png;0,5\nimg/b.png;1,5\nimg/a.png;0,5\n", "Line 2 .* one number or two labels"),
        ("path,label\nimg/a.png,[1 0 0]\nimg/b.png,[0 1]\n", "Line 3 .* lists of 3"),
        ("path,is_valid\nimg/a.png,True\nimg/b.png,False\n", "no labels"),
        ("File,Species\nimg/x.heic,cat\nimg/b.png,dog\n", "x.heic' on line 2"),
        ("path,label\nimg/x,cat\nimg/b.png,dog\n", "x' on line 2"),
        ('path,label,notes\nimg/a.png,cat,"oops\nimg/b.png,dog,\n', "Line 2 .* quotes"),
        ("path,label,class\nimg/a.png,cat,pet\n", "'label', 'class' could each be the labels"),
        ("img/a.png,cat,pet\n", "column 2, column 3 could each be the labels"),
        ("left,right,label\nimg/a.png,img/b.png,cat\n", "'left', 'right' could each be the paths"),
        ("path,cat,dog\nimg/a.png,1,0\nimg/b.png,0,-1\n", "Line 3 .* '-1' under 'dog'"),
        ("path;label\nimg/a.png;1,0\n", "Line 2 .* one number or two labels"),
        ("path,a,b\nimg/a.png,1,0\nimg/b.png,1,1\nRazem,2,1\n", "Line 4 .* 'Razem' in place of an image"),
        ("path,fig,date\nimg/a.png,1,0\nimg/b.png,1,1\nimg/b.png,0,?\n", "Line 4 .* under 'date'"),
        ('path,label\nimg/a.png,1\nimg/b.png,"1,000"\n', "Line 3 .* one number or two labels"),
        ("path;label\nimg/a.png;1\nimg/b.png;1.000\n", "Line 3 .* 1 or 1000"),
        ("path,label,split\nimg/a.png,cat,later\n", "Line 2 .* split 'later'"),
        ("path,label\nimg/a.png,cat\nimg/x.png,cat\nb.png,dog\n", r"2 of the 3 .* 'img/x\.png' on line 3"),
        ("path,label\nC:\\img\\a.png,cat\nC:\\other\\labels.csv,dog\n", "1 of the 2"),
    ],
)
def test_a_mistake_is_named(table, text, complaint):
    with pytest.raises(InputError, match=complaint):
        open_data(table(text))


def test_a_bare_name_must_mean_one_file(table):
    with pytest.raises(InputError, match=r"line 2 .* could be .*img/a\.png or .*masks/a\.png"):
        open_data(table("path,label\na.png,cat\n", "img/a.png masks/a.png"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("path,label\na.png,café\n", encoding)
    with pytest.raises(InputError, match="save it as UTF-8"):
        open_data(tmp_path / "a.csv")


def test_a_huge_table_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        open_data(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (("[1, 0, 0]", "[0, 1, 1]"), ["0", "1+2"], "by position"),
        (("[1. 0. 1.]", "[0. 0. 0.]"), ["0+2", ""], "by position"),
        (("[0 1]", "[1 0]"), ["1", "0"], "by position"),
        (("0,0,1", "1,0,0"), ["2", "0"], "by position"),
        (("[0, 1]", "[1]"), ["0+1", "1"], "multi-label"),
        (("0,5", "1,5"), ["0+5", "1+5"], "multi-label"),
        (("Smith, John", "Doe, Jane"), ["Smith, John", "Doe, Jane"], "with ; or |"),
        (("Smith, John|Doe, Jane", "Doe, Jane"), ["Doe, Jane+Smith, John", "Doe, Jane"], "with ; or |"),
        (("cat, dog", "dog"), ["cat+dog", "dog"], "multi-label"),
        (("haze primary", "primary"), ["haze primary", "primary"], "with ; or |"),
        (("red round", "red square"), ["red round", "red square"], "with ; or |"),
        (("cat+dog", "dog+owl"), ["cat+dog", "dog+owl"], "with ; or |"),
        (("cat", "cat."), ["cat", "cat."], "two classes"),
        (("cat", "\uff43at"), ["cat", "\uff43at"], "two classes"),
        (("big dog", "big_dog"), ["big dog", "big_dog"], "two classes"),
    ],
)
def test_what_a_cell_of_labels_means(table, cells, expected, note):
    data = open_data(table('path,label\nimg/a.png,"{}"\nimg/b.png,"{}"\n'.format(*cells)))
    assert list(rows(data).values()) == expected
    assert note in data.notes[0]


@pytest.mark.parametrize("label", ["label", "defective"])
@pytest.mark.parametrize("column", [("is_valid", False, True), ("isTrain", 1, 0), ("Usage", "Training", "PublicTest")])
def test_a_column_that_hints_at_splits_is_no_class_and_is_noted(table, label, column):
    data = open_data(table("path,{},{}\nimg/a.png,0,{}\nimg/b.png,1,{}\n".format(label, *column)))
    assert rows(data) == {"img/a.png": "0", "img/b.png": "1"}
    assert f"not used: '{column[0]}'; to divide the rows into splits" in data.notes[-1]


@pytest.mark.parametrize("name", ["date", "size", "Source", "notes", "text"])
def test_a_column_of_zeros_and_ones_is_a_class_whatever_its_heading(table, name):
    data = open_data(table(f"id,path,apple,{name},fig\n0,img/a.png,1,1,0\n1,img/b.png,0,0,1\n"))
    assert {key: set(value.split("+")) for key, value in rows(data).items()} == {
        "img/a.png": {"apple", name},
        "img/b.png": {"fig"},
    }


@pytest.mark.parametrize("name", ["label", "split"])
def test_one_hot_columns_may_even_have_the_usual_headings(table, name):
    data = open_data(table(f"path,crack,{name},dent\nimg/a.png,0,1,0\nimg/b.png,1,0,0\n"))
    assert rows(data) == {"img/a.png": name, "img/b.png": "crack"}


@pytest.mark.parametrize(
    "text",
    [
        "path,cat,dog\nimg/a.png,1,0\nimg/b.png,0,1\nTotal,4,4\n",
        "path,label,split\nimg/a.png,cat,train\nimg/b.png,dog,train\nGrand total:,2,2\n",
        "label,id\ncat,a\ndog,b\nSUM,\n",
    ],
)
def test_a_row_of_totals_is_passed_over_and_named(table, text):
    data = open_data(table(text))
    assert rows(data) == {"img/a.png": "cat", "img/b.png": "dog"}
    assert "Line 4" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("path,tags\nimg/a.png,red round\nimg/b.png,blue square\n", "is read as one class"),
        ("path,cat,dog\nimg/a.png,1,0\nimg/b.png,1,\n", "read as 0, such as that under 'dog' on line 3"),
    ],
)
def test_a_doubtful_reading_is_noted(table, text, note):
    assert note in open_data(table(text)).notes[0]


def test_signs_and_decimals_are_no_slips(table):
    text = "path,label\n" + "".join(
        f"img/{k}.png,{label}\n" for k, label in enumerate(["1", "-1", "1.5", "15", "A+", "A-"])
    )
    assert not open_data(table(text, " ".join(f"img/{k}.png" for k in range(6)))).notes


def test_a_column_may_use_the_other_names_of_splits(table):
    data = open_data(table("path,label,split\nimg/a.png,cat,train\nimg/b.png,dog,dev\nimg/b.png,dog,eval\n"))
    assert list(data.splits) == ["train", "validation", "test"]


@pytest.mark.parametrize(("second", "labels"), [("0,1,1", "dog"), ("1,1,2", "cat+dog")])
def test_a_column_of_totals_is_no_class(table, second, labels):
    data = open_data(table(f"path,cat,dog,Total\nimg/a.png,1,0,1\nimg/b.png,{second}\n"))
    assert rows(data) == {"img/a.png": "cat", "img/b.png": labels} and "adds up" in data.notes[0]


def test_a_spreadsheet_error_or_a_word_among_numbers_is_named(table):
    with pytest.raises(InputError, match=r"Line 3 .* #REF!"):
        open_data(table("path,label\nimg/a.png,cat\nimg/b.png,#REF!\n"))
    data = open_data(table("path,label\nimg/a.png,1\nimg/b.png,2\nimg/c.png,1?\n", "img/a.png img/b.png img/c.png"))
    assert "all other labels are numbers" in data.notes[0]
